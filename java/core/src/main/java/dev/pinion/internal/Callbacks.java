package dev.pinion.internal;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * Runs a loop's user callbacks, one at a time, in order, and under no lock.
 *
 * <p>Beside a progress thread they get a thread of their own. Between callbacks it drives progress
 * like any other waiter, so that a chain of them needs no hop between threads.
 */
final class Callbacks extends Goal {
  private static final int ABSENT = 0;
  private static final int RUNNING = 1;
  private static final int PARKED = 2;

  private final Queue<Runnable> queue = new ConcurrentLinkedQueue<>();
  private final AtomicInteger state = new AtomicInteger(ABSENT);
  private final ProgressLoop loop;
  private final @Nullable String threadName;
  private volatile @Nullable Thread thread;
  private @Nullable Thread runner;

  /** Without a thread name, callbacks wait for {@link #runHere}. */
  Callbacks(ProgressLoop loop, @Nullable String threadName) {
    this.loop = loop;
    this.threadName = threadName;
  }

  static void report(String what, Throwable thrown) {
    LoggerFactory.getLogger(ProgressLoop.class).error(what, thrown);
  }

  static void runGuarded(Runnable callback) {
    try {
      callback.run();
    } catch (Throwable thrown) {
      report("A callback threw", thrown);
    }
  }

  @Override
  boolean isReached() {
    return !queue.isEmpty();
  }

  boolean isCurrentThread() {
    return Thread.currentThread() == thread;
  }

  void add(Runnable callback) {
    queue.add(callback);
    if (threadName != null && state.get() != RUNNING) {
      int before = state.getAndSet(RUNNING);
      if (before == PARKED) {
        LockSupport.unpark(thread);
      } else if (before == ABSENT) {
        Daemons.start(threadName, this::serve);
      }
    }
  }

  /** Runs what is queued, unless a callback is running already. Returns whether any ran. */
  boolean runHere() {
    boolean ran = false;
    while (isReached() && state.compareAndSet(ABSENT, RUNNING)) {
      runQueued();
      state.set(ABSENT);
      ran = true;
    }
    return ran;
  }

  /** Lets the thread see that the loop has closed. */
  void close() {
    if (threadName != null && state.get() != ABSENT) {
      add(() -> {});
    }
  }

  private void runQueued() {
    runner = Thread.currentThread();
    for (Runnable callback = queue.poll(); callback != null; callback = queue.poll()) {
      runGuarded(callback);
    }
    runner = null;
  }

  boolean isInsideCallback() {
    return runner == Thread.currentThread();
  }

  /** Lets a callback that waits for a future settle those that are queued behind it. */
  void settleQueued() {
    for (Runnable callback : queue) {
      if (callback instanceof Settling settling && queue.remove(settling)) {
        settling.run();
      }
    }
  }

  /** The callback that completes a future. */
  record Settling(OperationFuture<?> future) implements Runnable {
    @Override
    public void run() {
      future.settle();
    }
  }

  private void serve() {
    thread = Thread.currentThread();
    while (true) {
      runQueued();
      Thread.interrupted();
      if (loop.spin(this, Long.MAX_VALUE, false)) {
        continue;
      }
      loop.handOver();
      int idle = loop.isClosed() ? ABSENT : PARKED;
      state.set(idle);
      boolean resume = isReached() || (idle == PARKED && loop.isClosed());
      if (resume && state.compareAndSet(idle, RUNNING)) {
        continue;
      }
      if (idle == ABSENT) {
        return;
      }
      while (state.get() == PARKED) {
        Thread.interrupted();
        LockSupport.park(this);
      }
    }
  }
}
