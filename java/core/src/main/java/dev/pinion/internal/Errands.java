package dev.pinion.internal;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import org.jspecify.annotations.Nullable;

/**
 * Calls that waiting threads leave to the one that has a loop's lock. Moving the engine's state
 * from core to core costs several times as much as a call, so under contention one thread keeps it.
 */
final class Errands {
  private static final VarHandle NEWEST =
      SpinLock.handle(MethodHandles.lookup(), "newest", Errand.class);

  /** Some microseconds. Looking at the lock more often slows the runner, and moves its job. */
  private static final int SPINS_BETWEEN_LOOKS = 256;

  private static final int SPINS_BETWEEN_POLLS = 512;
  private static final int LOOKS = 8;

  private final ProgressLoop loop;
  private volatile @Nullable Errand<?> newest;

  /** The caller that last ran another's errand, unless it has been found gone. Only a hint. */
  private @Nullable Thread runner;

  Errands(ProgressLoop loop) {
    this.loop = loop;
  }

  /** Whether this thread had better leave the lock to another. */
  boolean haveAnotherRunner() {
    Thread last = runner;
    return last != null && last != Thread.currentThread();
  }

  boolean areWaiting() {
    return newest != null;
  }

  /** Has an errand run under the lock, and waits. */
  void submit(Errand<?> errand) {
    do {
      errand.older = newest;
    } while (!NEWEST.compareAndSet(this, errand.older, errand));
    for (int look = 0; !errand.done; look++) {
      for (int spin = 0; spin < SPINS_BETWEEN_LOOKS && !errand.done; spin++) {
        Thread.onSpinWait();
      }
      if (errand.done) {
        break;
      }
      if (look == LOOKS) {
        loop.enter();
      } else if (!loop.lock.tryLockIfQuiet()) {
        Thread.yield();
        continue;
      }
      try {
        run();
        runner = null;
      } finally {
        loop.leave();
      }
    }
  }

  /** Like {@link ProgressLoop#tryPoll}. The runner polls when it waits, so it is seldom asked. */
  int poll(Goal goal, int round) {
    for (int spin = 0; spin < SPINS_BETWEEN_POLLS; spin++) {
      if (goal.isReached()) {
        return ProgressLoop.TAKEN;
      }
      Thread.onSpinWait();
    }
    Errand<Integer> pass =
        new Errand<>() {
          @Override
          protected Integer call() {
            return loop.pollOnce();
          }
        };
    Integer outcome = loop.delegate(pass);
    return outcome != null ? outcome : loop.tryPoll(round, false);
  }

  /** Runs those that wait, under the lock. Each has its own thread, so their order is free. */
  void run() {
    Thread self = Thread.currentThread();
    if (runner != self && self != loop.progressThread()) {
      runner = self;
    }
    Errand<?> next = (Errand<?>) NEWEST.getAndSet(this, null);
    try {
      while (next != null) {
        Errand<?> errand = next;
        next = errand.older;
        errand.run();
        loop.drain();
      }
    } finally {
      for (; next != null; next = next.older) {
        next.decline();
      }
    }
  }
}
