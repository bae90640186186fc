package dev.pinion.memory;

import java.io.File;
import java.lang.ref.Reference;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * The process's current device memory resource, with its totals and event handler.
 *
 * <p>The application initialises it and shuts it down; meanwhile all threads use its device. Any
 * thread may call it. A call in the wrong state is an {@link RmmException}, and exhaustion an
 * {@link OutOfMemoryError}.
 */
public class Rmm {
  private static final ReentrantReadWriteLock LOCK = new ReentrantReadWriteLock();

  /** Held by queries. Allocating and freeing take no lock. */
  public static final Lock readLock = LOCK.readLock();

  /** Held while the resource or handler changes. */
  public static final Lock writeLock = LOCK.writeLock();

  private static final long ALIGNMENT = 256;
  private static final long LIMIT_ALIGNMENT = 512;
  private static final long POLL_MILLIS = 10;
  private static final int KNOWN_MODES = 31;

  private static volatile @Nullable RmmDeviceMemoryResource current;
  private static @Nullable RmmTrackingResourceAdaptor<RmmDeviceMemoryResource> tracker;

  /** The tracker that {@link #setCurrentDeviceResource} added, if it did. */
  private static @Nullable RmmTrackingResourceAdaptor<RmmDeviceMemoryResource> addedTracker;

  private Rmm() {}

  /** Where allocations are logged. Immutable. */
  public static class LogConf {
    final @Nullable String path;
    final boolean toError;

    private LogConf(@Nullable String path, boolean toError) {
      this.path = path;
      this.toError = toError;
    }
  }

  /** Logs to a file, which is replaced; null for no log. */
  public static @Nullable LogConf logTo(@Nullable File location) {
    return location != null ? new LogConf(location.getAbsolutePath(), false) : null;
  }

  /** Logs to standard output. */
  public static LogConf logToStdout() {
    return new LogConf(null, false);
  }

  /** Logs to standard error. */
  public static LogConf logToStderr() {
    return new LogConf(null, true);
  }

  private static <T extends @Nullable Object> T locked(Lock lock, Supplier<T> body) {
    lock.lock();
    try {
      return body.get();
    } finally {
      lock.unlock();
    }
  }

  private static void change(Runnable body) {
    writeLock.lock();
    try {
      body.run();
    } finally {
      writeLock.unlock();
    }
  }

  /**
   * Builds a tracked resource on the calling thread's device, and makes it the current one.
   *
   * @param allocationMode bits of {@link RmmAllocationMode}
   * @param logConf where to log allocations, or null
   * @param poolSize what a pool reserves at once, and may hand out at most; other modes ignore it
   * @throws IllegalStateException if it is initialised already
   */
  public static void initialize(int allocationMode, @Nullable LogConf logConf, long poolSize) {
    change(
        () -> {
          if (current != null) {
            throw new IllegalStateException("RMM is already initialized");
          }
          RmmDeviceMemoryResource base = base(allocationMode, poolSize);
          if (logConf != null) {
            base = wrap(base, inner -> new RmmLoggingResourceAdaptor<>(inner, logConf, true));
          }
          tracker = new RmmTrackingResourceAdaptor<>(base, ALIGNMENT);
          install(tracker);
        });
  }

  private static RmmDeviceMemoryResource base(int mode, long size) {
    boolean managed = (mode & RmmAllocationMode.CUDA_MANAGED_MEMORY) != 0;
    boolean async =
        (mode & (RmmAllocationMode.CUDA_ASYNC | RmmAllocationMode.CUDA_ASYNC_FABRIC)) != 0;
    if ((mode & ~KNOWN_MODES) != 0) {
      throw new IllegalArgumentException("no RmmAllocationMode has the bits of " + mode);
    }
    if (async && managed) {
      throw new IllegalArgumentException("CUDA_ASYNC cannot be combined with CUDA_MANAGED_MEMORY");
    }
    boolean pool = (mode & RmmAllocationMode.POOL) != 0;
    boolean arena = (mode & RmmAllocationMode.ARENA) != 0;
    if (async && !pool && !arena) {
      boolean fabric = (mode & RmmAllocationMode.CUDA_ASYNC) == 0;
      return wrap(
          new RmmCudaAsyncMemoryResource(size, size, fabric),
          inner -> new RmmLimitingResourceAdaptor<>(inner, size, LIMIT_ALIGNMENT));
    }
    RmmDeviceMemoryResource plain =
        managed ? new RmmManagedMemoryResource() : new RmmCudaMemoryResource();
    if (pool) {
      return wrap(plain, inner -> new RmmPoolMemoryResource<>(inner, size, size));
    }
    return arena ? wrap(plain, inner -> new RmmArenaMemoryResource<>(inner, size, false)) : plain;
  }

  /** Closes {@code inner} if it cannot be wrapped. */
  private static RmmDeviceMemoryResource wrap(
      RmmDeviceMemoryResource inner, UnaryOperator<RmmDeviceMemoryResource> wrapper) {
    try {
      return wrapper.apply(inner);
    } catch (RuntimeException | Error e) {
      inner.close();
      throw e;
    }
  }

  private static void install(@Nullable RmmDeviceMemoryResource resource) {
    NativeResources.setCurrent(resource != null ? NativeResource.handleOf(resource) : 0);
    current = resource;
  }

  /**
   * Replaces the current resource. One that has no tracker in its chain gets one on top.
   *
   * @param newResource the resource, or null to end the initialised state
   * @param expectedResource the resource to replace, or null for any
   * @param forceChange whether to replace another than the expected one
   * @return the previous resource, for the caller to close unless the new one wraps it
   */
  public static @Nullable RmmDeviceMemoryResource setCurrentDeviceResource(
      @Nullable RmmDeviceMemoryResource newResource,
      @Nullable RmmDeviceMemoryResource expectedResource,
      boolean forceChange) {
    return Rmm.<@Nullable RmmDeviceMemoryResource>locked(
        writeLock,
        () -> {
          RmmDeviceMemoryResource previous = current;
          if (!forceChange && expectedResource != null && !isCurrent(expectedResource)) {
            throw new RmmException(
                "The current resource is " + previous + ", not " + expectedResource);
          }
          RmmTrackingResourceAdaptor<RmmDeviceMemoryResource> own = trackerIn(newResource);
          if (newResource != null && own == null) {
            addedTracker = new RmmTrackingResourceAdaptor<>(newResource, ALIGNMENT);
            addedTracker.noWarnLeakExpected();
            own = addedTracker;
            install(own);
          } else {
            install(newResource);
          }
          tracker = own;
          return previous;
        });
  }

  private static boolean isCurrent(RmmDeviceMemoryResource expected) {
    RmmDeviceMemoryResource given =
        addedTracker != null && current == addedTracker ? addedTracker.getWrapped() : null;
    return current != null && current.getHandle() == expected.getHandle()
        || given != null && given.getHandle() == expected.getHandle();
  }

  /** Whether it is in the current chain. It takes no lock, because the JVM may be exiting. */
  static boolean uses(RmmDeviceMemoryResource resource) {
    RmmDeviceMemoryResource link = current;
    while (link != null && link != resource) {
      link = inside(link);
    }
    return link != null;
  }

  private static @Nullable RmmDeviceMemoryResource inside(RmmDeviceMemoryResource resource) {
    return resource instanceof RmmWrappingDeviceMemoryResource<?> wrapper
        ? wrapper.getWrapped()
        : null;
  }

  @SuppressWarnings("unchecked")
  private static @Nullable RmmTrackingResourceAdaptor<RmmDeviceMemoryResource> trackerIn(
      @Nullable RmmDeviceMemoryResource chain) {
    // A tracker under a pool counts the pool's blocks, not buffers.
    for (RmmDeviceMemoryResource link = chain;
        link != null && poolSize(link) < 0;
        link = inside(link)) {
      if (link instanceof RmmTrackingResourceAdaptor) {
        return (RmmTrackingResourceAdaptor<RmmDeviceMemoryResource>) link;
      }
    }
    return null;
  }

  private static long poolSize(RmmDeviceMemoryResource resource) {
    if (resource instanceof RmmPoolMemoryResource<?> pool) {
      return pool.getMaxSize();
    } else if (resource instanceof RmmArenaMemoryResource<?> arena) {
      return arena.getSize();
    } else if (resource instanceof RmmCudaAsyncMemoryResource async) {
      return async.getSize();
    }
    return resource instanceof CudaAsyncMemoryPool ? 0 : -1;
  }

  /** Returns the outermost resource, or null if there is none. */
  public static @Nullable RmmDeviceMemoryResource getCurrentDeviceResource() {
    return Rmm.<@Nullable RmmDeviceMemoryResource>locked(readLock, () -> current);
  }

  /** Returns the tracker behind the totals, or null if there is none. */
  public static @Nullable RmmTrackingResourceAdaptor<RmmDeviceMemoryResource> getTracker() {
    return Rmm.<@Nullable RmmTrackingResourceAdaptor<RmmDeviceMemoryResource>>locked(
        readLock, () -> tracker);
  }

  /** Returns whether there is a current resource. */
  public static boolean isInitialized() {
    return getCurrentDeviceResource() != null;
  }

  /** Returns whether the current chain has a pool, an arena or a CUDA memory pool. */
  public static boolean isPoolingEnabled() {
    return getPoolSize() >= 0;
  }

  /** Returns the size that the current chain's pool was created with, or -1 if it has none. */
  public static long getPoolSize() {
    RmmDeviceMemoryResource link = getCurrentDeviceResource();
    while (link != null && poolSize(link) < 0) {
      link = inside(link);
    }
    return link != null ? poolSize(link) : -1;
  }

  private static long tracked(ToLongFunction<RmmTrackingResourceAdaptor<?>> figure) {
    return locked(readLock, () -> tracker != null ? figure.applyAsLong(tracker) : 0);
  }

  /** Returns the sum of the requested sizes of live buffers; 0 if not initialised. */
  public static long getTotalBytesAllocated() {
    return tracked(RmmTrackingResourceAdaptor::getTotalBytesAllocated);
  }

  /** Returns the highest total since initialisation. */
  public static long getMaximumTotalBytesAllocated() {
    return tracked(RmmTrackingResourceAdaptor::getMaxTotalBytesAllocated);
  }

  /** Returns the peak of the sum that {@link #resetScopedMaximumBytesAllocated()} started. */
  public static long getScopedMaximumBytesAllocated() {
    return tracked(RmmTrackingResourceAdaptor::getScopedMaxTotalBytesAllocated);
  }

  /** Starts a second running sum at 0. Frees of older buffers can take it below that. */
  public static void resetScopedMaximumBytesAllocated() {
    resetScopedMaximumBytesAllocated(0);
  }

  /** Starts a second running sum, and its peak, at this value. */
  public static void resetScopedMaximumBytesAllocated(long initialValue) {
    tracked(
        open -> {
          open.resetScopedMaxTotalBytesAllocated(initialValue);
          return initialValue;
        });
  }

  /** Installs a handler on top of the current resource. */
  public static void setEventHandler(RmmEventHandler handler) {
    setEventHandler(handler, false);
  }

  /**
   * Installs a handler, which with {@code enableDebug} hears of every allocation and free.
   *
   * @throws RmmException if RMM is not initialised or has a handler
   */
  public static void setEventHandler(RmmEventHandler handler, boolean enableDebug) {
    Objects.requireNonNull(handler, "handler");
    change(
        () -> {
          if (current == null || tracker == null) {
            throw new RmmException("RMM has not been initialized");
          }
          if (current instanceof RmmEventHandlerResourceAdaptor) {
            throw new RmmException("Another event handler is already set");
          }
          install(new RmmEventHandlerResourceAdaptor<>(current, tracker, handler, enableDebug));
        });
  }

  /** Removes the handler, if there is one. */
  public static void clearEventHandler() {
    change(
        () -> {
          if (current instanceof RmmEventHandlerResourceAdaptor<?> handler) {
            install(handler.getWrapped());
            handler.releaseWrapped();
          }
        });
  }

  /** Shuts down, collecting garbage every 2 seconds and waiting up to 4 for open buffers. */
  public static void shutdown() {
    shutdown(2, 4, TimeUnit.SECONDS);
  }

  /**
   * Closes the current chain, once all device buffers are closed or collected.
   *
   * @throws RmmException if some are still open at the deadline or an interrupt; nothing changes
   */
  public static void shutdown(long forceGCInterval, long maxWaitTime, TimeUnit units) {
    // No lock is held here: closing a buffer can run a handler that queries this class.
    long start = System.nanoTime();
    long collections = 0;
    while (isInitialized() && NativeResources.liveBuffers() > 0) {
      long waited = System.nanoTime() - start;
      if (collections > 0
          && (waited >= units.toNanos(maxWaitTime) || Thread.currentThread().isInterrupted())) {
        throw new RmmException(
            "Could not shut down RMM: "
                + NativeResources.liveBuffers()
                + " device buffers are still open");
      }
      if (waited / Math.max(1, units.toNanos(forceGCInterval)) >= collections) {
        collections++;
        System.gc();
      }
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(POLL_MILLIS));
    }
    RmmDeviceMemoryResource chain = setCurrentDeviceResource(null, null, true);
    if (chain != null) {
      chain.close();
    }
  }

  /** Allocates from the current resource on the default stream. */
  public static DeviceMemoryBuffer alloc(long size) {
    return alloc(size, null);
  }

  /** Allocates from the current resource, or from the driver if there is none. */
  public static DeviceMemoryBuffer alloc(long size, Cuda.@Nullable Stream stream) {
    long buffer = NativeBuffers.allocateDevice(0, size, Cuda.Stream.handleOf(stream));
    Reference.reachabilityFence(stream);
    return new DeviceMemoryBuffer(buffer);
  }

  /** Allocates from the driver, outside the totals, limits and handler. */
  public static CudaMemoryBuffer allocCuda(long size, Cuda.@Nullable Stream stream) {
    long buffer = NativeBuffers.allocateDirect(size, Cuda.Stream.handleOf(stream));
    Reference.reachabilityFence(stream);
    return new CudaMemoryBuffer(buffer);
  }

  /** Makes all threads use the calling thread's device, as initialising does. */
  public static void initDefaultCudaDevice() {
    NativeCuda.fixDevice();
  }

  /** Undoes {@link #initDefaultCudaDevice}. A current resource keeps its device. */
  public static void cleanupDefaultCudaDevice() {
    NativeCuda.releaseDevice();
  }

  /** The same as {@link PinnedMemoryPool#configureDefaultCudfPinnedPoolSize}. */
  public static boolean configureDefaultCudfPinnedPoolSize(long size) {
    return PinnedMemoryPool.configureDefaultCudfPinnedPoolSize(size);
  }

  /** Returns the address of pinned memory as Pinion allocates it for itself; for tests. */
  public static long allocFromFallbackPinnedPool(long size) {
    return NativePinned.allocateOwn(size);
  }

  /** Frees what {@link #allocFromFallbackPinnedPool} gave; another address is refused. */
  public static void freeFromFallbackPinnedPool(long ptr, long size) {
    NativePinned.freeOwn(ptr);
  }
}
