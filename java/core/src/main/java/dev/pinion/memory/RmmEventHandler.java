package dev.pinion.memory;

import org.jspecify.annotations.Nullable;

/**
 * Hears of device allocations, and may free memory when they fail.
 *
 * <p>Its methods run on the thread that allocates or closes, possibly on several at once, with no
 * allocator lock held. What they throw reaches that caller; an allocation is then undone.
 *
 * <p>By the time that a close is reported, a request from any thread can get the memory, unless a
 * network transfer is still using it.
 */
public interface RmmEventHandler {
  /**
   * Returns whether to retry.
   *
   * @deprecated implement {@link #onAllocFailure(long, int)}
   */
  @Deprecated
  default boolean onAllocFailure(long sizeRequested) {
    throw new UnsupportedOperationException("the event handler implements no onAllocFailure");
  }

  /** Returns whether to retry a request that found no memory; the count starts at 0. */
  default boolean onAllocFailure(long sizeRequested, int retryCount) {
    return onAllocFailure(sizeRequested);
  }

  /** Runs after each allocation, in debug mode only. */
  default void onAllocated(long size) {}

  /** Runs after each free, in debug mode only. */
  default void onDeallocated(long size) {}

  /** Returns the totals to report on the way up, or null. It is read once. */
  long @Nullable [] getAllocThresholds();

  /** Returns the totals to report on the way down, or null. It is read once. */
  long @Nullable [] getDeallocThresholds();

  /** Runs once for an allocation that reaches or passes any thresholds, with the new total. */
  void onAllocThreshold(long totalAllocSize);

  /** Runs once after a free that falls below any thresholds, with the new total. */
  void onDeallocThreshold(long totalAllocSize);
}
