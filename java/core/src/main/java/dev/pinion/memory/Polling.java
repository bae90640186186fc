package dev.pinion.memory;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** Waits that end at a deadline or an interrupt. */
final class Polling {
  private static final long LONGEST_PAUSE_NANOS = 1_000_000;

  private Polling() {}

  /** One look at what is being waited for. */
  interface Attempt<E extends Exception> {
    boolean succeeds(long nanosLeft) throws E;
  }

  /** Tries at least once, pausing for an eighth of the time so far; false at the deadline. */
  static <E extends Exception> boolean until(Duration timeout, Attempt<E> attempt)
      throws InterruptedException, E {
    long limit = Math.max(0, TimeUnit.NANOSECONDS.convert(timeout));
    long start = System.nanoTime();
    for (long spent = 0; !attempt.succeeds(Math.max(0, limit - spent)); ) {
      if (Thread.interrupted()) {
        throw new InterruptedException();
      }
      spent = System.nanoTime() - start;
      if (spent >= limit) {
        return false;
      }
      LockSupport.parkNanos(Math.min(spent / 8, LONGEST_PAUSE_NANOS));
    }
    return true;
  }
}
