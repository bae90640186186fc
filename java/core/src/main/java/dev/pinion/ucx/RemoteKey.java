package dev.pinion.ucx;

import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Access to a peer's {@link MemoryHandle}, on any endpoint to that peer.
 *
 * <p>Its first use on an endpoint unpacks it there and, unless the memory can be mapped, waits for
 * a Pinion peer to confirm that the handle is open. The unpacked key is freed by {@link #close}, or
 * else when the endpoint ends. Any thread may use it; a put or get after {@link #close} is an
 * {@link IllegalStateException}.
 */
public final class RemoteKey implements AutoCloseable {
  private final byte[] bytes;
  private final long baseAddress;
  private final long size;
  private final Map<Endpoint, Unpacked> unpacked = new HashMap<>();
  private volatile @Nullable Unpacked last;
  private boolean closed;

  private record Unpacked(Endpoint endpoint, long id) {}

  private RemoteKey(byte[] bytes) {
    long[] range = NativeUcx.checkKey(bytes);
    this.bytes = bytes;
    baseAddress = range[0];
    size = range[1];
  }

  /**
   * Reads what {@link #toBytes} or UCXX's {@code serialize} gave.
   *
   * @throws InvalidParamException if the bytes are truncated or corrupt
   */
  public static RemoteKey fromBytes(byte[] bytes) {
    return new RemoteKey(bytes.clone());
  }

  /** Returns the key in UCXX's format. Whoever has it can read and write the memory. */
  public byte[] toBytes() {
    return bytes.clone();
  }

  /** Returns the address of the memory in its owner's process. */
  public long baseAddress() {
    return baseAddress;
  }

  /** Returns the bytes that the key gives access to. */
  public long size() {
    return size;
  }

  long idOn(Endpoint endpoint) {
    Unpacked known = last;
    return known != null && known.endpoint == endpoint ? known.id : unpack(endpoint);
  }

  private synchronized long unpack(Endpoint endpoint) {
    if (closed) {
      throw new IllegalStateException("the remote key is closed");
    }
    Unpacked known = unpacked.get(endpoint);
    if (known == null) {
      unpacked.keySet().removeIf(other -> !other.isAlive());
      known = new Unpacked(endpoint, endpoint.unpack(bytes));
      unpacked.put(endpoint, known);
    }
    last = known;
    return known.id;
  }

  /** Frees the unpacked keys once their transfers end. Closing again does nothing. */
  @Override
  public synchronized void close() {
    closed = true;
    last = null;
    for (Unpacked known : unpacked.values()) {
      known.endpoint.loop.ifOpen(worker -> NativeWorker.closeKey(worker, known.id));
    }
    unpacked.clear();
  }

  @Override
  public String toString() {
    return "RemoteKey[%d bytes at 0x%x]".formatted(size, baseAddress);
  }
}
