package dev.pinion.memory;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Peers;
import org.junit.jupiter.api.function.Executable;

/** The functions of {@code tests/peers/libprobe.cpp}. */
final class Probe {
  static {
    System.load(Peers.path("libprobe.so"));
  }

  private Probe() {}

  /** Runs {@code body} while nothing queued on the stream can run, and fails if it waited. */
  static void whileStalled(Cuda.Stream stream, Executable body) throws Throwable {
    Cuda.autoSetDevice();
    assertEquals(0, stall(stream.getStream()));
    boolean stillStalled;
    try {
      body.execute();
    } finally {
      stillStalled = release();
    }
    assertTrue(stillStalled, "something waited for the stalled stream");
  }

  static native int stall(long stream);

  static native boolean release();

  static native int copy(long to, long from, long bytes, long stream);

  static native boolean isPinned(long address);

  static native long malloc(long bytes);

  static native long createPool();

  static native int useThroughRmm(long handle, long bytes, long tooMany);

  static native int allocateAndFree(long handle, long bytes, boolean pinned);
}
