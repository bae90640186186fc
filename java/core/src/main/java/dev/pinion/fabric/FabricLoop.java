package dev.pinion.fabric;

import dev.pinion.internal.Failure;
import dev.pinion.internal.ProgressLoop;
import java.util.HashMap;
import java.util.Map;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Submits to one native node, and routes its events. Its map is used under its lock. */
final class FabricLoop extends ProgressLoop {
  static final Logger LOG = LoggerFactory.getLogger(Fabric.class);

  /** {@code Kind::Fabric} with {@code FI_ECANCELED}. */
  private static final Failure CLOSED = new Failure(11, 125, "the fabric was closed");

  final long handle;
  final int id;
  final Map<Long, FabricEndpoint> endpoints = new HashMap<>();

  FabricLoop(long handle, int id) {
    super(NativeFabric.engine(handle), "pinion-fabric-" + id, Mode.THREAD, false);
    this.handle = handle;
    this.id = id;
  }

  /** The node's one event of its own is the end of a link. */
  @Override
  protected void onEvent(int kind, int key, long first, long second, long link, byte[] payload) {
    FabricEndpoint endpoint = endpoints.remove(link);
    if (endpoint != null) {
      endpoint.ended(Failure.of(first, second, payload));
    }
  }

  /** Runs {@code body} under the lock, with the node's handle. */
  <T> T call(LongFunction<T> body) {
    enter();
    try {
      return body.apply(handle);
    } finally {
      leave();
    }
  }

  /** Like {@link #call}, but does nothing once the fabric is closed. */
  void ifOpen(LongConsumer body) {
    enter();
    try {
      if (!isClosed()) {
        body.accept(handle);
      }
    } finally {
      leave();
    }
  }

  /** Ends a link at once, if it has not ended. */
  void abort(long link) {
    ifOpen(node -> NativeFabric.abortLink(node, link));
  }

  void shutDown() {
    close(() -> NativeFabric.close(handle), endpoints::clear, CLOSED);
  }
}
