package dev.pinion.memory;

/**
 * Counts and limits all pageable memory of the process's buffers: what pinned pools fall back to,
 * {@link HostMemoryBuffer#allocateRaw}, and received messages. It owns none of it, and any thread
 * may use it. An allocation past the limit is an {@link OutOfMemoryError}.
 */
public final class PageableMemory {
  private PageableMemory() {}

  /**
   * Makes allocations past this many bytes throw {@link OutOfMemoryError}, and restarts the peak.
   * {@link Long#MAX_VALUE}, the default, means no limit.
   */
  public static void setLimit(long bytes) {
    NativeBuffers.setPageableLimit(bytes);
  }

  /** Returns the bytes of live buffers. */
  public static long getUsedBytes() {
    return NativeBuffers.pageableUsage(0);
  }

  /** Returns the most that was in use since the limit was last set. */
  public static long getPeakBytes() {
    return NativeBuffers.pageableUsage(1);
  }

  /** Returns the limit. */
  public static long getLimit() {
    return NativeBuffers.pageableUsage(2);
  }
}
