package dev.pinion.interop;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Random;

/** What the interoperation tests send, and what they expect back. */
final class Payloads {
  static final Duration WAIT = Duration.ofSeconds(30);

  private Payloads() {}

  static InetSocketAddress loopback(int port) {
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
  }

  static byte[] random(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return bytes;
  }

  static byte[] inverted(byte[] bytes) {
    byte[] result = new byte[bytes.length];
    for (int i = 0; i < bytes.length; i++) {
      result[i] = (byte) ~bytes[i];
    }
    return result;
  }

  static HostMemoryBuffer buffer(byte[] bytes) {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocate(bytes.length);
    buffer.setBytes(0, bytes, 0, bytes.length);
    return buffer;
  }

  static byte[] bytes(MemoryBuffer buffer) {
    byte[] bytes = new byte[(int) buffer.getLength()];
    ((HostMemoryBuffer) buffer).getBytes(bytes, 0, 0, bytes.length);
    return bytes;
  }
}
