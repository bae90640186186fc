package dev.pinion.memory;

/**
 * A source of host buffers, which the caller closes. Any thread may call it, and exhaustion is an
 * {@link OutOfMemoryError}.
 */
public interface HostMemoryAllocator {
  /** Allocates, from pinned memory if that is preferred and there is some. */
  HostMemoryBuffer allocate(long bytes, boolean preferPinned);

  /** Allocates with the allocator's own preference. */
  HostMemoryBuffer allocate(long bytes);
}
