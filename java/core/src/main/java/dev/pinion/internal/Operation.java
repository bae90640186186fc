package dev.pinion.internal;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/**
 * The base of each transport's requests: something that ends exactly once. Internal; any thread may
 * use it.
 *
 * @param <T> the result
 */
public abstract class Operation<T> extends Goal {
  private static final VarHandle ENDED =
      SpinLock.handle(MethodHandles.lookup(), "ended", boolean.class);

  final ProgressLoop loop;
  int key = -1;
  private volatile boolean ended;
  private boolean discarded;
  private @Nullable Failure failure;
  private @Nullable Runnable watcher;
  private @Nullable List<Runnable> moreWatchers;

  /** Makes a pending operation. */
  protected Operation(ProgressLoop loop) {
    this.loop = loop;
  }

  /** Keeps the values of a successful completion. It runs under the loop's lock. */
  protected void accept(long first, long second, long third) {}

  /** Lets go of what the operation held, just before it ends. It runs under the loop's lock. */
  protected void release(@Nullable Failure failure) {}

  /** Returns the result of an operation that has succeeded. */
  protected abstract T result();

  /** Asks the transport to end the operation early. */
  protected abstract void cancel();

  /** Frees a result that its cancelled future will never deliver. */
  protected void discard(T result) {}

  /** Returns the operation's place in the native table, or -1 if it has none. */
  protected final int key() {
    return key;
  }

  /** Returns why the operation failed, or null if it is pending or has succeeded. */
  protected final @Nullable Failure failure() {
    return ended ? failure : null;
  }

  /** Returns whether the operation has ended. */
  protected final boolean hasEnded() {
    return ended;
  }

  @Override
  final boolean isReached() {
    return ended;
  }

  /** Ends the operation, unless it has ended. Call it under the loop's lock. */
  protected final void succeed(long first, long second, long third) {
    if (!ended) {
      try {
        accept(first, second, third);
      } catch (RuntimeException | OutOfMemoryError e) {
        failure = new Failure(0, 0, "cannot take the result of a request: " + e);
      }
      end();
    }
  }

  /** Ends the operation, unless it has ended. Call it under the loop's lock. */
  protected final void fail(Failure cause) {
    if (!ended) {
      failure = cause;
      end();
    }
  }

  private void end() {
    release(failure);
    ENDED.setRelease(this, true);
    Runnable first = watcher;
    if (first != null) {
      watcher = null;
      loop.countWatchers(-1);
      first.run();
    }
    List<Runnable> rest = moreWatchers;
    if (rest != null) {
      moreWatchers = null;
      loop.countWatchers(-rest.size());
      rest.forEach(Runnable::run);
    }
  }

  /**
   * Has {@code watcher} run under the loop's lock when the operation ends. Returns false, and never
   * runs it, if the operation has ended already.
   */
  protected final boolean watch(Runnable watcher) {
    if (ended) {
      return false;
    }
    loop.lock.lock();
    try {
      if (ended) {
        return false;
      }
      if (this.watcher == null && moreWatchers == null) {
        this.watcher = watcher;
      } else {
        moreWatchers = moreWatchers == null ? new ArrayList<>() : moreWatchers;
        moreWatchers.add(watcher);
      }
      loop.countWatchers(1);
    } finally {
      loop.lock.unlock();
    }
    loop.expectProgress();
    return true;
  }

  /** Withdraws a watcher. Returns false if it has run. */
  protected final boolean unwatch(Runnable watcher) {
    loop.lock.lock();
    try {
      boolean removed = this.watcher == watcher;
      if (removed) {
        this.watcher = null;
      } else {
        removed = moreWatchers != null && moreWatchers.remove(watcher);
      }
      loop.countWatchers(removed ? -1 : 0);
      return removed;
    } finally {
      loop.lock.unlock();
    }
  }

  /**
   * Waits for the end, driving progress meanwhile. Returns false if the time ran out or the thread
   * is interrupted, which it leaves set.
   */
  protected final boolean awaitEnd(long nanos) {
    return ended || loop.await(this, nanos);
  }

  /** Converts a timeout: a negative one is zero, and a huge one is for ever. */
  public static long nanos(Duration timeout) {
    return Math.max(0, TimeUnit.NANOSECONDS.convert(timeout));
  }

  /** Hands the outcome to {@code action} as one of the loop's callbacks. */
  protected final void whenEnded(BiConsumer<? super @Nullable T, @Nullable Throwable> action) {
    Runnable callback = () -> deliver(action);
    if (!watch(() -> loop.dispatch(callback))) {
      loop.dispatch(callback);
      loop.runCallbacksIfThreadless();
    }
  }

  /** Frees the result, once. */
  final void discardResult() {
    synchronized (this) {
      if (discarded) {
        return;
      }
      discarded = true;
    }
    discard(result());
  }

  private void deliver(BiConsumer<? super @Nullable T, @Nullable Throwable> action) {
    if (failure == null) {
      action.accept(result(), null);
    } else {
      action.accept(null, failure.toThrowable());
    }
  }

  /** Returns a new future of the outcome. */
  protected final CompletableFuture<T> newFuture() {
    return OperationFuture.of(this);
  }
}
