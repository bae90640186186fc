package dev.pinion.memory;

import org.jspecify.annotations.Nullable;

/**
 * GPU memory, owned, shared and closed as {@link MemoryBuffer} says.
 *
 * <p>Copies without a stream use the default one. Those named {@code Async} only queue the work,
 * and keep the memory of both buffers until it has run; the others wait for the stream. A failed
 * CUDA call is a {@link CudaException}.
 */
public abstract class BaseDeviceMemoryBuffer extends MemoryBuffer {
  BaseDeviceMemoryBuffer(long handle) {
    super(handle);
  }

  BaseDeviceMemoryBuffer(long address, long length) {
    super(address, length);
  }

  /** Makes a slice, which takes over one count that the caller has added to {@code parent}. */
  protected BaseDeviceMemoryBuffer(long address, long length, MemoryBuffer parent) {
    super(address, length, parent);
  }

  /** Wraps device memory that {@code cleaner} frees. */
  protected BaseDeviceMemoryBuffer(
      long address, long length, @Nullable MemoryBufferCleaner cleaner) {
    super(address, length, cleaner);
  }

  /** Copies a whole host buffer to offset 0. */
  public final void copyFromHostBuffer(HostMemoryBuffer src) {
    copyFromHostBuffer(src, Cuda.DEFAULT_STREAM);
  }

  /** Copies a whole host buffer to offset 0. */
  public final void copyFromHostBuffer(HostMemoryBuffer src, Cuda.Stream stream) {
    copy(0, src, 0, src.length, stream, true);
  }

  /** Copies a range of a host buffer to offset 0. */
  public final void copyFromHostBuffer(HostMemoryBuffer src, long srcOffset, long length) {
    copyFromHostBuffer(0, src, srcOffset, length);
  }

  /** Copies a range of a host buffer. */
  public final void copyFromHostBuffer(
      long destOffset, HostMemoryBuffer src, long srcOffset, long length) {
    copyFromHostBuffer(destOffset, src, srcOffset, length, Cuda.DEFAULT_STREAM);
  }

  /** Copies a range of a host buffer. */
  public final void copyFromHostBuffer(
      long destOffset, HostMemoryBuffer src, long srcOffset, long length, Cuda.Stream stream) {
    copy(destOffset, src, srcOffset, length, stream, true);
  }

  /** Queues a copy of a whole host buffer to offset 0. */
  public final void copyFromHostBufferAsync(HostMemoryBuffer src, Cuda.Stream stream) {
    copy(0, src, 0, src.length, stream, false);
  }

  /** Queues a copy of a range of a host buffer. */
  public final void copyFromHostBufferAsync(
      long destOffset, HostMemoryBuffer src, long srcOffset, long length, Cuda.Stream stream) {
    copy(destOffset, src, srcOffset, length, stream, false);
  }

  /** Queues a copy of a range of another device buffer. */
  public final void copyFromDeviceBufferAsync(
      long destOffset,
      BaseDeviceMemoryBuffer src,
      long srcOffset,
      long length,
      Cuda.Stream stream) {
    copy(destOffset, src, srcOffset, length, stream, false);
  }

  /** Returns an independent copy of a range, from the current resource, filled on return. */
  public final DeviceMemoryBuffer sliceWithCopy(long offset, long len) {
    checkRange(offset, len, "sliceWithCopy");
    DeviceMemoryBuffer copy = DeviceMemoryBuffer.allocate(len);
    return filled(copy, () -> copy.copy(0, this, offset, len, Cuda.DEFAULT_STREAM, true));
  }
}
