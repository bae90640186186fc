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
  private static final VarHandle HELD = handle(MethodHandles.lookup(), "held", int.class);
  private static final int SPINS = 64;
  private static final int YIELDS = 256;
  private static final long PAUSE_NANOS = 50_000;

  private final AtomicInteger waiting = new AtomicInteger();
  private volatile int held;

  static VarHandle handle(MethodHandles.Lookup lookup, String field, Class<?> type) {
    try {
      return lookup.findVarHandle(lookup.lookupClass(), field, type);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError(field, e);
    }
  }

  boolean tryLock() {
    return held == 0 && HELD.compareAndSet(this, 0, 1);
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
    HELD.setRelease(this, 0);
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
