package dev.pinion.fabric;

import dev.pinion.internal.Buffers;
import dev.pinion.memory.HostMemoryBuffer;
import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Host memory that is registered with one {@link Fabric}: the source and the target of its work.
 *
 * <p>The caller closes it. Any thread may use it; posting it after that is an {@link
 * IllegalStateException}. The memory stays allocated until no transfer can touch it, whenever the
 * region and its buffer are closed.
 */
public final class MemoryRegion implements AutoCloseable {
  private final FabricLoop loop;
  private final long id;
  private final long size;
  private final HostMemoryBuffer buffer;
  private final boolean ownsBuffer;
  private final AtomicBoolean closed = new AtomicBoolean();

  MemoryRegion(FabricLoop loop, HostMemoryBuffer buffer, boolean ownsBuffer) {
    this.loop = loop;
    this.buffer = buffer;
    this.ownsBuffer = ownsBuffer;
    size = buffer.getLength();
    long handle = Buffers.handle(buffer);
    id = loop.call(node -> NativeFabric.register(node, handle, Buffers.offset(buffer), size));
    Reference.reachabilityFence(buffer);
  }

  /** Returns the memory. If the region allocated it, the region closes it. */
  public HostMemoryBuffer buffer() {
    return buffer;
  }

  /** Returns the length in bytes. */
  public long size() {
    return size;
  }

  /** Returns what lets other members write and read all of this region, until it is closed. */
  public RemoteMemoryRegion remote() {
    long[] window = loop.call(node -> NativeFabric.share(node, id));
    return new RemoteMemoryRegion(loop.id, window[0], window[1], window[2]);
  }

  long idIn(FabricLoop user) {
    if (user != loop) {
      throw new IllegalArgumentException("the region belongs to another fabric");
    }
    return id;
  }

  /**
   * Ends the registration; on {@code verbs}, once the work that was posted on the region has ended.
   * A peer's write or read that begins later fails and ends its connection. Closing again does
   * nothing.
   *
   * <p>If the region was shared, its memory is freed once every connected peer has answered. A
   * stopped peer delays that until it moves on or its endpoint ends. A warning is logged after 5
   * seconds.
   */
  @Override
  public void close() {
    if (!closed.getAndSet(true)) {
      loop.ifOpen(node -> NativeFabric.closeRegion(node, id));
      if (ownsBuffer) {
        buffer.close();
      }
    }
  }

  @Override
  public String toString() {
    return "MemoryRegion[" + size + " bytes of member " + loop.id + "]";
  }
}
