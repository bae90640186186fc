package dev.pinion.ucx;

import dev.pinion.internal.Buffers;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import java.lang.ref.Reference;

/**
 * Memory that peers can put to and get from, once they have its {@link #remoteKey}.
 *
 * <p>The caller closes it; the garbage collector never does, since a peer may still have the key.
 * Any thread may use it; use after {@link #close} is an {@link IllegalStateException}.
 */
public final class MemoryHandle implements AutoCloseable {
  private final long handle;
  private final long address;
  private final long size;
  private final MemoryType type;
  private final MemoryBuffer buffer;
  private final boolean ownsBuffer;
  private boolean closed;

  private MemoryHandle(long handle, MemoryBuffer buffer, boolean ownsBuffer) {
    this.handle = handle;
    this.buffer = buffer;
    this.ownsBuffer = ownsBuffer;
    address = NativeUcx.memoryAddress(handle);
    size = buffer.getLength();
    type = buffer instanceof HostMemoryBuffer ? MemoryType.HOST : MemoryType.DEVICE;
  }

  static MemoryHandle register(long context, MemoryBuffer buffer) {
    try {
      long handle =
          NativeUcx.register(
              context, Buffers.handle(buffer), Buffers.offset(buffer), buffer.getLength());
      return new MemoryHandle(handle, buffer, false);
    } finally {
      Reference.reachabilityFence(buffer);
    }
  }

  static MemoryHandle allocate(long context, long size) {
    long handle = NativeUcx.allocate(context, size);
    return new MemoryHandle(handle, Buffers.adopt(NativeUcx.memoryBuffer(handle)), true);
  }

  /**
   * Returns the buffer that was registered, or a {@link HostMemoryBuffer} over the memory that UCX
   * allocated. The latter belongs to this handle, which closes it.
   */
  public MemoryBuffer buffer() {
    return buffer;
  }

  /** Returns the address of the first byte. */
  public long baseAddress() {
    return address;
  }

  /** Returns the bytes that a key gives access to. */
  public long size() {
    return size;
  }

  /** Returns where the memory lies. */
  public MemoryType memoryType() {
    return type;
  }

  /** Returns a new key to this memory, to send to a peer with {@link RemoteKey#toBytes}. */
  public RemoteKey remoteKey() {
    return RemoteKey.fromBytes(NativeUcx.key(handle));
  }

  /**
   * Revokes the key, without waiting. Pinion's peers hear of it, and their later puts and gets fail
   * with {@link InvalidAddressException}; the memory is held until their earlier ones have landed.
   * Any other peer, such as UCXX, must be done with the key first, or it loses its connection.
   * Closing again does nothing.
   */
  @Override
  public void close() {
    synchronized (this) {
      if (closed) {
        return;
      }
      closed = true;
    }
    long lent = NativeUcx.closeMemory(handle);
    if (lent != 0) {
      for (WorkerLoop loop : WorkerLoop.all()) {
        loop.ifOpen(worker -> NativeWorker.recall(worker, lent));
      }
    }
    if (ownsBuffer) {
      buffer.close();
    }
  }

  @Override
  public String toString() {
    return "MemoryHandle[%d bytes of %s memory at 0x%x]".formatted(size, type, address);
  }
}
