package dev.pinion.memory;

import java.util.Objects;

/**
 * Tries {@link PinnedMemoryPool}, then pageable memory; and holds the process's allocator. It owns
 * nothing, any thread may use it, and exhaustion is an {@link OutOfMemoryError}.
 */
public class DefaultHostMemoryAllocator implements HostMemoryAllocator {
  private static volatile HostMemoryAllocator installed = new DefaultHostMemoryAllocator();

  /** Creates one. */
  public DefaultHostMemoryAllocator() {}

  /** Returns the allocator behind {@link HostMemoryBuffer#allocate}. */
  public static HostMemoryAllocator get() {
    return installed;
  }

  /** Replaces the allocator behind {@link HostMemoryBuffer#allocate}. */
  public static void set(HostMemoryAllocator hostMemoryAllocator) {
    installed = Objects.requireNonNull(hostMemoryAllocator, "hostMemoryAllocator");
  }

  @Override
  public HostMemoryBuffer allocate(long bytes, boolean preferPinned) {
    HostMemoryBuffer pinned = preferPinned ? PinnedMemoryPool.tryAllocate(bytes) : null;
    return pinned != null ? pinned : HostMemoryBuffer.allocateRaw(bytes);
  }

  @Override
  public HostMemoryBuffer allocate(long bytes) {
    return allocate(bytes, Settings.PREFER_PINNED);
  }
}
