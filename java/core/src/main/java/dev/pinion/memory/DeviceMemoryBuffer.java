package dev.pinion.memory;

/**
 * GPU memory from a memory resource, owned, shared and closed as {@link MemoryBuffer} says.
 *
 * <p>It may be used in the order of the stream that it was allocated on. Whichever thread closes
 * it, it is freed after that stream's work, to the resource that it came from.
 */
public class DeviceMemoryBuffer extends BaseDeviceMemoryBuffer {
  DeviceMemoryBuffer(long handle) {
    super(handle);
  }

  private DeviceMemoryBuffer(long address, long length, DeviceMemoryBuffer parent) {
    super(address, length, parent);
  }

  /** Allocates on the default stream. */
  public static DeviceMemoryBuffer allocate(long bytes) {
    return allocate(bytes, Cuda.DEFAULT_STREAM);
  }

  /**
   * Allocates from the current resource of {@link Rmm}, or from the driver if there is none.
   *
   * @throws OutOfMemoryError with the bytes requested, used, reserved and allowed
   */
  public static DeviceMemoryBuffer allocate(long bytes, Cuda.Stream stream) {
    return Rmm.alloc(bytes, stream);
  }

  @Override
  public final synchronized DeviceMemoryBuffer slice(long offset, long len) {
    return new DeviceMemoryBuffer(retainForSlice(offset, len), len, this);
  }
}
