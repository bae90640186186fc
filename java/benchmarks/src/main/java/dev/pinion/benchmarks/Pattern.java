package dev.pinion.benchmarks;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;

/** Bytes that depend on their message and their place in it, so that a receiver can check them. */
final class Pattern {
  private Pattern() {}

  private static long word(long offset, int message) {
    return (offset + 1) * 0x9e3779b97f4a7c15L + message;
  }

  /** The buffer's length is a multiple of 8. */
  static void fill(MemoryBuffer buffer, int message) {
    if (buffer instanceof HostMemoryBuffer host) {
      for (long offset = 0; offset < host.getLength(); offset += Long.BYTES) {
        host.setLong(offset, word(offset, message));
      }
      return;
    }
    try (HostMemoryBuffer host = HostMemoryBuffer.allocateRaw(buffer.getLength())) {
      fill(host, message);
      buffer.copyFromMemoryBuffer(0, host, 0, host.getLength(), Cuda.DEFAULT_STREAM);
    }
  }

  /** Overwrites a buffer with what no message has. */
  static void wipe(MemoryBuffer buffer) {
    fill(buffer, -1);
  }

  static void check(MemoryBuffer buffer, int message) {
    if (buffer instanceof HostMemoryBuffer host) {
      for (long offset = 0; offset < host.getLength(); offset += Long.BYTES) {
        if (host.getLong(offset) != word(offset, message)) {
          throw new IllegalStateException("message " + message + " is wrong at byte " + offset);
        }
      }
      return;
    }
    try (HostMemoryBuffer host = HostMemoryBuffer.allocateRaw(buffer.getLength())) {
      host.copyFromMemoryBuffer(0, buffer, 0, host.getLength(), Cuda.DEFAULT_STREAM);
      check(host, message);
    }
  }
}
