package dev.pinion.ucx;

import java.net.InetSocketAddress;

/**
 * A client that waits for an answer. The listener's handler owns it, and may answer later from any
 * thread. It is rejected if the handler throws, or if the listener closes first. Accepting it after
 * an answer is an {@link IllegalStateException}.
 */
public final class ConnectionRequest {
  private final Worker worker;
  private final long id;
  private final InetSocketAddress client;

  ConnectionRequest(Worker worker, long id, InetSocketAddress client) {
    this.worker = worker;
    this.id = id;
    this.client = client;
  }

  /** Returns where the client connects from. */
  public InetSocketAddress clientAddress() {
    return client;
  }

  /**
   * Returns an endpoint to the client, with failure detection. The caller closes it.
   *
   * @throws IllegalStateException if the request has been answered
   */
  public Endpoint accept() {
    return accept(true);
  }

  /** Like {@link #accept()}. Both sides must make the same choice of failure detection. */
  public Endpoint accept(boolean detectFailure) {
    return worker.open(handle -> NativeWorker.accept(handle, id, detectFailure), client);
  }

  /**
   * Makes the client's endpoint fail with {@link RejectedException}. It does nothing if the request
   * has been answered.
   */
  public void reject() {
    worker.loop.ifOpen(handle -> NativeWorker.reject(handle, id));
  }

  @Override
  public String toString() {
    return "ConnectionRequest[" + client + "]";
  }
}
