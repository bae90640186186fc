package dev.pinion.benchmarks;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import java.io.IOException;
import java.lang.ref.Reference;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.function.LongFunction;

/** Allocation through the public API, with default settings. */
final class Allocations {
  private static final int BATCH = 32;

  private Allocations() {}

  private static LongFunction<MemoryBuffer> allocator(Options options) {
    long pool = options.size("pool");
    if (!options.is("resource", "pinned")) {
      boolean async = options.is("resource", "async");
      Rmm.initialize(async ? RmmAllocationMode.CUDA_ASYNC : RmmAllocationMode.POOL, null, pool);
      return DeviceMemoryBuffer::allocate;
    }
    startPinnedPool(pool);
    return size -> Objects.requireNonNull(PinnedMemoryPool.tryAllocate(size), "the pool is full");
  }

  static void startPinnedPool(long size) {
    PinnedMemoryPool.initialize(size);
    if (!PinnedMemoryPool.isInitialized()) {
      throw new IllegalStateException("the pinned pool did not start");
    }
  }

  /** Each thread keeps some buffers, and again and again closes one and allocates another. */
  static void churn(Options options) throws InterruptedException {
    LongFunction<MemoryBuffer> allocator = allocator(options);
    MemoryBuffer[] walls = punchHoles(allocator, options.number("holes", 0));
    new Workload(options, 0).printChecksum();
    Meter.measure(
        Meter.start(
            options.number("threads", 1),
            thread -> {
              Workload workload = new Workload(options, thread);
              MemoryBuffer[] live = new MemoryBuffer[options.number("live", 1)];
              Arrays.setAll(live, i -> allocator.apply(Workload.size(workload.next())));
              return () -> {
                long request = workload.next();
                int slot = Workload.slot(request);
                live[slot].close();
                live[slot] = allocator.apply(Workload.size(request));
                return 1;
              };
            }));
    Reference.reachabilityFence(walls);
  }

  /** Leaves free ranges of 256 B to 8 KiB between live buffers, and returns the buffers. */
  private static MemoryBuffer[] punchHoles(LongFunction<MemoryBuffer> allocator, int holes) {
    MemoryBuffer[] buffers = new MemoryBuffer[2 * holes];
    Arrays.setAll(buffers, i -> allocator.apply(256L * (1 + i / 2 % 32)));
    for (int i = 0; i < buffers.length; i += 2) {
      buffers[i].close();
    }
    return buffers;
  }

  /**
   * One thread allocates into a ring, and another closes what it finds there. They pass batches, so
   * that the ring's own cost does not hide the allocator's.
   */
  static void handOff(Options options) throws InterruptedException {
    LongFunction<MemoryBuffer> allocator = allocator(options);
    int batches = options.number("live", BATCH) / BATCH;
    AtomicReferenceArray<MemoryBuffer[]> ring = new AtomicReferenceArray<>(batches);
    Workload workload = new Workload(options, 0);
    workload.printChecksum();
    Meter.Step produce =
        () -> {
          for (int slot = 0; slot < batches; slot++) {
            while (ring.get(slot) != null) {
              Thread.onSpinWait();
            }
            MemoryBuffer[] batch = new MemoryBuffer[BATCH];
            for (int i = 0; i < BATCH; i++) {
              batch[i] = allocator.apply(Workload.size(workload.next()));
            }
            ring.set(slot, batch);
          }
          return 0;
        };
    Meter.Step consume =
        () -> {
          for (int slot = 0; slot < batches; slot++) {
            while (ring.get(slot) == null) {
              Thread.onSpinWait();
            }
            for (MemoryBuffer buffer : ring.get(slot)) {
              buffer.close();
            }
            ring.set(slot, null);
          }
          return batches * BATCH;
        };
    Meter.measure(Meter.start(2, thread -> thread == 0 ? produce : consume));
  }

  /** From {@code initialize} to the first buffer, with the CUDA context already made. */
  static void pin(Options options) {
    Cuda.freeZero();
    double[] samples = new double[3];
    for (int i = 0; i < samples.length; i++) {
      long start = System.nanoTime();
      allocator(options).apply(1).close();
      samples[i] = (double) (System.nanoTime() - start);
      PinnedMemoryPool.shutdown();
    }
    Meter.finish(samples);
  }

  /** The heap is resident from the start, so that growth of the process is native memory alone. */
  static void bookkeeping(Options options) throws IOException {
    LongFunction<MemoryBuffer> allocator = allocator(options);
    MemoryBuffer[] live = new MemoryBuffer[options.number("live", 1)];
    allocator.apply(256).close();
    long before = heapAndResidentBytes();
    Arrays.setAll(live, i -> allocator.apply(256));
    Meter.finish((double) (heapAndResidentBytes() - before) / live.length);
    Reference.reachabilityFence(live);
  }

  private static long heapAndResidentBytes() throws IOException {
    System.gc();
    long heap = Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    String residentPages = Files.readString(Path.of("/proc/self/statm")).split(" ", -1)[1];
    return heap + 4096 * Long.parseLong(residentPages);
  }
}
