package dev.pinion.memory;

import static dev.pinion.testing.Bytes.GIB;
import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.failsWith;
import static dev.pinion.testing.Checks.inParallel;
import static dev.pinion.testing.Checks.onNewThread;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Bytes;
import dev.pinion.testing.RequiresGpu;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@RequiresGpu
class RmmTest {
  private static final int ASYNC = RmmAllocationMode.CUDA_ASYNC;

  @AfterEach
  void shutDown() {
    Rmm.shutdown();
  }

  /** Writes down what it hears, and spills one buffer for each failure. */
  private static class Handler implements RmmEventHandler {
    final List<String> heard = new CopyOnWriteArrayList<>();
    final Queue<DeviceMemoryBuffer> spillable = new ConcurrentLinkedQueue<>();

    @Override
    public boolean onAllocFailure(long size, int retryCount) {
      heard.add("failure " + size + " " + retryCount);
      try (DeviceMemoryBuffer spilled = spillable.poll()) {
        return spilled != null;
      }
    }

    @Override
    public long[] getAllocThresholds() {
      return null;
    }

    @Override
    public long[] getDeallocThresholds() {
      return getAllocThresholds();
    }

    @Override
    public void onAllocThreshold(long total) {
      heard.add("up " + total);
    }

    @Override
    public void onDeallocThreshold(long total) {
      heard.add("down " + total);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 2, 3, 4, 6, 8, 16})
  void everyModeAllocatesAndCounts(int mode) throws Exception {
    Rmm.initialize(mode, null, 64 * MIB);
    assertThrows(IllegalStateException.class, () -> Rmm.initialize(mode, null, MIB));
    assertThrows(CudfException.class, () -> Cuda.setDevice(Cuda.getDevice() + 1));
    assertEquals(mode == 0 || mode == 2 ? -1 : 64 * MIB, Rmm.getPoolSize());
    try (DeviceMemoryBuffer empty = Rmm.alloc(0);
        DeviceMemoryBuffer odd = Rmm.alloc(1001);
        CudaMemoryBuffer outside = Rmm.allocCuda(8, null)) {
      assertEquals(
          List.of(0L, 0L, 8L, 1001L),
          List.of(
              empty.getAddress(),
              odd.getAddress() % 256,
              outside.getLength(),
              Rmm.getTotalBytesAllocated()));
    }
    inParallel(
        8,
        thread -> {
          Random random = new Random(thread);
          for (int i = 0; i < 100; i++) {
            int size = 1 + random.nextInt(1 << random.nextInt(18));
            try (DeviceMemoryBuffer buffer = DeviceMemoryBuffer.allocate(size)) {
              Cuda.asyncMemset(buffer.getAddress(), (byte) thread, size);
              assertArrayEquals(Bytes.repeated(thread, size), Bytes.of(buffer));
            }
          }
        });
    assertEquals(0, Rmm.getTotalBytesAllocated());
    try (DeviceMemoryBuffer whole = Rmm.alloc(64 * MIB)) {
      assertEquals(whole.getLength(), Rmm.getMaximumTotalBytesAllocated());
      if (Rmm.isPoolingEnabled()) {
        failsWith(
            OutOfMemoryError.class, "requested 1, used 67108864, reserved ", () -> Rmm.alloc(1));
      }
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 5000})
  void cachesCostAPoolNoByte(int churn) {
    Rmm.initialize(RmmAllocationMode.POOL, null, GIB);
    for (int i = 0; i < churn; i++) {
      Rmm.alloc(16 * MIB).close();
    }
    try (DeviceMemoryBuffer first = Rmm.alloc(9 * MIB);
        DeviceMemoryBuffer rest = Rmm.alloc(GIB - 9 * MIB)) {
      assertEquals(first.getAddress() + 9 * MIB, rest.getAddress());
    }
    Rmm.alloc(GIB).close();
  }

  @Test
  void theScopedPeakStartsAtItsReset() {
    Rmm.initialize(ASYNC, null, MIB);
    DeviceMemoryBuffer old = Rmm.alloc(2048);
    Rmm.alloc(9000).close();
    Rmm.resetScopedMaximumBytesAllocated();
    old.close();
    Rmm.alloc(2304).close();
    assertEquals(
        List.of(256L, 11_048L),
        List.of(Rmm.getScopedMaximumBytesAllocated(), Rmm.getMaximumTotalBytesAllocated()));
    Rmm.resetScopedMaximumBytesAllocated(70);
    assertEquals(70, Rmm.getScopedMaximumBytesAllocated());
  }

  @ParameterizedTest
  @ValueSource(ints = {RmmAllocationMode.POOL, ASYNC})
  void aHandlerSpillsUntilItGivesUp(int mode) {
    Handler handler = new Handler();
    assertThrows(RmmException.class, () -> Rmm.setEventHandler(handler));
    Rmm.initialize(mode, null, 2048);
    Rmm.setEventHandler(handler);
    assertThrows(RmmException.class, () -> Rmm.setEventHandler(handler));
    handler.spillable.addAll(List.of(Rmm.alloc(1024), Rmm.alloc(1024)));
    try (DeviceMemoryBuffer whole = Rmm.alloc(2048)) {
      assertThrows(OutOfMemoryError.class, () -> Rmm.alloc(1));
      Rmm.clearEventHandler();
      assertThrows(OutOfMemoryError.class, () -> Rmm.alloc(whole.getLength()));
    }
    assertEquals(List.of("failure 2048 0", "failure 2048 1", "failure 1 0"), handler.heard);
  }

  @ParameterizedTest
  @ValueSource(ints = {RmmAllocationMode.POOL, RmmAllocationMode.ARENA, ASYNC})
  void aThreadThatAHandlerWakesGetsTheMemory(int mode) throws Exception {
    List<Boolean> retries = new CopyOnWriteArrayList<>();
    Handler handler =
        new Handler() {
          @Override
          public long[] getDeallocThresholds() {
            return new long[] {MIB};
          }

          @Override
          public void onDeallocated(long size) {
            if (size == MIB) {
              retries.add(anotherThreadGets(MIB - 1));
            }
          }

          @Override
          public void onDeallocThreshold(long total) {
            onDeallocated(MIB);
          }
        };
    Rmm.initialize(mode, null, MIB);
    Rmm.setEventHandler(handler, true);
    Rmm.alloc(MIB).close();
    onNewThread(() -> Rmm.alloc(MIB)).close();
    assertEquals(0, Probe.allocateAndFree(Rmm.getCurrentDeviceResource().getHandle(), MIB, false));
    assertEquals(Collections.nCopies(6, true), retries);
  }

  private static boolean anotherThreadGets(long size) {
    return CompletableFuture.runAsync(() -> Rmm.alloc(size).close())
        .handle((done, failure) -> failure == null)
        .join();
  }

  @Test
  void thresholdsFireOnceAndExceptionsLoseNothing() {
    RuntimeException thrown = new RuntimeException();
    Handler handler =
        new Handler() {
          @Override
          public long[] getAllocThresholds() {
            return new long[] {300, 100, 200};
          }

          @Override
          public void onAllocated(long size) {
            if (size == 13) {
              throw thrown;
            }
          }

          @Override
          public void onDeallocated(long size) {
            heard.add("freed " + size);
            if (size == 14) {
              throw thrown;
            }
          }
        };
    Rmm.initialize(ASYNC, null, 1024);
    DeviceMemoryBuffer older = Rmm.alloc(50);
    Rmm.setEventHandler(handler, true);
    assertTrue(
        Rmm.getCurrentDeviceResource()
            .toString()
            .matches(
                "\\w+/EVENT\\(\\w+/TRACK\\(\\w+/LIMIT\\(\\w+/ASYNC\\(1024, 1024\\), 1024,"
                    + " 512\\)\\), true, \\[100, 200, 300], .*"));
    try (DeviceMemoryBuffer newer = Rmm.alloc(150)) {
      older.close();
      assertEquals(newer.getLength(), Rmm.getTotalBytesAllocated());
    }
    assertSame(thrown, assertThrows(RuntimeException.class, () -> Rmm.alloc(13)));
    assertSame(thrown, assertThrows(RuntimeException.class, Rmm.alloc(14)::close));
    assertEquals(
        List.of("up 200", "freed 50", "down 150", "freed 150", "down 0", "freed 14"),
        handler.heard);
    Rmm.alloc(1024).close();
  }

  @Test
  void theLogIsCsv(@TempDir Path folder) throws IOException {
    Path log = folder.resolve("log.csv");
    assertThrows(
        CudfException.class, () -> Rmm.initialize(ASYNC, Rmm.logTo(folder.toFile()), 1024));
    Rmm.initialize(ASYNC, Rmm.logTo(log.toFile()), 1024);
    Rmm.alloc(100).close();
    assertThrows(OutOfMemoryError.class, () -> Rmm.alloc(2000));
    String start = "\\d+,\\d\\d:\\d\\d:\\d\\d\\.\\d{6},";
    String expected =
        "Thread,Time,Action,Pointer,Size,Stream\n"
            + start
            + "allocate,(0x\\w+),100,0x2\n"
            + start
            + "free,\\1,100,0x2\n"
            + start
            + "allocate failure,0x0,2000,0x2\n";
    assertTrue(Files.readString(log).matches(expected), Files.readString(log));
  }

  @Test
  void shutdownWaitsForBuffers() {
    Rmm.initialize(ASYNC, null, MIB);
    DeviceMemoryBuffer open = Rmm.alloc(8);
    assertThrows(RmmException.class, () -> Rmm.shutdown(10, 50, TimeUnit.MILLISECONDS));
    assertTrue(Rmm.isInitialized());
    DeviceMemoryBufferView view = new DeviceMemoryBufferView(open.getAddress(), 8);
    Bytes.of(view);
    MemoryCleaner.cleanAllRmmBlockers();
    view.close();
    assertThrows(IllegalStateException.class, () -> Bytes.of(open));
    open.close();
    Rmm.alloc(8).noWarnLeakExpected();
    Rmm.shutdown();
    assertFalse(Rmm.isInitialized());
    assertEquals(0, Rmm.getTotalBytesAllocated());
  }

  @Test
  void resourcesSwapAndCloseInAnyOrder() {
    RmmCudaMemoryResource plain = new RmmCudaMemoryResource();
    RmmTrackingResourceAdaptor<?> upstream = new RmmTrackingResourceAdaptor<>(plain, 256);
    RmmPoolMemoryResource<?> pool = new RmmPoolMemoryResource<>(upstream, 0, 4 * MIB);
    assertNull(Rmm.setCurrentDeviceResource(pool, null, false));
    DeviceMemoryBuffer buffer = Rmm.alloc(100);
    assertEquals(
        List.of(100L, 2L * MIB),
        List.of(Rmm.getTotalBytesAllocated(), upstream.getTotalBytesAllocated()));
    assertThrows(RmmException.class, () -> Rmm.setCurrentDeviceResource(null, plain, false));
    assertSame(upstream, pool.releaseWrapped());
    Rmm.setCurrentDeviceResource(null, pool, false).close();
    assertEquals(0, pool.getHandle());
    assertThrows(IllegalStateException.class, () -> pool.allocate(1, Cuda.DEFAULT_STREAM));
    Cuda.memset(buffer.getAddress(), (byte) 2, 100);
    assertArrayEquals(Bytes.repeated(2, 100), Bytes.of(buffer));
    buffer.close();
    assertEquals(0, upstream.getTotalBytesAllocated());
    upstream.close();
    assertEquals(0, plain.getHandle());
    assertThrows(
        IllegalArgumentException.class,
        () -> Rmm.initialize(ASYNC | RmmAllocationMode.CUDA_MANAGED_MEMORY, null, MIB));
  }

  @Test
  void theReleasedRmmAllocatesFromOurResource() {
    Handler handler = new Handler();
    Rmm.initialize(ASYNC, null, 4 * MIB);
    Rmm.setEventHandler(handler);
    long handle = Rmm.getCurrentDeviceResource().getHandle();
    assertEquals(0, Probe.useThroughRmm(handle, MIB, 3 * MIB));
    assertEquals(
        List.of(0L, 2L * MIB),
        List.of(Rmm.getTotalBytesAllocated(), Rmm.getMaximumTotalBytesAllocated()));
    assertEquals(Collections.nCopies(2, "failure " + 3 * MIB + " 0"), handler.heard);
    assertEquals(0, Probe.allocateAndFree(handle, 100, true));
    Rmm.shutdown();
    assertEquals(2, Probe.allocateAndFree(handle, 100, false));
  }
}
