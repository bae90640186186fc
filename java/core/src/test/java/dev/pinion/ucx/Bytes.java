package dev.pinion.ucx;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import java.util.Random;

/** Contents for buffers of any kind. */
final class Bytes {
  private Bytes() {}

  static byte[] random(int length) {
    return random(length, length);
  }

  static byte[] random(int length, long seed) {
    byte[] bytes = new byte[length];
    new Random(seed).nextBytes(bytes);
    return bytes;
  }

  static HostMemoryBuffer host(byte[] bytes) {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(bytes.length);
    buffer.setBytes(0, bytes, 0, bytes.length);
    return buffer;
  }

  static DeviceMemoryBuffer device(byte[] bytes) {
    try (HostMemoryBuffer host = host(bytes)) {
      DeviceMemoryBuffer buffer = DeviceMemoryBuffer.allocate(bytes.length);
      buffer.copyFromHostBuffer(host);
      return buffer;
    }
  }

  static byte[] of(MemoryBuffer buffer) {
    byte[] bytes = new byte[(int) buffer.getLength()];
    if (buffer instanceof HostMemoryBuffer host) {
      host.getBytes(bytes, 0, 0, bytes.length);
      return bytes;
    }
    try (HostMemoryBuffer host = HostMemoryBuffer.allocateRaw(bytes.length)) {
      host.copyFromMemoryBuffer(0, buffer, 0, bytes.length, Cuda.DEFAULT_STREAM);
      return of(host);
    }
  }

  /** Returns a message's payload, and closes it. */
  static byte[] take(AmMessage message) {
    try (message) {
      return of(message.buffer());
    }
  }
}
