package dev.pinion.memory;

/**
 * A source of device memory.
 *
 * <p>Whoever creates or wraps it closes it. Buffers that are still out stay valid, and the memory
 * goes with the last of them. Any thread may use it. Use after closing is an {@link
 * IllegalStateException}, and exhaustion an {@link OutOfMemoryError}.
 */
public interface RmmDeviceMemoryResource extends AutoCloseable {
  /** Returns the number that {@code pinion.h} takes, or 0 once closed. */
  long getHandle();

  /** Allocates from this resource, current or not, in the order of a stream. */
  default DeviceMemoryBuffer allocate(long bytes, Cuda.Stream stream) {
    long buffer =
        NativeBuffers.allocateDevice(NativeResource.handleOf(this), bytes, stream.handle());
    return NativeHandle.use(this, NativeHandle.use(stream, new DeviceMemoryBuffer(buffer)));
  }

  /** Closes the resource. Closing again does nothing. */
  @Override
  void close();
}
