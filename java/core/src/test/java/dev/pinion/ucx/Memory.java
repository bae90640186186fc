package dev.pinion.ucx;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.CudaMemoryBuffer;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import dev.pinion.testing.Bytes;

/** The kinds of memory between which UCX takes different paths. */
public enum Memory {
  HOST,
  /** From the driver, which another process can map. */
  PLAIN,
  /** From a CUDA pool, which it cannot. This starts {@link Rmm}. */
  POOL;

  /** Returns a buffer that the caller closes. */
  public synchronized MemoryBuffer allocate(long size) {
    if (this == POOL && !Rmm.isInitialized()) {
      Rmm.initialize(RmmAllocationMode.CUDA_ASYNC, null, 2 * Bytes.GIB);
    }
    return switch (this) {
      case HOST -> HostMemoryBuffer.allocateRaw(size);
      case PLAIN -> CudaMemoryBuffer.allocate(size);
      case POOL -> DeviceMemoryBuffer.allocate(size);
    };
  }

  /** Overwrites a buffer of any kind, and returns it. */
  public static MemoryBuffer fill(MemoryBuffer buffer, byte[] bytes) {
    if (buffer instanceof HostMemoryBuffer host) {
      host.setBytes(0, bytes, 0, bytes.length);
    } else {
      try (HostMemoryBuffer host = Bytes.host(bytes)) {
        buffer.copyFromMemoryBuffer(0, host, 0, bytes.length, Cuda.DEFAULT_STREAM);
      }
    }
    return buffer;
  }
}
