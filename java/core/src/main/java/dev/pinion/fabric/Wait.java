package dev.pinion.fabric;

import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;

/** Something that a caller blocks on: a connect, a close, or room in a queue. */
final class Wait extends Operation<long[]> {
  private final Runnable onSuccess;
  private long[] values = {};

  Wait(FabricLoop loop) {
    this(loop, () -> {});
  }

  private Wait(FabricLoop loop, Runnable onSuccess) {
    super(loop);
    this.onSuccess = onSuccess;
  }

  /** Starts to connect a link, under the lock. The result is the peer's base, size and key. */
  static Wait connect(FabricLoop loop, long link, long nanos, Runnable onSuccess) {
    return loop.track(new Wait(loop, onSuccess), NativeFabric.connect(loop.handle, link, nanos));
  }

  @Override
  protected void accept(long first, long second, long third) {
    values = new long[] {first, second, third};
    onSuccess.run();
  }

  @Override
  protected long[] result() {
    return values;
  }

  @Override
  protected void cancel() {}

  /** Ends a wait that the node does not know of, under the lock. */
  void signal() {
    succeed(0, 0, 0);
  }

  /** Waits for the end or the timeout, unless the thread is interrupted. */
  void await(long nanos, String purpose) {
    if (!awaitEnd(nanos) && Thread.currentThread().isInterrupted()) {
      throw new FabricException(FabricException.EINTR, "interrupted while " + purpose);
    }
  }

  /** Returns the result. The node keeps the deadline. */
  long[] get(String purpose) {
    await(Long.MAX_VALUE, purpose);
    Failure failure = failure();
    if (failure != null) {
      throw failure.raise();
    }
    return values;
  }
}
