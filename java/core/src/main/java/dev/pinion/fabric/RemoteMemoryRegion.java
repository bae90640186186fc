package dev.pinion.fabric;

import java.io.Serializable;
import java.nio.ByteBuffer;

/**
 * A member's {@link MemoryRegion}, as others write and read it. Immutable, and needs no closing.
 * Values that no region can have are an {@link IllegalArgumentException}.
 *
 * @param member the id of the member that owns the memory
 * @param base what the provider calls the first byte: its address, or 0 if it counts offsets
 * @param size the length in bytes
 * @param key the provider's key
 */
public record RemoteMemoryRegion(int member, long base, long size, long key)
    implements Serializable {
  /** The length of {@link #toBytes}. */
  public static final int BYTES = Integer.BYTES + 3 * Long.BYTES;

  /** Checks the values. */
  public RemoteMemoryRegion {
    if (size <= 0 || Long.compareUnsigned(base + size, base) < 0) {
      throw new IllegalArgumentException(
          "no region has " + size + " bytes at 0x" + Long.toHexString(base));
    }
  }

  /** Reads what {@link #toBytes} returned. */
  public static RemoteMemoryRegion fromBytes(byte[] bytes) {
    if (bytes.length != BYTES) {
      throw new IllegalArgumentException(
          "a remote region takes " + BYTES + " bytes, not " + bytes.length);
    }
    ByteBuffer in = ByteBuffer.wrap(bytes);
    return new RemoteMemoryRegion(in.getInt(), in.getLong(), in.getLong(), in.getLong());
  }

  /** Returns the four values in order, big-endian. */
  public byte[] toBytes() {
    return ByteBuffer.allocate(BYTES)
        .putInt(member)
        .putLong(base)
        .putLong(size)
        .putLong(key)
        .array();
  }

  /** Leaves out the key, which gives access to the memory. */
  @Override
  public String toString() {
    return size + " bytes of member " + member;
  }
}
