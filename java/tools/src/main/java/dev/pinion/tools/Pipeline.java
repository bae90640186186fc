package dev.pinion.tools;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import dev.pinion.ucx.Tag;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Duration;

/**
 * What the demo's two JVMs share. The file travels as tag messages of at most {@link #CHUNK} bytes,
 * and an empty one ends it. The receiver answers with the CRC-32C of what it got, which the sender
 * checks, and its SHA-256.
 */
final class Pipeline {
  static final int CHUNK = 4 << 20;
  static final int IN_FLIGHT = 8;
  static final int ANSWER_BYTES = Long.BYTES + 32;
  static final long POOL = 64 << 20;
  static final Tag DATA = Tag.of(1);
  static final Tag ANSWER = Tag.of(2);
  static final Duration PATIENCE = Duration.ofSeconds(60);

  private final boolean gpu = Cuda.isEnvCompatibleForTesting();

  /** Starts this process's pools. */
  Pipeline() {
    PinnedMemoryPool.initialize(POOL);
    if (gpu) {
      Rmm.initialize(RmmAllocationMode.CUDA_ASYNC, null, POOL);
    }
    if (!PinnedMemoryPool.isInitialized()) {
      throw new IllegalStateException("the pinned pool did not start");
    }
  }

  String describe() {
    return gpu
        ? "pinned pool of " + Text.bytes(POOL) + " (registered with CUDA), then device buffers"
        : "pinned pool of " + Text.bytes(POOL) + " (pre-faulted host memory, as there is no GPU)";
  }

  /** Allocates what UCX receives a chunk into. */
  MemoryBuffer allocateChunk() {
    return gpu ? DeviceMemoryBuffer.allocate(CHUNK) : PinnedMemoryPool.allocate(CHUNK);
  }

  /** Returns a buffer for UCX to send the start of {@code host} from. The caller closes both. */
  MemoryBuffer toWire(HostMemoryBuffer host, long length) {
    if (!gpu) {
      return host.slice(0, length);
    }
    // The copy keeps its source, and the send follows the copy, so nothing waits here.
    DeviceMemoryBuffer device = DeviceMemoryBuffer.allocate(length);
    device.copyFromHostBufferAsync(0, host, 0, length, Cuda.DEFAULT_STREAM);
    return device;
  }

  /** Returns the start of a received chunk in host memory. The caller closes both. */
  static HostMemoryBuffer fromWire(MemoryBuffer chunk, long length) {
    if (chunk instanceof HostMemoryBuffer host) {
      return host.slice(0, length);
    }
    HostMemoryBuffer host = PinnedMemoryPool.allocate(length);
    host.copyFromMemoryBuffer(0, chunk, 0, length, Cuda.DEFAULT_STREAM);
    return host;
  }

  static MessageDigest sha256() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("every Java run time has SHA-256", e);
    }
  }
}
