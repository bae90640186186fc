package dev.pinion.memory;

import java.io.IOException;
import java.lang.ref.Reference;
import java.net.SocketTimeoutException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A CUDA memory pool: stream-ordered device memory that can be trimmed, measured and shared with
 * other processes.
 *
 * <p>Ownership, threads and failures are as for {@link RmmDeviceMemoryResource}. A failed driver
 * call is a {@link CudaException}.
 */
public class CudaAsyncMemoryPool extends NativeResource {
  private final long raw;

  /** How a pool can be shared with another process. */
  public enum HandleType {
    /** It cannot. */
    NONE(0),
    /** By file descriptor, on one host. */
    POSIX_FILE_DESCRIPTOR(1),
    /** By Windows handle. */
    WIN32(2),
    /** By Windows KMT handle. */
    WIN32_KMT(4),
    /** By fabric handle, in one NVLink domain. */
    FABRIC(8);

    final int code;

    HandleType(int code) {
      this.code = code;
    }
  }

  /** A pool's settings and figures, in the order of CUDA's numbers. */
  public enum Attribute {
    /** Whether memory is reused across streams that an event orders; any value but 0 is true. */
    REUSE_FOLLOW_EVENT_DEPENDENCIES,
    /** Whether memory is reused across streams once its free has run. */
    REUSE_ALLOW_OPPORTUNISTIC,
    /** Whether the driver may make streams wait for each other in order to reuse memory. */
    REUSE_ALLOW_INTERNAL_DEPENDENCIES,
    /** The bytes that the pool may keep reserved at a wait; -1 for everything. */
    RELEASE_THRESHOLD,
    /** The bytes reserved now; read-only. */
    RESERVED_MEM_CURRENT,
    /** The most that was reserved; setting 0 restarts it from the present figure. */
    RESERVED_MEM_HIGH,
    /** The sum of the sizes of live buffers; read-only. */
    USED_MEM_CURRENT,
    /** The highest such sum; setting 0 restarts it from the present figure. */
    USED_MEM_HIGH
  }

  /**
   * The settings of a new pool. Immutable.
   *
   * @param initialPoolSize what to reserve at once; it may be over the threshold
   * @param releaseThreshold what the pool may keep reserved at a wait; -1 for everything
   * @param maxPoolSize what it may reserve at most, as the driver rounds it; 0 for no limit
   * @param handleType how it can be shared
   */
  public record Properties(
      long initialPoolSize, long releaseThreshold, long maxPoolSize, HandleType handleType) {
    /** Reserves nothing, keeps nothing, has no limit and cannot be shared. */
    public static final Properties DEFAULT = new Properties(0, 0, 0, HandleType.NONE);

    /** Checks for null. */
    public Properties {
      Objects.requireNonNull(handleType, "handleType");
    }

    /** Returns these settings with another initial size. */
    public Properties withInitialPoolSize(long bytes) {
      return new Properties(bytes, releaseThreshold, maxPoolSize, handleType);
    }

    /** Returns these settings with another release threshold. */
    public Properties withReleaseThreshold(long bytes) {
      return new Properties(initialPoolSize, bytes, maxPoolSize, handleType);
    }

    /** Returns these settings with another maximum. */
    public Properties withMaxPoolSize(long bytes) {
      return new Properties(initialPoolSize, releaseThreshold, bytes, handleType);
    }

    /** Returns these settings with another handle type. */
    public Properties withHandleType(HandleType type) {
      return new Properties(initialPoolSize, releaseThreshold, maxPoolSize, type);
    }
  }

  /** Creates a pool with {@link Properties#DEFAULT}. */
  public CudaAsyncMemoryPool(int device) {
    this(device, Properties.DEFAULT);
  }

  /**
   * Creates a pool on a device.
   *
   * @throws CudfException if the driver has no pools, or not that handle type
   */
  public CudaAsyncMemoryPool(int device, Properties properties) {
    this(
        NativePools.create(
            device,
            properties.initialPoolSize,
            properties.releaseThreshold,
            properties.maxPoolSize,
            properties.handleType.code));
  }

  CudaAsyncMemoryPool(long resource) {
    super(resource);
    raw = NativePools.rawPool(resource);
  }

  /**
   * Takes over a {@code cudaMemPool_t} of the calling thread's device. The driver cannot check such
   * a pointer, so the caller vouches that it is a live pool that nothing else will destroy.
   *
   * @throws IllegalArgumentException for 0, or the handle of a pool that Pinion owns
   */
  public static CudaAsyncMemoryPool fromNativeHandle(long handle) {
    return new CudaAsyncMemoryPool(NativePools.adopt(handle));
  }

  /** Lends the {@code cudaMemPool_t}, until this pool is closed. */
  public long getNativeHandle() {
    return NativePools.rawPool(handle());
  }

  /** Releases idle memory until no more than {@code bytesToKeep} is reserved, if it can. */
  public void trimTo(long bytesToKeep) {
    NativePools.trimTo(handle(), bytesToKeep);
    Reference.reachabilityFence(this);
  }

  /** Returns a setting or figure. */
  public long getAttribute(Attribute attribute) {
    return NativeHandle.use(this, NativePools.getAttribute(handle(), attribute.ordinal() + 1));
  }

  /**
   * Changes a setting, or restarts a high mark.
   *
   * @throws IllegalArgumentException for a read-only attribute, or a high mark other than 0
   */
  public void setAttribute(Attribute attribute, long value) {
    NativePools.setAttribute(handle(), attribute.ordinal() + 1, value);
    Reference.reachabilityFence(this);
  }

  /**
   * Hands the pool to one process of the same user that calls {@link #importFrom} with this path,
   * where a Unix socket exists meanwhile. It needs {@link HandleType#POSIX_FILE_DESCRIPTOR}.
   *
   * @throws SocketTimeoutException if none has called by the deadline
   */
  public void exportTo(Path socket, Duration timeout) throws IOException, InterruptedException {
    long offer = NativeHandle.use(this, NativePools.openOffer(handle(), socket.toString()));
    try {
      if (!Polling.until(timeout, left -> NativePools.tryServeOffer(offer))) {
        throw new SocketTimeoutException(
            "no process took the pool from " + socket + " in " + timeout);
      }
    } finally {
      NativePools.closeOffer(offer);
    }
  }

  /**
   * Receives the pool that another process offers with {@link #exportTo}. The result serves {@link
   * #importBuffer}, and cannot allocate.
   *
   * @throws SocketTimeoutException if none is offered by the deadline
   */
  public static CudaAsyncMemoryPool importFrom(Path socket, Duration timeout)
      throws IOException, InterruptedException {
    long[] pool = {0};
    Polling.Attempt<IOException> receive =
        left -> {
          pool[0] = NativePools.tryAcceptOffer(socket.toString());
          return pool[0] != 0;
        };
    if (!Polling.until(timeout, receive)) {
      throw new SocketTimeoutException("no process offered a pool at " + socket + " in " + timeout);
    }
    return new CudaAsyncMemoryPool(pool[0]);
  }

  /** Returns a new file descriptor for the pool, which the caller passes on and closes. */
  public int exportFileDescriptor() {
    return NativeHandle.use(this, NativePools.exportDescriptor(handle()));
  }

  /** Opens another process's pool from a file descriptor, which stays the caller's. */
  public static CudaAsyncMemoryPool importFileDescriptor(int descriptor) {
    return new CudaAsyncMemoryPool(NativePools.importDescriptor(descriptor));
  }

  /** Returns the pool's fabric handle; if the system refuses, the exception says what it needs. */
  public byte[] exportFabricHandle() {
    return NativeHandle.use(this, NativePools.exportFabric(handle()));
  }

  /** Opens another process's pool from its fabric handle. */
  public static CudaAsyncMemoryPool importFabricHandle(byte[] handle) {
    return new CudaAsyncMemoryPool(NativePools.importFabric(handle));
  }

  /**
   * Describes a buffer of this pool, or a slice of one, for {@link #importBuffer}, after waiting
   * for the work on its stream. Keep it open until every importer has closed its own.
   */
  public byte[] exportBuffer(DeviceMemoryBuffer buffer) {
    byte[] exported =
        NativePools.exportBuffer(handle(), buffer.handle(), buffer.offset(), buffer.length);
    return NativeHandle.use(this, NativeHandle.use(buffer, exported));
  }

  /**
   * Returns a buffer on the memory that another process exported from this pool. Closing it waits
   * for all work on the device, after which the exporter may close its own.
   *
   * @throws IllegalArgumentException if the bytes are damaged
   */
  public DeviceMemoryBuffer importBuffer(byte[] exported, Cuda.Stream stream) {
    return NativeHandle.use(
        this,
        new DeviceMemoryBuffer(NativePools.importBuffer(handle(), exported, stream.handle())));
  }

  /** Two open pools are equal if they have the same native handle. */
  @Override
  public boolean equals(@Nullable Object other) {
    return this == other
        || other instanceof CudaAsyncMemoryPool pool
            && raw == pool.raw
            && getHandle() != 0
            && pool.getHandle() != 0;
  }

  @Override
  public int hashCode() {
    return Long.hashCode(raw);
  }

  @Override
  String describe() {
    return "ASYNC_POOL(0x" + Long.toHexString(raw) + ")";
  }
}
