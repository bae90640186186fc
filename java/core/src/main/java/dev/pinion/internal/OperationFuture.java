package dev.pinion.internal;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** A future that, like {@code await}, drives progress on the thread that waits for it. */
final class OperationFuture<T> extends CompletableFuture<T> {
  private final Operation<T> operation;
  private final Runnable watcher;

  private OperationFuture(Operation<T> operation) {
    this.operation = operation;
    watcher = () -> operation.loop.dispatch(this::settle);
  }

  static <T> OperationFuture<T> of(Operation<T> operation) {
    OperationFuture<T> future = new OperationFuture<>(operation);
    future.follow();
    return future;
  }

  private void follow() {
    if (!operation.watch(watcher)) {
      settle();
    }
  }

  private void settle() {
    operation.deliver(
        (result, failure) -> {
          if (failure != null) {
            completeExceptionally(failure);
          } else if (!complete(result) && result != null && isCompletedExceptionally()) {
            operation.discard(result);
          }
        });
  }

  /** Waits until the operation ends, or someone else completes this future. */
  private void drive(long nanos) {
    if (isDone()) {
      return;
    }
    // While this thread waits, it settles the future itself, which saves waking another.
    boolean withdrawn = operation.unwatch(watcher);
    if (!operation.loop.spin(operation, nanos)) {
      Either either = new Either(operation.loop);
      Runnable end = either::end;
      whenComplete((result, failure) -> either.endFromOutside());
      if (operation.watch(end)) {
        either.awaitEnd(nanos);
        operation.unwatch(end);
      }
    }
    if (operation.hasEnded()) {
      settle();
    } else if (withdrawn) {
      follow();
    }
  }

  @Override
  public T join() {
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
  public T get() throws InterruptedException, ExecutionException {
    drive(Long.MAX_VALUE);
    return super.get();
  }

  @Override
  public T get(long timeout, TimeUnit unit)
      throws InterruptedException, ExecutionException, TimeoutException {
    drive(Math.max(0, unit.toNanos(timeout)));
    return super.get(0, unit);
  }

  @Override
  public boolean cancel(boolean mayInterruptIfRunning) {
    boolean cancelled = super.cancel(mayInterruptIfRunning);
    if (cancelled) {
      operation.cancel();
    }
    return cancelled;
  }

  /** Ends with the operation or with the future, whichever is first. */
  private static final class Either extends Operation<Boolean> {
    Either(ProgressLoop loop) {
      super(loop);
    }

    void end() {
      succeed(0, 0, 0);
    }

    void endFromOutside() {
      loop.lock.lock();
      try {
        end();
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
