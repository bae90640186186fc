package dev.pinion.internal;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * Drives a loop whenever no caller does. While callers drive, it stands by in short naps, so that
 * it neither competes for their cores nor needs waking for each of their requests.
 */
final class ProgressThread {
  /** The nap while a future or a parked thread depends on progress. */
  private static final long SHORT_NAP_NANOS = 200_000;

  private static final long LONG_NAP_NANOS = 1_000_000;
  private static final long JOIN_MILLIS = 3_000;

  final Queue<Task> before = new ConcurrentLinkedQueue<>();
  final Queue<Task> after = new ConcurrentLinkedQueue<>();

  private final ProgressLoop loop;
  private final boolean polling;
  private volatile @Nullable Thread thread;
  private volatile boolean callerDrove;
  private volatile boolean expected;
  private volatile long nap;

  ProgressThread(ProgressLoop loop, boolean polling) {
    this.loop = loop;
    this.polling = polling;
  }

  void start(String name, Runnable hook) {
    thread =
        Daemons.start(
            name,
            () -> {
              thread = Thread.currentThread();
              Callbacks.runGuarded(hook);
              while (!loop.isClosed()) {
                Callbacks.runGuarded(this::serve);
              }
              runTasks(before);
              runTasks(after);
              settle(loop.takeUnsettled());
            });
  }

  @Nullable Thread thread() {
    return thread;
  }

  void noteCaller() {
    if (!callerDrove) {
      callerDrove = true;
    }
  }

  /** Something now depends on progress that no caller may come to drive. */
  void expect() {
    if (!expected) {
      expected = true;
      if (nap == LONG_NAP_NANOS) {
        handOver();
      }
    }
  }

  /** A caller has stopped driving. */
  void handOver() {
    callerDrove = false;
    if (nap != 0) {
      LockSupport.unpark(thread);
    }
  }

  void join() {
    Thread running = thread;
    if (running != null && running != Thread.currentThread()) {
      LockSupport.unpark(running);
      try {
        running.join(JOIN_MILLIS);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private void serve() {
    // Spinning is worth it only after something has happened.
    long activeAt = System.nanoTime() - Long.MAX_VALUE / 2;
    for (int round = 0; !loop.isClosed(); round++) {
      runTasks(before);
      int outcome = callerDrove ? ProgressLoop.TAKEN : loop.tryPoll(round, false);
      runTasks(after);
      List<OperationFuture<?>> unsettled = loop.takeUnsettled();
      if (callerDrove) {
        standBy(!unsettled.isEmpty());
        settle(unsettled);
        continue;
      }
      settle(unsettled);
      if (outcome == ProgressLoop.TAKEN) {
        Thread.yield();
      } else if ((outcome & NativeProgress.ADVANCED) != 0) {
        activeAt = System.nanoTime();
      } else if (!loop.keepSpinning(System.nanoTime() - activeAt, outcome)) {
        if (polling) {
          Thread.yield();
        } else {
          loop.rest(null, Long.MAX_VALUE);
        }
      }
    }
  }

  private void settle(List<OperationFuture<?>> futures) {
    for (OperationFuture<?> future : futures) {
      if (!future.settled) {
        loop.dispatch(new Callbacks.Settling(future));
      }
    }
  }

  private void standBy(boolean briefly) {
    long nanos = briefly || expected || loop.isWatched() ? SHORT_NAP_NANOS : LONG_NAP_NANOS;
    expected = false;
    nap = nanos;
    if (callerDrove) {
      callerDrove = false;
      Thread.interrupted();
      LockSupport.parkNanos(this, nanos);
    }
    nap = 0;
  }

  private static void runTasks(Queue<Task> tasks) {
    for (int left = tasks.isEmpty() ? 0 : tasks.size(); left > 0; left--) {
      Task task = tasks.poll();
      if (task != null) {
        task.run();
      }
    }
  }

  /** Runs {@code body} from one of the two queues, as {@link ProgressLoop#runTask} describes. */
  boolean submit(Queue<Task> tasks, Runnable body, long nanos) {
    Task task = new Task(body, new CompletableFuture<>());
    tasks.add(task);
    handOver();
    loop.wake();
    try {
      task.ended.get(loop.isClosed() ? 0 : nanos, TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException e) {
      // The outcome is read below.
    }
    if (tasks.remove(task)) {
      return false;
    }
    try {
      task.ended.join();
    } catch (CompletionException e) {
      if (e.getCause() instanceof RuntimeException unchecked) {
        throw unchecked;
      }
      throw e;
    }
    return true;
  }

  record Task(Runnable body, CompletableFuture<Boolean> ended) {
    void run() {
      try {
        body.run();
        ended.complete(true);
      } catch (Throwable thrown) {
        ended.completeExceptionally(thrown);
      }
    }
  }
}
