package dev.pinion.memory;

import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.inParallel;
import static dev.pinion.testing.Checks.onNewThread;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.CudaAsyncMemoryPool.Attribute;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.RequiresGpu;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A block is never reused while a copy or another stream still needs it. */
@RequiresGpu
class StreamOrderTest {
  private static final int SIZE = 64 * 1024;
  private static final byte[] DATA = Bytes.random(SIZE);

  private static RmmDeviceMemoryResource resource(String kind) {
    return switch (kind) {
      case "cached" -> new RmmCudaAsyncMemoryResource(64 * MIB, -1);
      case "uncached" -> new RmmCudaAsyncMemoryResource(0, 0);
      case "pool" -> new RmmPoolMemoryResource<>(new RmmCudaMemoryResource(), 64 * MIB, 64 * MIB);
      default -> new RmmArenaMemoryResource<>(new RmmCudaMemoryResource(), 5 * SIZE, false);
    };
  }

  @ParameterizedTest
  @ValueSource(strings = {"buffers", "addresses", "recorded"})
  void aPinnedSourceOutlivesItsClose(String how) throws Throwable {
    try (PinnedPool pool = PinnedPool.builder(4 * SIZE).build();
        Cuda.Stream stream = new Cuda.Stream(true);
        DeviceMemoryBuffer target = DeviceMemoryBuffer.allocate(SIZE)) {
      Probe.whileStalled(
          stream,
          () -> {
            try (HostMemoryBuffer source = pool.tryAllocate(SIZE)) {
              source.setBytes(0, DATA, 0, SIZE);
              if (how.equals("buffers")) {
                target.copyFromHostBufferAsync(source, stream);
              } else if (how.equals("addresses")) {
                Cuda.multiBufferCopyAsync(
                    new long[] {target.getAddress()},
                    new long[] {source.getAddress()},
                    new long[] {SIZE},
                    stream);
              } else {
                assertEquals(
                    0,
                    Probe.copy(target.getAddress(), source.getAddress(), SIZE, stream.getStream()));
                source.recordUse(stream);
              }
            }
            assertEquals(3, onNewThread(() -> overwriteAll(pool)));
          });
      pool.tryAllocate(4 * SIZE, Duration.ofSeconds(20)).close();
      assertArrayEquals(DATA, Bytes.of(target));
    }
  }

  private static int overwriteAll(PinnedPool pool) {
    try (HostMemoryBuffer buffer = pool.tryAllocate(SIZE)) {
      if (buffer == null) {
        return 0;
      }
      buffer.setMemory(0, SIZE, (byte) 0);
      return 1 + overwriteAll(pool);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"cached", "uncached", "pool", "crowded"})
  void anotherThreadsCloseWaitsForTheOwnersStream(String kind) throws Throwable {
    try (RmmDeviceMemoryResource resource = resource(kind);
        PinnedPool pool = PinnedPool.builder(SIZE).build();
        HostMemoryBuffer output = pool.tryAllocate(SIZE);
        HostMemoryBuffer input = Bytes.host(DATA);
        DeviceMemoryBuffer ballast = resource.allocate(2 * SIZE, Cuda.DEFAULT_STREAM)) {
      DeviceMemoryBuffer buffer = resource.allocate(SIZE, Cuda.DEFAULT_STREAM);
      buffer.copyFromHostBuffer(input);
      Cuda.memset(ballast.getAddress(), (byte) 0, SIZE);
      Probe.whileStalled(
          Cuda.DEFAULT_STREAM,
          () -> {
            assertEquals(
                0,
                Probe.copy(
                    output.getAddress(),
                    buffer.getAddress(),
                    SIZE,
                    Cuda.DEFAULT_STREAM.getStream()));
            inParallel(
                1,
                thread -> {
                  buffer.close();
                  try (DeviceMemoryBuffer next = resource.allocate(SIZE, Cuda.DEFAULT_STREAM)) {
                    assertNotEquals(buffer.getAddress(), next.getAddress());
                    Cuda.memset(next.getAddress(), (byte) 0, SIZE);
                  }
                });
          });
      assertArrayEquals(DATA, Bytes.of(output));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"cached", "uncached", "pool", "crowded"})
  void aCopyOnAnotherStreamKeepsItsDeviceSource(String kind) throws Throwable {
    try (RmmDeviceMemoryResource resource = resource(kind);
        Cuda.Stream other = new Cuda.Stream(true);
        HostMemoryBuffer input = Bytes.host(DATA);
        CudaMemoryBuffer target = CudaMemoryBuffer.allocate(SIZE)) {
      DeviceMemoryBuffer source = resource.allocate(SIZE, Cuda.DEFAULT_STREAM);
      source.copyFromHostBuffer(input);
      Cuda.memset(target.getAddress(), (byte) 0, SIZE);
      Probe.whileStalled(
          other,
          () -> {
            target.copyFromDeviceBufferAsync(0, source, 0, SIZE, other);
            source.close();
            try (DeviceMemoryBuffer next = resource.allocate(SIZE, Cuda.DEFAULT_STREAM)) {
              Cuda.memset(next.getAddress(), (byte) 0, SIZE);
            }
          });
      other.sync();
      assertArrayEquals(DATA, Bytes.of(target));
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 100})
  void theClosingThreadsDefaultStreamCountsToo(int count) throws Throwable {
    ExecutorService owner = Executors.newSingleThreadExecutor();
    try (RmmDeviceMemoryResource resource = resource("cached")) {
      Callable<List<DeviceMemoryBuffer>> allocate =
          () ->
              IntStream.range(0, count)
                  .mapToObj(i -> resource.allocate(SIZE, Cuda.DEFAULT_STREAM))
                  .toList();
      List<DeviceMemoryBuffer> first = owner.submit(allocate).get();
      Probe.whileStalled(
          Cuda.DEFAULT_STREAM,
          () -> {
            first.forEach(DeviceMemoryBuffer::close);
            List<DeviceMemoryBuffer> second = owner.submit(allocate).get();
            second.forEach(DeviceMemoryBuffer::close);
            assertEquals(
                2 * count,
                Stream.concat(first.stream(), second.stream())
                    .map(MemoryBuffer::getAddress)
                    .distinct()
                    .count());
          });
      Cuda.deviceSynchronize();
    } finally {
      owner.shutdown();
    }
  }

  @Test
  void aBoundedWaitLeavesSlowFreesToOthers() throws Throwable {
    try (Cuda.Stream busy = new Cuda.Stream(true);
        Cuda.Stream copying = new Cuda.Stream(true);
        CudaMemoryBuffer target = CudaMemoryBuffer.allocate(SIZE)) {
      try (CudaMemoryBuffer source = CudaMemoryBuffer.allocate(SIZE)) {
        target.copyFromDeviceBufferAsync(0, source, 0, SIZE, copying);
      }
      Probe.whileStalled(busy, () -> assertTrue(copying.sync(Duration.ofSeconds(5))));
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void queuedCopiesDoNotTakeAPoolPastItsLimit(boolean onOwnStream) {
    CudaAsyncMemoryPool pool = new RmmCudaAsyncMemoryResource(64 * MIB, -1);
    try (RmmDeviceMemoryResource limited = new RmmLimitingResourceAdaptor<>(pool, 64 * MIB, 256);
        Cuda.Stream stream = new Cuda.Stream(true);
        PinnedPool pinned = PinnedPool.builder(64 * MIB).build();
        HostMemoryBuffer source = pinned.tryAllocate(64 * MIB)) {
      for (int i = 0; i < 20; i++) {
        try (DeviceMemoryBuffer buffer =
            limited.allocate(64 * MIB, onOwnStream ? stream : Cuda.DEFAULT_STREAM)) {
          Cuda.DEFAULT_STREAM.sync();
          buffer.copyFromHostBufferAsync(source, stream);
        }
      }
      stream.sync();
      assertTrue(pool.getAttribute(Attribute.RESERVED_MEM_HIGH) <= 128 * MIB);
    }
  }

  @Test
  void aPoolsOnlyBlockMakesItsTakerWaitOnTheDevice() throws Throwable {
    try (RmmDeviceMemoryResource resource =
            new RmmPoolMemoryResource<>(new RmmCudaMemoryResource(), SIZE, SIZE);
        Cuda.Stream first = new Cuda.Stream(true);
        Cuda.Stream second = new Cuda.Stream(true)) {
      Probe.whileStalled(
          first,
          () -> {
            resource.allocate(SIZE, first).close();
            resource.allocate(SIZE, second).close();
            assertFalse(second.sync(Duration.ofMillis(50)));
          });
      assertTrue(second.sync(Duration.ofSeconds(20)));
    }
  }

  @Test
  void aBufferOutlivesItsThreadAndThatThreadsWork() throws Exception {
    try (CudaAsyncMemoryPool resource = new CudaAsyncMemoryPool(0);
        PinnedPool pool = PinnedPool.builder(SIZE).build();
        HostMemoryBuffer output = pool.tryAllocate(SIZE);
        HostMemoryBuffer input = Bytes.host(DATA)) {
      DeviceMemoryBuffer buffer =
          onNewThread(
              () -> {
                DeviceMemoryBuffer own = resource.allocate(SIZE, Cuda.DEFAULT_STREAM);
                own.copyFromHostBuffer(input);
                assertEquals(
                    0, Probe.stall(2) + Probe.copy(output.getAddress(), own.getAddress(), SIZE, 2));
                return own;
              });
      Thread.sleep(300);
      buffer.close();
      try (DeviceMemoryBuffer next = resource.allocate(SIZE, Cuda.DEFAULT_STREAM)) {
        Cuda.asyncMemset(next.getAddress(), (byte) 0, SIZE);
        Thread.sleep(100);
      } finally {
        assertTrue(Probe.release());
      }
      Cuda.deviceSynchronize();
      assertArrayEquals(DATA, Bytes.of(output));
      eventually(
          () -> {
            Cuda.deviceSynchronize();
            return resource.getAttribute(Attribute.RESERVED_MEM_CURRENT) == 0;
          });
    }
  }
}
