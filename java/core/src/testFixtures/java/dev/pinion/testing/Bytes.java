package dev.pinion.testing;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.ucx.AmMessage;
import java.util.Arrays;
import java.util.Random;

/** Contents for buffers of any kind. The caller closes the buffers that it gets. */
public final class Bytes {
  public static final int MIB = 1 << 20;
  public static final long GIB = 1L << 30;

  private Bytes() {}

  public static byte[] random(int length) {
    return random(length, length);
  }

  public static byte[] random(int length, long seed) {
    byte[] bytes = new byte[length];
    new Random(seed).nextBytes(bytes);
    return bytes;
  }

  public static byte[] repeated(int value, int length) {
    byte[] bytes = new byte[length];
    Arrays.fill(bytes, (byte) value);
    return bytes;
  }

  /** Returns a pageable buffer with these bytes. */
  public static HostMemoryBuffer host(byte[] bytes) {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(bytes.length);
    buffer.setBytes(0, bytes, 0, bytes.length);
    return buffer;
  }

  public static DeviceMemoryBuffer device(byte[] bytes) {
    try (HostMemoryBuffer host = host(bytes)) {
      DeviceMemoryBuffer buffer = DeviceMemoryBuffer.allocate(bytes.length);
      buffer.copyFromHostBuffer(host);
      return buffer;
    }
  }

  public static byte[] of(MemoryBuffer buffer) {
    try (HostMemoryBuffer host = HostMemoryBuffer.allocateRaw(buffer.getLength())) {
      host.copyFromMemoryBuffer(0, buffer, 0, buffer.getLength(), Cuda.DEFAULT_STREAM);
      return host.toByteArray();
    }
  }

  /** Returns a message's payload, and closes it. */
  public static byte[] take(AmMessage message) {
    try (message) {
      return of(message.buffer());
    }
  }
}
