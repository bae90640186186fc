package dev.pinion.memory;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A fixed pool of pinned host memory, independent of the one in {@link PinnedMemoryPool}.
 *
 * <p>Whoever builds it closes it. Buffers that are still out stay valid, and the memory goes with
 * the last of them. Any thread may use it; after closing, calls throw {@link
 * IllegalStateException}. Requests count in multiples of 256 bytes, and contents are undefined.
 */
public final class PinnedPool implements HostMemoryAllocator, AutoCloseable {
  /** How long a native wait may go without a look at the interrupt flag. */
  private static final long WAIT_SLICE_NANOS = 10_000_000;

  private final NativeHandle handle;
  private final long size;
  private final boolean cudaPinned;

  /** Those of a driver-allocated pool, until it is closed. They are read before allocating. */
  private volatile Windows.@Nullable Anchored windows;

  /**
   * A pool's use at one moment, in bytes. Immutable.
   *
   * @param totalBytes the pool's size
   * @param usedBytes what buffers and running copies have
   * @param peakBytes the most that they ever had
   * @param largestFreeBytes the largest request that would succeed
   */
  public record Statistics(
      long totalBytes, long usedBytes, long peakBytes, long largestFreeBytes) {}

  /**
   * Settings for a pool, for use by one thread. It holds nothing to close. A bad value is an {@link
   * IllegalArgumentException}.
   */
  public static final class Builder {
    private static final int NO_GPU = -2;

    private final long size;
    private int gpuId = -1;
    private int threads;
    private int numaNode = -1;

    private Builder(long size) {
      this.size = size;
    }

    /** Registers the memory through this GPU; by default, or if negative, the thread's own. */
    public Builder gpu(int gpuId) {
      this.gpuId = Math.max(gpuId, -1);
      return this;
    }

    /** Leaves every GPU alone, as on a machine without one: the memory is only pre-faulted. */
    public Builder withoutGpu() {
      gpuId = NO_GPU;
      return this;
    }

    /** Touches the pages on this many threads, not all cores. 1 has the driver allocate them. */
    public Builder initializationThreads(int threads) {
      if (threads <= 0) {
        throw new IllegalArgumentException(
            "initialization needs at least 1 thread, not " + threads);
      }
      this.threads = threads;
      return this;
    }

    /** Prefers the memory of this NUMA node to that of the GPU's. */
    public Builder numaNode(int node) {
      if (node < 0) {
        throw new IllegalArgumentException("the NUMA node is negative: " + node);
      }
      numaNode = node;
      return this;
    }

    /**
     * Starts the pool, and returns when it is usable.
     *
     * @throws IllegalArgumentException for a negative size or a NUMA node that cannot be used
     * @throws OutOfMemoryError if the machine or container has less memory than that
     * @throws CudaException if the GPU does not exist or cannot register the memory
     */
    public PinnedPool build() {
      return new PinnedPool(NativePinned.create(size, gpuId, threads, numaNode));
    }
  }

  private PinnedPool(long pool) {
    long[] facts = NativePinned.describe(pool);
    size = facts[1];
    cudaPinned = facts[2] != 0;
    windows = facts[3] != 0 ? Windows.ofPool(pool, facts[0], size) : null;
    handle = NativeHandle.own(this, "pinned pool", pool, NativePinned::close);
  }

  /** Begins a pool of this many bytes, rounded up to a multiple of 256. */
  public static Builder builder(long size) {
    return new Builder(size);
  }

  /** Returns a buffer, or null at once if no free range is large enough. */
  public @Nullable HostMemoryBuffer tryAllocate(long bytes) {
    HostMemoryBuffer buffer = tryAllocateIfOpen(bytes);
    if (buffer == null && handle.isClean()) {
      throw new IllegalStateException("the pinned pool is closed");
    }
    return buffer;
  }

  @Nullable HostMemoryBuffer tryAllocateIfOpen(long bytes) {
    Windows.Anchored own = windows;
    long buffer = NativePinned.tryAllocate(handle.value, bytes);
    Reference.reachabilityFence(this);
    return buffer > 0 ? new HostMemoryBuffer(buffer, own) : null;
  }

  /**
   * Waits for room. Waiters are served as their requests fit, not in order of arrival.
   *
   * @return null at the deadline, or at once if the request is larger than the pool
   */
  public @Nullable HostMemoryBuffer tryAllocate(long bytes, Duration timeout)
      throws InterruptedException {
    Objects.requireNonNull(timeout, "timeout");
    HostMemoryBuffer atOnce = tryAllocateIfOpen(bytes);
    if (atOnce != null) {
      return atOnce;
    }
    Windows.Anchored own = windows;
    long[] buffer = {0};
    Polling.until(
        timeout,
        left -> {
          long patience = bytes > size ? 0 : Math.min(left, WAIT_SLICE_NANOS);
          buffer[0] = NativePinned.allocateOrWait(handle.value, bytes, patience);
          return buffer[0] != 0 || bytes > size;
        });
    Reference.reachabilityFence(this);
    return buffer[0] != 0 ? new HostMemoryBuffer(buffer[0], own) : null;
  }

  /** Allocates from this pool if that is preferred and there is room, else pageable memory. */
  @Override
  public HostMemoryBuffer allocate(long bytes, boolean preferPinned) {
    HostMemoryBuffer pinned = preferPinned ? tryAllocate(bytes) : null;
    return pinned != null ? pinned : HostMemoryBuffer.allocateRaw(bytes);
  }

  /** Allocates from this pool if there is room, else pageable memory. */
  @Override
  public HostMemoryBuffer allocate(long bytes) {
    return allocate(bytes, true);
  }

  /** Returns the pool's size. */
  public long getTotalPoolSizeBytes() {
    return size;
  }

  /** Returns whether CUDA has the memory; without a GPU it is only pre-faulted. */
  public boolean isCudaPinned() {
    return cudaPinned;
  }

  /** Returns the pool's use. */
  public Statistics getStatistics() {
    long[] figures = NativeHandle.use(this, NativePinned.statistics(handle.value));
    return new Statistics(size, figures[0], figures[1], figures[2]);
  }

  /** Lets Pinion's own pinned allocations draw on this pool, until it is closed. */
  void share() {
    NativePinned.share(handle.value);
  }

  /** Ends allocation, and fails the calls that wait for room. Closing again does nothing. */
  @Override
  public synchronized void close() {
    handle.clean(false);
    windows = null;
  }

  /** For the process's pool, which may last until the JVM exits. */
  void noWarnLeakExpected() {
    handle.noWarnLeakExpected();
  }
}
