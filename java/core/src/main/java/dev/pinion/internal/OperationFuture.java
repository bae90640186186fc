package dev.pinion.internal;

/** The future of an operation's outcome. As a watcher of the operation, it has itself settled. */
final class OperationFuture<T> extends DrivingFuture<T> implements Runnable {
  final Operation<T> operation;

  /** A hint that saves settling twice, which is harmless. */
  boolean settled;

  private OperationFuture(Operation<T> operation) {
    this.operation = operation;
  }

  static <T> OperationFuture<T> of(Operation<T> operation) {
    OperationFuture<T> future = new OperationFuture<>(operation);
    if (!operation.watch(future)) {
      future.settle();
    }
    return future;
  }

  @Override
  OperationFuture<?> source() {
    return this;
  }

  @Override
  public void run() {
    operation.loop.settleSoon(this);
  }

  /** Completes the future from its operation, which has ended. */
  void settle() {
    settled = true;
    Failure failure = operation.failure();
    if (failure != null) {
      completeExceptionally(failure.toThrowable());
    } else if (!complete(operation.result()) && isCompletedExceptionally()) {
      operation.discardResult();
    }
  }

  @Override
  public boolean cancel(boolean mayInterruptIfRunning) {
    boolean cancelled = super.cancel(mayInterruptIfRunning);
    if (cancelled) {
      operation.cancel();
    }
    return cancelled;
  }
}
