package dev.pinion.memory;

/**
 * One allocation of managed memory for each request. Ownership, threads and failures are as for
 * {@link RmmDeviceMemoryResource}.
 */
public class RmmManagedMemoryResource extends NativeResource {
  /** Creates one on the calling thread's device. */
  public RmmManagedMemoryResource() {
    super(NativeResources.newDirect(true));
  }

  @Override
  String describe() {
    return "CUDA_MANAGED()";
  }
}
