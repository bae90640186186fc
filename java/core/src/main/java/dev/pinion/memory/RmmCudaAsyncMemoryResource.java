package dev.pinion.memory;

/**
 * A new CUDA memory pool, with a cache of freed blocks for each stream. Ownership, threads and
 * failures are as for {@link RmmDeviceMemoryResource}.
 */
public class RmmCudaAsyncMemoryResource extends CudaAsyncMemoryPool {
  private final long size;
  private final long releaseThreshold;

  /** Creates a pool that cannot be shared with other processes. */
  public RmmCudaAsyncMemoryResource(long size, long releaseThreshold) {
    this(size, releaseThreshold, false);
  }

  /**
   * Creates a pool on the calling thread's device.
   *
   * @param size what to reserve at once; it is no limit
   * @param releaseThreshold what the pool may keep reserved at a wait; -1 for everything
   * @param fabric whether the memory can be shared by fabric handle, and used by every GPU that can
   *     reach this one
   * @throws CudfException if the driver has no pools, or no fabric handles
   */
  public RmmCudaAsyncMemoryResource(long size, long releaseThreshold, boolean fabric) {
    super(
        NativePools.create(
            -1,
            size,
            releaseThreshold,
            0,
            (fabric ? CudaAsyncMemoryPool.HandleType.FABRIC : CudaAsyncMemoryPool.HandleType.NONE)
                .code));
    this.size = size;
    this.releaseThreshold = releaseThreshold;
  }

  /** Returns the size that it was created with. */
  public long getSize() {
    return size;
  }

  @Override
  String describe() {
    return "ASYNC(" + size + ", " + releaseThreshold + ")";
  }
}
