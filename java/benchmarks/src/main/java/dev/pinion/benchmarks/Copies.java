package dev.pinion.benchmarks;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.CudaMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import java.util.Objects;
import java.util.stream.LongStream;

/** Copies to and from the device. Several pieces are scattered, so that no two can be joined. */
final class Copies {
  private Copies() {}

  static void run(Options options) throws InterruptedException {
    long size = options.size("size");
    long count = options.size("count");
    long span = (2 * count - 1) * size;
    MemoryBuffer from = buffer(options.text("from"), span);
    MemoryBuffer to = buffer(options.text("to"), span);
    long[] sources =
        LongStream.range(0, count).map(i -> from.getAddress() + i * 2 * size).toArray();
    long[] targets =
        LongStream.range(0, count)
            .map(i -> to.getAddress() + i * 7919 % count * 2 * size)
            .toArray();
    long[] sizes = LongStream.range(0, count).map(i -> size).toArray();
    Meter.Step step =
        () -> {
          if (count == 1) {
            to.copyFromMemoryBuffer(0, from, 0, size, Cuda.DEFAULT_STREAM);
          } else {
            Cuda.multiBufferCopyAsync(targets, sources, sizes, Cuda.DEFAULT_STREAM);
            Cuda.DEFAULT_STREAM.sync();
          }
          return 1;
        };
    Meter.measure(Meter.start(1, thread -> step));
  }

  private static MemoryBuffer buffer(String kind, long size) {
    if (kind.equals("device")) {
      return CudaMemoryBuffer.allocate(size);
    }
    HostMemoryBuffer buffer;
    if (kind.equals("pinned")) {
      Allocations.startPinnedPool(size);
      buffer = Objects.requireNonNull(PinnedMemoryPool.tryAllocate(size));
    } else {
      buffer = HostMemoryBuffer.allocateRaw(size);
    }
    buffer.setMemory(0, size, (byte) 1);
    return buffer;
  }
}
