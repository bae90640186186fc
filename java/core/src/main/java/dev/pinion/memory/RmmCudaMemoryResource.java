package dev.pinion.memory;

/**
 * One driver allocation for each request. Ownership, threads and failures are as for {@link
 * RmmDeviceMemoryResource}.
 */
public class RmmCudaMemoryResource extends NativeResource {
  /** Creates one on the calling thread's device. */
  public RmmCudaMemoryResource() {
    super(NativeResources.newDirect(false));
  }

  @Override
  String describe() {
    return "CUDA()";
  }
}
