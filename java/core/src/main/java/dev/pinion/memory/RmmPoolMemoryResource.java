package dev.pinion.memory;

/**
 * A coalescing pool in large blocks of another resource. Ownership, threads and failures are as for
 * {@link RmmWrappingDeviceMemoryResource}.
 *
 * @param <C> the wrapped resource's type
 */
public class RmmPoolMemoryResource<C extends RmmDeviceMemoryResource>
    extends RmmWrappingDeviceMemoryResource<C> {
  private final long maxSize;

  /**
   * Reserves {@code initSize} at once, and grows as needed. Sizes are rounded up to 256.
   *
   * @throws CudfException if the initial size is over the maximum
   */
  public RmmPoolMemoryResource(C wrapped, long initSize, long maxSize) {
    super(wrapped, NativeResources.newCarved(handleOf(wrapped), initSize, maxSize, false));
    this.maxSize = maxSize;
  }

  /** Returns the size that it may grow to. */
  public long getMaxSize() {
    return maxSize;
  }

  @Override
  String describe() {
    return "POOL(" + wrapped + ")";
  }
}
