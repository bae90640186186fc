package dev.pinion.memory;

import static dev.pinion.testing.Bytes.GIB;
import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.failsWith;
import static dev.pinion.testing.Checks.inParallel;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.RequiresGpu;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class PinnedPoolTest {
  @AfterEach
  void reset() {
    PinnedMemoryPool.shutdown();
    PageableMemory.setLimit(Long.MAX_VALUE);
  }

  private static void assertWhole(PinnedPool pool) {
    assertEquals(0, pool.getStatistics().usedBytes());
    try (HostMemoryBuffer whole = pool.tryAllocate(pool.getTotalPoolSizeBytes())) {
      assertNotNull(whole);
      assertNull(pool.tryAllocate(1));
    }
  }

  @Test
  void aFreshPoolFillsToItsLastByte() {
    try (PinnedPool pool = PinnedPool.builder(1000).build()) {
      assertEquals(1024, pool.getTotalPoolSizeBytes());
      assertEquals(Cuda.isEnvCompatibleForTesting(), pool.isCudaPinned());
      try (HostMemoryBuffer first = pool.tryAllocate(1);
          HostMemoryBuffer rest = pool.tryAllocate(768);
          HostMemoryBuffer empty = pool.tryAllocate(0);
          HostMemoryBuffer fallback = pool.allocate(1)) {
        assertEquals(
            List.of(1L, 0L, 256L, 0L),
            List.of(
                first.getLength(),
                first.getAddress() % 256,
                rest.getAddress() - first.getAddress(),
                empty.getAddress()));
        assertTrue(first.isPinned() && !fallback.isPinned());
        assertEquals(new PinnedPool.Statistics(1024, 1024, 1024, 0), pool.getStatistics());
      }
      assertEquals(new PinnedPool.Statistics(1024, 0, 1024, 1024), pool.getStatistics());
      assertNull(pool.tryAllocate(Long.MAX_VALUE));
      assertThrows(IllegalArgumentException.class, () -> pool.tryAllocate(-1));
    }
  }

  @Test
  void manyHolesMergeAgain() {
    try (PinnedPool pool = PinnedPool.builder(128 * MIB).build()) {
      List<HostMemoryBuffer> blocks =
          IntStream.range(0, 131_072).mapToObj(i -> pool.tryAllocate(1024)).toList();
      IntStream.range(0, 65_536).forEach(i -> blocks.get(2 * i).close());
      assertNull(pool.tryAllocate(1025));
      pool.tryAllocate(1024).close();
      IntStream.range(0, 65_536).forEach(i -> blocks.get(2 * i + 1).close());
      assertWhole(pool);
    }
  }

  @Test
  void threadsNeverOverlapAndTheirCachesCostNoByte() throws Exception {
    try (PinnedPool pool = PinnedPool.builder(256 * MIB).build()) {
      Queue<HostMemoryBuffer> handedOver = new ConcurrentLinkedQueue<>();
      inParallel(
          16,
          thread -> {
            Random random = new Random(thread);
            for (int i = 0; i < 30_000; i++) {
              HostMemoryBuffer buffer =
                  pool.tryAllocate(16 + random.nextInt(256 << random.nextInt(9)));
              buffer.setLong(0, buffer.id);
              buffer.setLong(buffer.getLength() - 8, buffer.id);
              if (i % 2 == 0) {
                handedOver.add(buffer);
                buffer = i < 64 ? null : handedOver.poll();
              }
              if (buffer != null) {
                assertEquals(buffer.id, buffer.getLong(0));
                assertEquals(buffer.id, buffer.getLong(buffer.getLength() - 8));
                buffer.close();
              }
            }
          });
      for (int size = 16 * MIB; size >= 256; size /= 16) {
        for (HostMemoryBuffer more; (more = pool.tryAllocate(size)) != null; ) {
          handedOver.add(more);
        }
      }
      assertEquals(
          256 * MIB, handedOver.stream().mapToLong(b -> (b.getLength() + 255) & -256).sum());
      handedOver.forEach(HostMemoryBuffer::close);
      assertWhole(pool);
    }
  }

  @Test
  void aWaitEndsWithRoomADeadlineAnInterruptOrTheClose() throws Exception {
    PinnedPool pool = PinnedPool.builder(1024).build();
    Duration forever = Duration.ofSeconds(Long.MAX_VALUE);
    HostMemoryBuffer whole = pool.tryAllocate(1024);
    assertNull(pool.tryAllocate(1, Duration.ofMillis(20)));
    assertNull(pool.tryAllocate(1025, forever));
    Thread.currentThread().interrupt();
    assertThrows(InterruptedException.class, () -> pool.tryAllocate(1, forever));
    CompletableFuture.delayedExecutor(50, TimeUnit.MILLISECONDS).execute(whole::close);
    try (HostMemoryBuffer next = pool.tryAllocate(1024, forever)) {
      CompletableFuture.delayedExecutor(50, TimeUnit.MILLISECONDS).execute(pool::close);
      failsWith(IllegalStateException.class, "closed", () -> pool.tryAllocate(1, forever));
      failsWith(IllegalStateException.class, "closed", () -> pool.tryAllocate(1));
      next.setLong(1016, 3);
      assertEquals(3, next.getLong(1016));
    }
  }

  @Test
  void aCeilingHoldsAcrossPinnedAndFallbackMemory() {
    PinnedMemoryPool.initialize(128 * MIB);
    long limit = PageableMemory.getUsedBytes() + 128 * MIB;
    PageableMemory.setLimit(limit);
    List<HostMemoryBuffer> held = new ArrayList<>();
    failsWith(
        OutOfMemoryError.class,
        "limit of " + limit,
        () -> {
          while (held.size() < 1024) {
            held.add(HostMemoryBuffer.allocate(MIB));
          }
        });
    assertEquals(256, held.size());
    assertEquals(limit, PageableMemory.getPeakBytes());
    held.forEach(HostMemoryBuffer::close);
    HostMemoryBuffer.allocateRaw(128 * MIB).close();
  }

  @Test
  void anIndependentPoolThrowsWhenItCannotStart() {
    failsWith(IllegalArgumentException.class, "negative", PinnedPool.builder(-1)::build);
    failsWith(OutOfMemoryError.class, "available", PinnedPool.builder(1023 * GIB)::build);
    failsWith(
        IllegalArgumentException.class,
        "NUMA node 1000",
        PinnedPool.builder(MIB).numaNode(1000)::build);
  }

  @Test
  void theStaticPoolStartsOnceAndMayFollowItself() {
    assertNull(PinnedMemoryPool.tryAllocate(1));
    assertThrows(
        IllegalArgumentException.class, () -> PinnedMemoryPool.initialize(1024, -1, true, 0));
    PinnedMemoryPool.initialize(-1);
    assertFalse(PinnedMemoryPool.isInitialized());
    PinnedMemoryPool.initialize(4096, 0, false, 2);
    assertThrows(IllegalStateException.class, () -> PinnedMemoryPool.initialize(1024));
    try (HostMemoryBuffer old = PinnedMemoryPool.allocate(4096);
        HostMemoryBuffer fallback = PinnedMemoryPool.allocate(1)) {
      assertTrue(old.isPinned() && !fallback.isPinned());
      PinnedMemoryPool.get().close();
      assertEquals(0, PinnedMemoryPool.getTotalPoolSizeBytes());
      PinnedMemoryPool.initialize(512);
      old.setMemory(0, 4096, (byte) 1);
    }
    assertEquals(new PinnedPool.Statistics(512, 0, 0, 512), PinnedMemoryPool.getStatistics());
  }

  @Test
  void pinionDrawsOnASharedPoolAndOverflows() {
    PinnedMemoryPool.initialize(1024, -1, true);
    assertTrue(PinnedMemoryPool.isInitialized());
    assertFalse(Rmm.configureDefaultCudfPinnedPoolSize(MIB));
    long first = Rmm.allocFromFallbackPinnedPool(1024);
    assertNull(PinnedMemoryPool.tryAllocate(1));
    long overflow = Rmm.allocFromFallbackPinnedPool(200 * MIB);
    Rmm.freeFromFallbackPinnedPool(overflow, 200 * MIB);
    Rmm.freeFromFallbackPinnedPool(first, 1024);
    assertThrows(IllegalArgumentException.class, () -> Rmm.freeFromFallbackPinnedPool(first, 1024));
    assertEquals(0, PinnedMemoryPool.getStatistics().usedBytes());
  }

  @Test
  void theInstalledAllocatorServesPlainAllocations() {
    HostMemoryAllocator stock = DefaultHostMemoryAllocator.get();
    try (PinnedPool pool = PinnedPool.builder(1024).build()) {
      DefaultHostMemoryAllocator.set(pool);
      try (HostMemoryBuffer pinned = HostMemoryBuffer.allocate(8);
          HostMemoryBuffer pageable = HostMemoryBuffer.allocate(8, false)) {
        assertTrue(pinned.isPinned() && !pageable.isPinned());
      }
    } finally {
      DefaultHostMemoryAllocator.set(stock);
    }
  }

  @RequiresGpu
  @ParameterizedTest
  @ValueSource(ints = {1, 4})
  void theDriverHasTheMemoryUntilTheLastBufferCloses(int threads) throws InterruptedException {
    PinnedPool pool = PinnedPool.builder(3 * GIB).initializationThreads(threads).build();
    HostMemoryBuffer buffer = pool.tryAllocate(3 * GIB);
    long last = buffer.getAddress() + 3 * GIB - 1;
    pool.close();
    buffer.setByte(3 * GIB - 1, (byte) 1);
    assertTrue(Probe.isPinned(buffer.getAddress()) && Probe.isPinned(last));
    touchAfterClose(buffer);
    eventually(
        () -> {
          System.gc();
          return !Probe.isPinned(last);
        });
  }

  private static void touchAfterClose(HostMemoryBuffer buffer) throws InterruptedException {
    ByteBuffer view = buffer.asByteBuffer(3 * GIB - 8, 8);
    buffer.close();
    Thread.sleep(400);
    assertEquals(5, view.putLong(0, 5).getLong(0));
  }
}
