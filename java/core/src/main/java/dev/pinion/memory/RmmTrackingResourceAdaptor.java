package dev.pinion.memory;

/**
 * Sums the requested sizes of live buffers. Ownership, threads and failures are as for {@link
 * RmmWrappingDeviceMemoryResource}.
 *
 * @param <C> the wrapped resource's type
 */
public class RmmTrackingResourceAdaptor<C extends RmmDeviceMemoryResource>
    extends RmmWrappingDeviceMemoryResource<C> {
  /** Starts at 0. Blocks are always aligned to 256, and {@code alignment} rounds no count. */
  public RmmTrackingResourceAdaptor(C wrapped, long alignment) {
    super(wrapped, NativeResources.newTracker(handleOf(wrapped)));
  }

  /** Returns the sum now. */
  public long getTotalBytesAllocated() {
    return NativeResources.trackedTotal(handle());
  }

  /** Returns the highest sum so far. */
  public long getMaxTotalBytesAllocated() {
    return NativeResources.trackedPeak(handle());
  }

  /** Starts a second running sum, and its peak, at this value. */
  public void resetScopedMaxTotalBytesAllocated(long initValue) {
    NativeResources.restartScope(handle(), initValue);
  }

  /** Returns the peak of the second sum. */
  public long getScopedMaxTotalBytesAllocated() {
    return NativeResources.trackedScopedPeak(handle());
  }

  @Override
  String describe() {
    return "TRACK(" + wrapped + ")";
  }
}
