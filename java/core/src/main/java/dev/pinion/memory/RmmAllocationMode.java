package dev.pinion.memory;

/** The modes of {@link Rmm#initialize}, as bits. Of several pool bits, the lowest wins. */
public class RmmAllocationMode {
  /** One driver allocation for each request. */
  public static final int CUDA_DEFAULT = 0;

  /** A pool that is reserved at once. */
  public static final int POOL = 1;

  /** Managed memory, alone or under {@link #POOL} or {@link #ARENA}. */
  public static final int CUDA_MANAGED_MEMORY = 2;

  /** A fixed arena that is reserved at once. */
  public static final int ARENA = 4;

  /** A CUDA memory pool, limited to the pool size. */
  public static final int CUDA_ASYNC = 8;

  /** {@link #CUDA_ASYNC} with memory that can be shared by fabric handle. */
  public static final int CUDA_ASYNC_FABRIC = 16;

  private RmmAllocationMode() {}
}
