package dev.pinion.ucx;

import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/**
 * An operation that has been started, and that ends exactly once.
 *
 * <p>It needs no closing, and holds its buffers' memory until UCX has let go, even if they are
 * closed first. Until it ends, do not write a buffer that it sends or read one that it receives. A
 * direct {@code ByteBuffer} that another library frees by hand must be kept until then. One failure
 * leaves a buffer unfit for reuse, and its message says so: a receive that UCX would not give up
 * after a peer was lost.
 *
 * <p>Any thread may use it. It fails with a {@link UcxException}, or with {@link OutOfMemoryError}
 * if there is no memory for a message that it has to allocate.
 *
 * @param <T> the result
 */
public abstract class Request<T> extends Operation<T> {
  final WorkerLoop worker;

  /** The endpoint that it was submitted on, or 0. */
  final long endpoint;

  Request(WorkerLoop worker, long endpoint) {
    super(worker);
    this.worker = worker;
    this.endpoint = endpoint;
  }

  /**
   * Waits for the end, driving the worker meanwhile, and returns the result or throws the failure.
   *
   * @throws WaitInterruptedException if the thread is interrupted first
   */
  public final T await() {
    if (!awaitEnd(Long.MAX_VALUE)) {
      throw new WaitInterruptedException();
    }
    return outcome();
  }

  /**
   * Like {@link #await()}, for a limited time.
   *
   * @throws TimedOutException if the time runs out, which leaves the request pending
   */
  public final T await(Duration timeout) {
    if (!hasEnded() && !awaitEnd(nanos(timeout))) {
      throw gaveUp(timeout);
    }
    return outcome();
  }

  private static UcxException gaveUp(Duration timeout) {
    return Thread.currentThread().isInterrupted()
        ? new WaitInterruptedException()
        : new TimedOutException("still pending after " + nanos(timeout) / 1_000_000 + " ms");
  }

  private T outcome() {
    Failure failure = failure();
    if (failure != null) {
      throw failure.raise();
    }
    return result();
  }

  /** Returns whether the request has ended, well or badly. It does not drive the worker. */
  public final boolean isCompleted() {
    return hasEnded();
  }

  /** Returns why the request failed; empty while it is pending, and if it has succeeded. */
  public final Optional<Throwable> error() {
    return Optional.ofNullable(failure()).map(Failure::toThrowable);
  }

  /**
   * Asks for the request to fail with {@link CanceledException}. That works for a receive that has
   * had none of its message, and for a transfer that has not reached UCX yet. Any other runs on, so
   * wait for the end before reusing its buffer.
   */
  @Override
  public final void cancel() {
    worker.ifOpen(
        handle -> {
          if (!hasEnded()) {
            withdraw();
          }
        });
  }

  /**
   * Returns a new future of the outcome. Its continuations run as the worker's callbacks, or at
   * once if the request has ended. Its {@code get} and {@code join} drive the worker, and its
   * {@code cancel} calls {@link #cancel}. If it is cancelled or timed out and the request then
   * succeeds, the message or frames are closed.
   */
  public final CompletableFuture<T> toFuture() {
    return newFuture();
  }

  /**
   * Calls {@code action} with the result or with the failure, as one of the worker's callbacks. It
   * never runs inside another callback, so a chain of these needs no stack.
   */
  public final void onCompletion(BiConsumer<? super @Nullable T, @Nullable Throwable> action) {
    whenEnded(Objects.requireNonNull(action, "action"));
  }

  /** Waits until all have ended, and then throws the first one's failure, if any has failed. */
  public static void awaitAll(Collection<? extends Request<?>> requests) {
    awaitAll(requests, WorkerLoop.FOR_EVER);
  }

  /**
   * Like {@link #awaitAll(Collection)}, for a limited time in all.
   *
   * @throws TimedOutException if the time runs out, which leaves the rest pending
   */
  public static void awaitAll(Collection<? extends Request<?>> requests, Duration timeout) {
    Waiting waiting = new Waiting(requests, timeout);
    for (Request<?> request : requests) {
      waiting.until(request);
    }
    for (Request<?> request : requests) {
      request.outcome();
    }
  }

  /**
   * Waits until one has ended, well or badly, and returns the first that has.
   *
   * @throws TimedOutException if the time runs out
   */
  public static <R extends Request<?>> R awaitAny(Collection<R> requests, Duration timeout) {
    if (requests.isEmpty()) {
      throw new IllegalArgumentException("there are no requests to wait for");
    }
    Waiting waiting = new Waiting(requests, timeout);
    while (true) {
      for (R request : requests) {
        if (request.isCompleted()) {
          return request;
        }
      }
      waiting.untilAny();
    }
  }

  @Override
  public final String toString() {
    if (!hasEnded()) {
      return "Request[pending]";
    }
    return "Request[" + error().map(it -> "failed: " + it.getMessage()).orElse("succeeded") + "]";
  }

  /** Asks for the end. It runs under the lock of an open worker, while the request is pending. */
  void withdraw() {
    if (key() >= 0) {
      NativeWorker.cancel(worker.handle, key());
    }
  }

  /** Ends the request from Java, under the lock. */
  final void end(@Nullable Failure failure) {
    if (failure == null) {
      succeed(0, 0, 0);
    } else {
      fail(failure);
    }
  }

  final boolean waitFor(long nanos) {
    return awaitEnd(nanos);
  }

  /** A wait for requests, which takes turns at their workers if there are several. */
  private static final class Waiting {
    private static final long TURN_NANOS = 200_000;

    private final Collection<? extends Request<?>> requests;
    private final List<WorkerLoop> workers = new ArrayList<>(1);
    private final Duration timeout;
    private final long start = System.nanoTime();

    Waiting(Collection<? extends Request<?>> requests, Duration timeout) {
      this.requests = requests;
      this.timeout = timeout;
      for (Request<?> request : requests) {
        if (!request.isCompleted() && !workers.contains(request.worker)) {
          workers.add(request.worker);
        }
      }
    }

    /** Waits for one turn, or for all the time left if no other worker needs a look. */
    private void turn(Request<?> request) {
      long left = nanos(timeout) - (System.nanoTime() - start);
      if (request.waitFor(Math.max(0, workers.size() > 1 ? Math.min(left, TURN_NANOS) : left))) {
        return;
      }
      if (workers.size() == 1 || left <= 0 || Thread.currentThread().isInterrupted()) {
        throw gaveUp(timeout);
      }
      workers.forEach(WorkerLoop::poll);
    }

    void until(Request<?> request) {
      while (!request.isCompleted()) {
        turn(request);
      }
    }

    void untilAny() {
      if (workers.isEmpty()) {
        return;
      }
      WorkerLoop first = workers.get(0);
      Request<Void> any = new Transfer.Plain(first, 0);
      Runnable end = () -> any.end(null);
      List<Request<?>> watched = new ArrayList<>();
      try {
        for (Request<?> request : requests) {
          if (request.worker == first) {
            if (!request.watch(end)) {
              return;
            }
            watched.add(request);
          }
        }
        while (requests.stream().noneMatch(Request::isCompleted)) {
          turn(any);
        }
      } finally {
        watched.forEach(request -> request.unwatch(end));
      }
    }
  }
}
