package dev.pinion.internal;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * A lock for sections of well under a microsecond. It is not reentrant. Unlocking is one plain
 * store, and threads that only poll give way to those that have something to submit.
 */
final class SpinLock {
  private static final VarHandle TURNS = handle(MethodHandles.lookup(), "turns", int.class);
  private static final int QUIET_SPINS = 16;
  private static final int SPINS = 64;
  private static final int YIELDS = 256;
  private static final long PAUSE_NANOS = 50_000;

  private final AtomicInteger waiting = new AtomicInteger();

  /** Counts each locking and unlocking, and so is odd while the lock is held. */
  private volatile int turns;

  static VarHandle handle(MethodHandles.Lookup lookup, String field, Class<?> type) {
    try {
      return lookup.findVarHandle(lookup.lookupClass(), field, type);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError(field, e);
    }
  }

  boolean tryLock() {
    return tryLock(turns);
  }

  private boolean tryLock(int seen) {
    return (seen & 1) == 0 && TURNS.compareAndSet(this, seen, seen + 1);
  }

  /** Takes the lock only if it is free and nobody uses it for a moment. */
  boolean tryLockIfQuiet() {
    int seen = turns;
    for (int spin = 0; spin < QUIET_SPINS && (seen & 1) == 0; spin++) {
      Thread.onSpinWait();
    }
    return turns == seen && tryLock(seen);
  }

  boolean isWanted() {
    return waiting.get() != 0;
  }

  void lock() {
    if (!tryLock()) {
      contend();
    }
  }

  void unlock() {
    TURNS.setRelease(this, turns + 1);
  }

  private void contend() {
    waiting.incrementAndGet();
    for (int attempt = 0; !tryLock(); attempt = Math.min(attempt + 1, SPINS + YIELDS)) {
      if (attempt < SPINS) {
        Thread.onSpinWait();
      } else if (attempt < SPINS + YIELDS) {
        Thread.yield();
      } else {
        LockSupport.parkNanos(this, PAUSE_NANOS);
      }
    }
    waiting.decrementAndGet();
  }
}
