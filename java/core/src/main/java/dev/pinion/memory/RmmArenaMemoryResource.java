package dev.pinion.memory;

/**
 * A coalescing pool in one block of another resource. Ownership, threads and failures are as for
 * {@link RmmWrappingDeviceMemoryResource}.
 *
 * @param <C> the wrapped resource's type
 */
public class RmmArenaMemoryResource<C extends RmmDeviceMemoryResource>
    extends RmmWrappingDeviceMemoryResource<C> {
  private final long size;
  private final boolean dumpLogOnFailure;

  /**
   * Reserves {@code size}, rounded up to 256, at once. With the flag, a request that finds no room
   * writes the arena's figures to {@code rmm_arena_memory_dump.log} in the working directory.
   */
  public RmmArenaMemoryResource(C wrapped, long size, boolean dumpLogOnFailure) {
    super(wrapped, NativeResources.newCarved(handleOf(wrapped), size, size, dumpLogOnFailure));
    this.size = size;
    this.dumpLogOnFailure = dumpLogOnFailure;
  }

  /** Returns the size that it was created with. */
  public long getSize() {
    return size;
  }

  @Override
  String describe() {
    return "ARENA(" + wrapped + ", " + size + ", " + dumpLogOnFailure + ")";
  }
}
