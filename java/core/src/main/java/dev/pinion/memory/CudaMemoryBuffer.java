package dev.pinion.memory;

import org.jspecify.annotations.Nullable;

/**
 * GPU memory straight from the driver, outside the totals, limits and handler of {@link Rmm}. It is
 * owned, shared and closed as {@link MemoryBuffer} says.
 */
public class CudaMemoryBuffer extends BaseDeviceMemoryBuffer {
  CudaMemoryBuffer(long handle) {
    super(handle);
  }

  /**
   * Takes over memory from {@code cudaMalloc}.
   *
   * @throws IllegalArgumentException unless it is the start of an allocation that no buffer owns
   */
  public CudaMemoryBuffer(long address, long lengthInBytes, Cuda.@Nullable Stream stream) {
    this(NativeBuffers.takeOver(address, lengthInBytes, Cuda.Stream.handleOf(stream)));
  }

  private CudaMemoryBuffer(CudaMemoryBuffer parent, long address, long length) {
    super(address, length, parent);
  }

  /** Allocates for use on the default stream. */
  public static CudaMemoryBuffer allocate(long bytes) {
    return allocate(bytes, Cuda.DEFAULT_STREAM);
  }

  /** Allocates for use on a stream; exhaustion is an {@link OutOfMemoryError}. */
  public static CudaMemoryBuffer allocate(long bytes, Cuda.Stream stream) {
    return Rmm.allocCuda(bytes, stream);
  }

  @Override
  public final synchronized CudaMemoryBuffer slice(long offset, long len) {
    return new CudaMemoryBuffer(this, retainForSlice(offset, len), len);
  }
}
