package dev.pinion.ucx;

import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.function.Consumer;

/**
 * Takes connections on one address. The caller closes it, or else its worker does; the endpoints
 * that it accepted carry on. Any thread may use it. Only {@link Worker#listen} can fail: a handler
 * that throws is logged, and its client rejected.
 */
public final class Listener implements AutoCloseable {
  private final Worker worker;
  private final long id;
  private final InetSocketAddress address;
  private final Consumer<ConnectionRequest> handler;
  private volatile boolean closed;

  Listener(Worker worker, long id, InetSocketAddress address, Consumer<ConnectionRequest> handler) {
    this.worker = worker;
    this.id = id;
    this.address = address;
    this.handler = handler;
  }

  /** Returns the address of a host, looking its name up if that has not been done. */
  static InetAddress resolve(InetSocketAddress address) {
    try {
      return address.isUnresolved()
          ? InetAddress.getByName(address.getHostString())
          : address.getAddress();
    } catch (UnknownHostException e) {
      throw new InvalidAddressException("cannot resolve the host " + e.getMessage());
    }
  }

  static int scope(InetAddress host) {
    return host instanceof Inet6Address scoped ? scoped.getScopeId() : 0;
  }

  /** Returns the address that it is bound to, with the real port if 0 was asked for. */
  public InetSocketAddress address() {
    return address;
  }

  /** Runs under the lock. */
  void requested(long request, byte[] host, int port) {
    InetSocketAddress client;
    try {
      client = new InetSocketAddress(InetAddress.getByAddress(host), port);
    } catch (UnknownHostException e) {
      throw new IllegalStateException("UCX gave a client address of a wrong length", e);
    }
    worker.loop.dispatch(() -> offer(new ConnectionRequest(worker, request, client)));
  }

  private void offer(ConnectionRequest request) {
    boolean handled = false;
    try {
      if (!closed) {
        handler.accept(request);
      }
      handled = true;
    } finally {
      if (!handled) {
        request.reject();
      }
    }
  }

  /**
   * Stops listening, and rejects the requests that have no answer yet. Closing again does nothing.
   */
  @Override
  public void close() {
    closed = true;
    worker.loop.ifOpen(
        handle -> {
          worker.loop.listeners.remove(id);
          NativeWorker.closeListener(handle, id);
        });
  }

  @Override
  public String toString() {
    return "Listener[" + address + "]";
  }
}
