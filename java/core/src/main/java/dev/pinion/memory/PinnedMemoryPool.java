package dev.pinion.memory;

import dev.pinion.internal.Daemons;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * The process's pool of pinned host memory, which {@link HostMemoryBuffer#allocate} draws on.
 *
 * <p>The application starts it once and may shut it down. Any thread may use it. It starts in the
 * background, and calls wait for that; an interrupt meanwhile is a {@link RuntimeException}. If it
 * cannot start, the cause is logged, there is no pool, and allocations fall back to pageable
 * memory. {@link PinnedPool} is the same pool as an object, which throws instead.
 */
public final class PinnedMemoryPool implements AutoCloseable {
  /** Completes when the latest start has ended, well or badly. */
  private static volatile CompletableFuture<Boolean> starting =
      CompletableFuture.completedFuture(true);

  /** The pool, once it has started and until it is shut down. */
  private static volatile @Nullable PinnedMemoryPool ready;

  private final PinnedPool pool;

  private PinnedMemoryPool(PinnedPool pool) {
    this.pool = pool;
  }

  /** Starts a pool of this many bytes, rounded up to a multiple of 256, and returns at once. */
  public static void initialize(long poolSize) {
    initialize(poolSize, -1);
  }

  /** Starts a pool, registered through a GPU; a negative id means the one in use. */
  public static void initialize(long poolSize, int gpuId) {
    initialize(poolSize, gpuId, true);
  }

  /** Starts a pool, which with the flag also serves staged copies and received messages. */
  public static void initialize(long poolSize, int gpuId, boolean setCudfPinnedPoolMemoryResource) {
    initialize(PinnedPool.builder(poolSize).gpu(gpuId), setCudfPinnedPoolMemoryResource);
  }

  /** Starts a pool on this many threads instead of all cores. 1 has the driver allocate it. */
  public static void initialize(
      long poolSize,
      int gpuId,
      boolean setCudfPinnedPoolMemoryResource,
      int initializationThreads) {
    initialize(
        PinnedPool.builder(poolSize).gpu(gpuId).initializationThreads(initializationThreads),
        setCudfPinnedPoolMemoryResource);
  }

  /**
   * Starts a pool with any settings.
   *
   * @throws IllegalStateException if there is a pool already
   */
  public static synchronized void initialize(
      PinnedPool.Builder settings, boolean setCudfPinnedPoolMemoryResource) {
    if (isInitialized()) {
      throw new IllegalStateException("Can only initialize the pool once.");
    }
    CompletableFuture<Boolean> start = new CompletableFuture<>();
    Daemons.start(
        "pinned pool init",
        () -> {
          try {
            PinnedPool pool = settings.build();
            pool.noWarnLeakExpected();
            if (setCudfPinnedPoolMemoryResource) {
              pool.share();
            }
            ready = new PinnedMemoryPool(pool);
          } catch (RuntimeException | Error e) {
            LoggerFactory.getLogger(PinnedMemoryPool.class)
                .error("The pinned pool could not start; using pageable memory", e);
          } finally {
            start.complete(true);
          }
        });
    starting = start;
  }

  /** Returns the pool once any start has ended, or null if there is none. */
  public static @Nullable PinnedMemoryPool get() {
    PinnedMemoryPool current = ready;
    if (current == null && !starting.isDone()) {
      try {
        awaitStart(Duration.ofNanos(Long.MAX_VALUE));
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new RuntimeException("Interrupted while the pinned pool was starting", e);
      }
    }
    return current != null ? current : ready;
  }

  /** Waits for a start to end, well or badly, and returns false at the deadline. */
  public static boolean awaitStart(Duration timeout) throws InterruptedException {
    try {
      starting.get(TimeUnit.NANOSECONDS.convert(timeout), TimeUnit.NANOSECONDS);
      return true;
    } catch (TimeoutException e) {
      return false;
    } catch (ExecutionException e) {
      throw new IllegalStateException("a start only ever completes normally", e);
    }
  }

  /** Returns whether there is a pool. */
  public static boolean isInitialized() {
    return get() != null;
  }

  /** Returns whether there is a pool that CUDA has; without a GPU it is only pre-faulted. */
  public static boolean isCudaPinned() {
    PinnedMemoryPool current = get();
    return current != null && current.pool.isCudaPinned();
  }

  /** Returns a pinned buffer, or null if there is no pool or no room. */
  public static @Nullable HostMemoryBuffer tryAllocate(long bytes) {
    PinnedMemoryPool current = get();
    return current != null ? current.pool.tryAllocateIfOpen(bytes) : null;
  }

  /**
   * Waits for the pool to start and to have room; null at the deadline or if there is no pool.
   *
   * @throws IllegalStateException if the pool is shut down meanwhile
   */
  public static @Nullable HostMemoryBuffer tryAllocate(long bytes, Duration timeout)
      throws InterruptedException {
    PinnedMemoryPool started = ready;
    if (started != null) {
      return started.pool.tryAllocate(bytes, timeout);
    }
    long start = System.nanoTime();
    PinnedMemoryPool current = awaitStart(timeout) ? ready : null;
    return current != null
        ? current.pool.tryAllocate(bytes, timeout.minusNanos(System.nanoTime() - start))
        : null;
  }

  /** Returns a pinned buffer if there is room, else a pageable one from the installed allocator. */
  public static HostMemoryBuffer allocate(long bytes) {
    return allocate(bytes, DefaultHostMemoryAllocator.get());
  }

  /** Returns a pinned buffer if there is room, else a pageable one from this allocator. */
  public static HostMemoryBuffer allocate(long bytes, HostMemoryAllocator hostMemoryAllocator) {
    HostMemoryBuffer pinned = tryAllocate(bytes);
    return pinned != null ? pinned : hostMemoryAllocator.allocate(bytes, false);
  }

  /** Returns the pool's size, or 0 if there is none. */
  public static long getTotalPoolSizeBytes() {
    PinnedMemoryPool current = get();
    return current != null ? current.pool.getTotalPoolSizeBytes() : 0;
  }

  /** Returns the pool's use; all 0 if there is none. */
  public static synchronized PinnedPool.Statistics getStatistics() {
    PinnedMemoryPool current = get();
    return current != null ? current.pool.getStatistics() : new PinnedPool.Statistics(0, 0, 0, 0);
  }

  /**
   * Sizes the separate pool behind Pinion's own pinned allocations; 0 means none.
   *
   * @return false if that pool was sized or used before, or this pool has been shared with it
   */
  public static boolean configureDefaultCudfPinnedPoolSize(long size) {
    return NativePinned.configureOwn(size);
  }

  /** Ends the pool, if there is one. Its buffers stay valid, and a new pool may follow. */
  public static synchronized void shutdown() {
    PinnedMemoryPool current = get();
    if (current != null) {
      current.close();
    }
  }

  /** Shuts this pool down, unless it has been. */
  @Override
  public void close() {
    synchronized (PinnedMemoryPool.class) {
      if (ready == this) {
        ready = null;
      }
      pool.close();
    }
  }
}
