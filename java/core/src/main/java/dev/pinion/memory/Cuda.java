package dev.pinion.memory;

import java.lang.ref.Reference;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * The GPU: devices, streams, events and raw fills and copies.
 *
 * <p>Any thread may call it, and is bound to a device as needed: that of {@link Rmm}, else its own,
 * else the first that the process used. A failure, or having no GPU, is a {@link CudaException}.
 */
public class Cuda {
  /**
   * The calling thread's own stream, or with {@code -Dpinion.default-stream=legacy} the one that
   * all threads share. Virtual threads always get the latter. Closing it does nothing.
   */
  public static final Stream DEFAULT_STREAM = new Stream();

  private Cuda() {}

  /**
   * A queue of GPU work. Whoever creates it closes it, also while work is queued or its buffers are
   * open. Any thread may use it; after closing, use is an {@link IllegalStateException}.
   */
  public static final class Stream implements AutoCloseable {
    private static final long LEGACY = 1;
    private static final long PER_THREAD = 2;
    private static final boolean HAS_VIRTUAL_THREADS = Runtime.version().feature() >= 21;

    private final @Nullable NativeHandle handle;
    private final long raw;

    private Stream() {
      handle = null;
      raw = Settings.LEGACY_DEFAULT_STREAM ? LEGACY : PER_THREAD;
    }

    /** Creates a stream; a non-blocking one does not take turns with the legacy stream. */
    public Stream(boolean isNonBlocking) {
      long stream = NativeCuda.createStream(isNonBlocking);
      raw = NativeCuda.rawStream(stream);
      handle = NativeHandle.own(this, "CUDA stream", stream, NativeCuda::closeStream);
    }

    static long handleOf(@Nullable Stream stream) {
      return (stream != null ? stream : DEFAULT_STREAM).handle();
    }

    /** A virtual thread moves between carriers, so it cannot use a carrier's stream. */
    private static boolean onVirtualThread() {
      return HAS_VIRTUAL_THREADS
          && Thread.currentThread().getClass().getName().equals("java.lang.VirtualThread");
    }

    long handle() {
      return handle != null ? handle.value : onVirtualThread() ? LEGACY : 0;
    }

    /** Returns the {@code cudaStream_t}. */
    public long getStream() {
      if (handle != null && handle.isClean()) {
        throw new IllegalStateException("the stream is closed");
      }
      return handle == null && onVirtualThread() ? LEGACY : raw;
    }

    /** Makes later work on this stream wait for the event. */
    public void waitOn(Event event) {
      NativeCuda.waitForEvent(handle(), event.handle.value);
      Reference.reachabilityFence(this);
      Reference.reachabilityFence(event);
    }

    /** Waits for the queued work, ignoring interrupts. */
    public void sync() {
      NativeCuda.synchronizeStream(handle());
      Reference.reachabilityFence(this);
    }

    /** Waits for the queued work, and returns false at the deadline. */
    public boolean sync(Duration timeout) throws InterruptedException {
      return Polling.until(timeout, left -> NativeCuda.isStreamIdle(handle()));
    }

    /** Closes the stream; a second time is an {@link IllegalStateException}. */
    @Override
    public void close() {
      if (handle != null) {
        handle.closeOnce(this);
      }
    }

    @Override
    public String toString() {
      return "CUDA STREAM (ID: "
          + (handle != null ? handle.id : -1)
          + " "
          + Long.toHexString(raw)
          + ")";
    }
  }

  /**
   * A marker in a stream's work. Whoever creates it closes it. Any thread may use it; after
   * closing, use is an {@link IllegalStateException}.
   */
  public static final class Event implements AutoCloseable {
    private final NativeHandle handle;
    private final long raw;

    /** Creates an event without timing, whose waits spin. */
    public Event() {
      this(false, false);
    }

    /** Creates an event; with {@code blockingSync}, waits sleep instead of spinning. */
    public Event(boolean enableTiming, boolean blockingSync) {
      long event = NativeCuda.createEvent(enableTiming, blockingSync);
      raw = NativeCuda.rawEvent(event);
      handle = NativeHandle.own(this, "CUDA event", event, NativeCuda::closeEvent);
    }

    /** Marks the work now queued on the default stream. */
    public void record() {
      record(DEFAULT_STREAM);
    }

    /** Marks the work now queued on a stream. */
    public void record(Stream stream) {
      NativeCuda.recordEvent(handle.value, stream.handle());
      Reference.reachabilityFence(this);
      Reference.reachabilityFence(stream);
    }

    /** Returns whether the marked work has ended; true if none was marked. */
    public boolean hasCompleted() {
      return NativeHandle.use(this, NativeCuda.isEventDone(handle.value));
    }

    /** Waits for the marked work, ignoring interrupts. */
    public void sync() {
      NativeCuda.synchronizeEvent(handle.value);
      Reference.reachabilityFence(this);
    }

    /** Waits for the marked work, and returns false at the deadline. */
    public boolean sync(Duration timeout) throws InterruptedException {
      return Polling.until(timeout, left -> hasCompleted());
    }

    /** Closes the event; a second time is an {@link IllegalStateException}. */
    @Override
    public void close() {
      handle.closeOnce(this);
    }

    @Override
    public String toString() {
      return "CUDA EVENT (ID: " + handle.id + " " + Long.toHexString(raw) + ")";
    }
  }

  /** Returns whether the native library loads and a GPU answers. It never throws. */
  public static boolean isEnvCompatibleForTesting() {
    try {
      return NativeCuda.isAvailable();
    } catch (LinkageError e) {
      return false;
    }
  }

  /** Returns whether {@link #DEFAULT_STREAM} is each thread's own. */
  public static boolean isPtdsEnabled() {
    return !Settings.LEGACY_DEFAULT_STREAM;
  }

  /** Returns the number of GPUs that the process can see. */
  public static int getDeviceCount() {
    return NativeCuda.deviceCount();
  }

  /** Returns a GPU's product name, without creating a context on it. */
  public static String getDeviceName(int device) {
    return NativeCuda.deviceName(device);
  }

  /** Returns the calling thread's device. */
  public static int getDevice() {
    return NativeCuda.bind();
  }

  /**
   * Binds the calling thread to a device.
   *
   * @throws CudfException if {@link Rmm} is using another
   */
  public static void setDevice(int device) {
    NativeCuda.selectDevice(device);
  }

  /** Binds the calling thread to the device of {@link Rmm}, for the sake of other native code. */
  public static void autoSetDevice() {
    NativeCuda.bind();
  }

  /** Creates the context of the calling thread's device now, rather than at its first use. */
  public static void freeZero() {
    NativeCuda.bind();
  }

  /** Waits for all work on the device, ignoring interrupts. */
  public static void deviceSynchronize() {
    NativeCuda.synchronizeDevice();
  }

  /** Returns the device's free and total memory. */
  public static CudaMemInfo memGetInfo() {
    long[] bytes = NativeCuda.memoryInfo();
    return new CudaMemInfo(bytes[0], bytes[1]);
  }

  /** Returns the newest CUDA version that the driver supports: 1000 x major + 10 x minor. */
  public static int getDriverVersion() {
    return NativeCuda.driverVersion();
  }

  /** Returns the CUDA version that Pinion is built against; it uses no runtime library. */
  public static int getRuntimeVersion() {
    return NativeCuda.apiVersion();
  }

  /** Returns the major number of the device's compute capability. */
  public static int getComputeCapabilityMajor() {
    return (int) NativeCuda.deviceFacts()[0];
  }

  /** Returns the minor number of the device's compute capability. */
  public static int getComputeCapabilityMinor() {
    return (int) NativeCuda.deviceFacts()[1];
  }

  /** Returns who may use the device. */
  public static CudaComputeMode getComputeMode() {
    return CudaComputeMode.values()[(int) NativeCuda.deviceFacts()[2]];
  }

  /** Returns the device's 16-byte UUID. */
  public static byte[] getGpuUuid() {
    return NativeCuda.deviceUuid();
  }

  /** Fills memory on the default stream, and waits. See {@link #asyncMemset}. */
  public static void memset(long dst, byte value, long count) {
    fill(dst, value, count, true);
  }

  /**
   * Queues a fill on the default stream. A buffer that has the memory may be closed at once.
   *
   * @throws NullPointerException for the address 0
   * @throws IllegalArgumentException unless the range is inside one CUDA allocation
   */
  public static void asyncMemset(long dst, byte value, long count) {
    fill(dst, value, count, false);
  }

  private static void fill(long address, byte value, long count, boolean wait) {
    if (address == 0) {
      throw new NullPointerException("the address to fill is 0");
    }
    NativeCuda.fill(address, value, count, DEFAULT_STREAM.handle(), wait);
  }

  /**
   * Queues many copies, with the result that they would have one after another. Buffers that have
   * the memory may be closed at once.
   *
   * @throws IllegalArgumentException with nothing queued, if the arrays differ in length or a range
   *     is not inside a CUDA allocation or a pageable buffer
   */
  public static void multiBufferCopyAsync(
      long[] destAddrs, long[] srcAddrs, long[] copySizes, Stream stream) {
    NativeCuda.copyMany(destAddrs, srcAddrs, copySizes, stream.handle());
    Reference.reachabilityFence(stream);
  }

  /** Has an attached profiler start collecting. */
  public static void profilerStart() {
    NativeCuda.profile(true);
  }

  /** Has an attached profiler stop collecting. */
  public static void profilerStop() {
    NativeCuda.profile(false);
  }
}
