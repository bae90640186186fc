package dev.pinion.internal;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;

/**
 * A future that, like {@code await}, drives progress on the thread that waits for it. So do the
 * stages that depend on it.
 */
abstract class DrivingFuture<T> extends CompletableFuture<T> {
  private static final long SLICE_NANOS = 100_000;

  private volatile @Nullable Signal completion;

  /** Returns the future of the operation that this stage comes from. */
  abstract OperationFuture<?> source();

  @Override
  public final <U> CompletableFuture<U> newIncompleteFuture() {
    OperationFuture<?> source = source();
    return new DrivingFuture<>() {
      @Override
      OperationFuture<?> source() {
        return source;
      }
    };
  }

  /** Returns once this future is done, the time is up or the thread is interrupted. */
  private void drive(long nanos) {
    OperationFuture<?> source = source();
    Operation<?> operation = source.operation;
    long start = nanos == Long.MAX_VALUE ? 0 : System.nanoTime();
    if (!source.isDone() && operation.loop.spin(operation, nanos, true)) {
      source.settle();
    }
    if (isDone()) {
      return;
    }
    long deadline = (nanos == Long.MAX_VALUE ? System.nanoTime() : start) + nanos;
    // The callback thread may be the one that waits here, and then nobody else would settle it.
    if (!source.isDone() && await(operation, deadline)) {
      source.settle();
    }
    if (isDone() || !source.isDone()) {
      return;
    }
    if (operation.loop.callbacks.isInsideCallback()) {
      settleOthers(operation.loop, deadline);
    } else {
      await(null, deadline);
    }
  }

  /** A later stage may wait for another future, whose settling is queued behind this callback. */
  private void settleOthers(ProgressLoop loop, long deadline) {
    while (!isDone()
        && deadline - System.nanoTime() > 0
        && !Thread.currentThread().isInterrupted()) {
      loop.poll(SLICE_NANOS);
      loop.callbacks.settleQueued();
    }
  }

  /** Waits for this future, or for an operation if that ends first. Returns whether that has. */
  private boolean await(@Nullable Operation<?> operation, long deadline) {
    Signal signal = new Signal(source().operation.loop);
    Signal done = completion();
    if ((operation == null || operation.watch(signal)) && done.watch(signal)) {
      signal.awaitEnd(deadline - System.nanoTime());
      done.unwatch(signal);
    }
    return operation != null && !operation.unwatch(signal);
  }

  /** A future keeps each dependent action until it completes, so all waits share this one. */
  private Signal completion() {
    Signal known = completion;
    if (known != null) {
      return known;
    }
    Signal made = new Signal(source().operation.loop);
    whenComplete((result, failure) -> made.raise());
    completion = made;
    return made;
  }

  @Override
  public final T join() {
    boolean interrupted = false;
    while (!isDone()) {
      interrupted |= Thread.interrupted();
      drive(Long.MAX_VALUE);
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
    return super.join();
  }

  @Override
  public final T get() throws InterruptedException, ExecutionException {
    if (!isDone()) {
      drive(Long.MAX_VALUE);
    }
    return super.get();
  }

  @Override
  public final T get(long timeout, TimeUnit unit)
      throws InterruptedException, ExecutionException, TimeoutException {
    if (!isDone()) {
      drive(Math.max(0, unit.toNanos(timeout)));
    }
    return super.get(0, unit);
  }

  /** Ends a wait, as a watcher or from outside the lock. */
  private static final class Signal extends Operation<Boolean> implements Runnable {
    Signal(ProgressLoop loop) {
      super(loop);
    }

    @Override
    public void run() {
      succeed(0, 0, 0);
    }

    void raise() {
      loop.enter();
      try {
        run();
      } finally {
        loop.leave();
      }
    }

    @Override
    protected Boolean result() {
      return true;
    }

    @Override
    protected void cancel() {}
  }
}
