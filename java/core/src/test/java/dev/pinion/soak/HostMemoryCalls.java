package dev.pinion.soak;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.Chaos.Shelf;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel.MapMode;
import java.time.Duration;
import java.util.Random;
import java.util.function.BiConsumer;

/** Adds the calls of host buffers and pools to a {@link Chaos}, on buffers that transfers use. */
final class HostMemoryCalls {
  /** The size of the file that is mapped, and the most that is allocated. */
  static final int LARGEST = 300_000;

  private final Chaos chaos;
  private final Shelf<MemoryBuffer> buffers;

  private HostMemoryCalls(Chaos chaos, Shelf<MemoryBuffer> buffers) {
    this.chaos = chaos;
    this.buffers = buffers;
  }

  static void add(Chaos chaos, Shelf<MemoryBuffer> buffers, Shelf<PinnedPool> pools, File file) {
    chaos.add(20, r -> buffers.put(HostMemoryBuffer.allocateRaw(r.nextInt(LARGEST))));
    chaos.add(5, r -> buffers.put(map(file, r)));
    chaos.add(10, r -> awaitRoom(pools.any(r), buffers, r));
    chaos.add(5, r -> pools.any(r).getStatistics());
    chaos.add(5, r -> PinnedMemoryPool.getStatistics());
    new HostMemoryCalls(chaos, buffers).addAccesses();
  }

  private static HostMemoryBuffer map(File file, Random random) {
    MapMode mode = random.nextBoolean() ? MapMode.READ_ONLY : MapMode.READ_WRITE;
    int offset = random.nextInt(LARGEST);
    try {
      return HostMemoryBuffer.mapFile(file, mode, offset, random.nextInt(LARGEST - offset));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void awaitRoom(PinnedPool pool, Shelf<MemoryBuffer> buffers, Random random) {
    try {
      buffers.put(pool.tryAllocate(random.nextInt(LARGEST), Duration.ofMillis(1)));
    } catch (InterruptedException e) {
      throw new AssertionError(e);
    }
  }

  /** A length or an offset, which two of them together sometimes take past the end. */
  private static int part(MemoryBuffer buffer, Random random) {
    return random.nextInt((int) (buffer.getLength() * 0.55) + 2);
  }

  private void addAccesses() {
    access(20, (b, r) -> b.setLong(part(b, r), b.getLong(part(b, r))));
    access(10, (b, r) -> b.getBytes(new byte[LARGEST], 0, part(b, r), part(b, r)));
    access(10, (b, r) -> b.setInts(part(b, r), new int[1000], 0, r.nextInt(1000)));
    access(10, (b, r) -> b.setMemory(part(b, r), part(b, r), (byte) 1));
    access(10, (b, r) -> b.asByteBuffer(part(b, r), part(b, r)).hashCode());
    access(
        20,
        (b, r) ->
            b.copyFromMemoryBuffer(part(b, r), buffers.any(r), 0, part(b, r), Cuda.DEFAULT_STREAM));
    access(10, (b, r) -> b.copyFromHostBuffer(part(b, r), b, part(b, r), part(b, r)));
    access(5, (b, r) -> b.isPinned());
    access(5, (b, r) -> b.toString());
    access(
        20,
        (b, r) -> {
          b.incRefCount();
          buffers.put(b);
        });
  }

  private void access(int weight, BiConsumer<HostMemoryBuffer, Random> call) {
    chaos.add(weight, random -> call.accept((HostMemoryBuffer) buffers.any(random), random));
  }
}
