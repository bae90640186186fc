package dev.pinion.memory;

import static dev.pinion.testing.Bytes.GIB;
import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.failsWith;
import static dev.pinion.testing.Checks.inParallel;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.CudaAsyncMemoryPool.Attribute;
import dev.pinion.memory.CudaAsyncMemoryPool.HandleType;
import dev.pinion.memory.CudaAsyncMemoryPool.Properties;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresGpu;
import java.net.SocketTimeoutException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@RequiresGpu
class CudaAsyncMemoryPoolTest {
  private static final Properties KEEPING = Properties.DEFAULT.withReleaseThreshold(-1);
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private static List<DeviceMemoryBuffer> allocate(
      CudaAsyncMemoryPool pool, int count, long size, Cuda.Stream stream) {
    return IntStream.range(0, count).mapToObj(i -> pool.allocate(size, stream)).toList();
  }

  private static long reserved(CudaAsyncMemoryPool pool) {
    return pool.getAttribute(Attribute.RESERVED_MEM_CURRENT);
  }

  @Test
  void attributesFollowTheirRules() {
    try (CudaAsyncMemoryPool pool = new CudaAsyncMemoryPool(0)) {
      assertEquals(
          List.of(0L, 0L), List.of(reserved(pool), pool.getAttribute(Attribute.RELEASE_THRESHOLD)));
      for (Attribute flag : Arrays.copyOf(Attribute.values(), 3)) {
        pool.setAttribute(flag, 0);
        assertEquals(0, pool.getAttribute(flag));
        pool.setAttribute(flag, 1L << 32);
        assertEquals(1, pool.getAttribute(flag));
      }
      pool.setAttribute(Attribute.RELEASE_THRESHOLD, 5 * GIB);
      assertEquals(5 * GIB, pool.getAttribute(Attribute.RELEASE_THRESHOLD));
      for (Attribute figure : Arrays.copyOfRange(Attribute.values(), 4, 8)) {
        assertThrows(IllegalArgumentException.class, () -> pool.setAttribute(figure, 1));
      }
      assertThrows(
          IllegalArgumentException.class, () -> pool.setAttribute(Attribute.USED_MEM_CURRENT, 0));

      pool.allocate(100_001, Cuda.DEFAULT_STREAM).close();
      try (DeviceMemoryBuffer reused = pool.allocate(99_000, Cuda.DEFAULT_STREAM)) {
        assertEquals(reused.getLength(), pool.getAttribute(Attribute.USED_MEM_CURRENT));
        assertEquals(100_001, pool.getAttribute(Attribute.USED_MEM_HIGH));
        pool.setAttribute(Attribute.USED_MEM_HIGH, 0);
        assertEquals(99_000, pool.getAttribute(Attribute.USED_MEM_HIGH));
      }
      assertEquals(0, pool.getAttribute(Attribute.USED_MEM_CURRENT));
      pool.setAttribute(Attribute.RELEASE_THRESHOLD, 0);
      Cuda.DEFAULT_STREAM.sync();
      assertEquals(0, reserved(pool));
      assertTrue(pool.getAttribute(Attribute.RESERVED_MEM_HIGH) >= 100_001);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void theThresholdHoldsWhateverWasCached(boolean closedElsewhere) throws Exception {
    try (RmmCudaAsyncMemoryResource pool = new RmmCudaAsyncMemoryResource(0, 64 * MIB)) {
      assertEquals(0, reserved(pool));
      List<DeviceMemoryBuffer> buffers =
          new ArrayList<>(allocate(pool, 1024, MIB, Cuda.DEFAULT_STREAM));
      Collections.shuffle(buffers, new Random(1));
      if (closedElsewhere) {
        inParallel(1, thread -> buffers.forEach(DeviceMemoryBuffer::close));
      } else {
        buffers.forEach(DeviceMemoryBuffer::close);
      }
      Cuda.DEFAULT_STREAM.sync();
      assertTrue(reserved(pool) <= 64 * MIB, "reserved " + reserved(pool));
    }
  }

  @Test
  void trimmingReachesEveryCacheAndNoLiveBuffer() throws Exception {
    ExecutorService other = Executors.newSingleThreadExecutor();
    try (CudaAsyncMemoryPool pool =
            new CudaAsyncMemoryPool(0, KEEPING.withInitialPoolSize(256 * MIB));
        Cuda.Stream stream = new Cuda.Stream(true)) {
      assertTrue(reserved(pool) >= 256 * MIB);
      allocate(pool, 64, 4 * MIB, stream).forEach(DeviceMemoryBuffer::close);
      other
          .submit(
              () ->
                  allocate(pool, 64, 4 * MIB, Cuda.DEFAULT_STREAM)
                      .forEach(DeviceMemoryBuffer::close))
          .get();
      try (DeviceMemoryBuffer live = pool.allocate(MIB, Cuda.DEFAULT_STREAM)) {
        Cuda.memset(live.getAddress(), (byte) 4, MIB);
        Cuda.deviceSynchronize();
        long before = reserved(pool);
        pool.trimTo(before + 1);
        assertEquals(before, reserved(pool));
        pool.trimTo(0);
        assertTrue(reserved(pool) < before / 2, "reserved " + reserved(pool));
        assertArrayEquals(Bytes.repeated(4, MIB), Bytes.of(live));
      }
      pool.trimTo(0);
      assertEquals(0, reserved(pool));
    } finally {
      other.shutdown();
    }
  }

  @Test
  void cachesEndWithTheirStreamOrThread() throws Exception {
    try (CudaAsyncMemoryPool pool = new CudaAsyncMemoryPool(0, KEEPING)) {
      for (int round = 0; round < 20; round++) {
        Cuda.Stream stream = new Cuda.Stream(round % 2 == 0);
        pool.allocate(32 * MIB, stream).close();
        DeviceMemoryBuffer survivor = pool.allocate(MIB, stream);
        stream.close();
        survivor.close();
        inParallel(1, thread -> pool.allocate(32 * MIB, Cuda.DEFAULT_STREAM).close());
        Thread.sleep(round % 5 == 0 ? 250 : 0);
        Cuda.deviceSynchronize();
      }
      assertTrue(reserved(pool) < 20 * 32 * MIB, "reserved " + reserved(pool));
      eventually(
          () -> {
            pool.trimTo(0);
            return reserved(pool) == 0;
          });
    }
  }

  @Test
  void aFullPoolWaitsForBusyStreamsThenExplainsItself() throws Exception {
    try (CudaAsyncMemoryPool pool = new CudaAsyncMemoryPool(0, KEEPING.withMaxPoolSize(GIB));
        Cuda.Stream busy = new Cuda.Stream(true)) {
      pool.setAttribute(Attribute.REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0);
      List<DeviceMemoryBuffer> buffers = allocate(pool, 30, 32 * MIB, busy);
      assertEquals(0, Probe.stall(busy.getStream()));
      buffers.forEach(DeviceMemoryBuffer::close);
      CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS).execute(Probe::release);
      pool.allocate(900 * MIB, Cuda.DEFAULT_STREAM).close();

      Random random = new Random(1);
      List<DeviceMemoryBuffer> live = new ArrayList<>();
      OutOfMemoryError error =
          assertThrows(
              OutOfMemoryError.class,
              () -> {
                for (int i = 0; i < 100_000; i++) {
                  live.add(
                      pool.allocate(
                          1 + random.nextInt(1 << 10 + random.nextInt(16)), Cuda.DEFAULT_STREAM));
                  if (i % 3 == 0) {
                    live.remove(random.nextInt(live.size())).close();
                  }
                }
              });
      long used = live.stream().mapToLong(MemoryBuffer::getLength).sum();
      assertTrue(
          error
              .getMessage()
              .matches(
                  "Could not allocate native memory: .*requested \\d+, used "
                      + used
                      + ", reserved \\d+, limit "
                      + GIB
                      + ".*"),
          error.getMessage());
      live.forEach(DeviceMemoryBuffer::close);
      pool.trimTo(0);
      pool.allocate(900 * MIB, Cuda.DEFAULT_STREAM).close();
    }
  }

  @Test
  void aNativePoolHasOneOwner() {
    long raw = Probe.createPool();
    try (CudaAsyncMemoryPool adopted = CudaAsyncMemoryPool.fromNativeHandle(raw);
        CudaAsyncMemoryPool other = new CudaAsyncMemoryPool(0)) {
      assertEquals(raw, adopted.getNativeHandle());
      assertNotEquals(adopted, other);
      adopted.allocate(1, Cuda.DEFAULT_STREAM).close();
      failsWith(
          IllegalArgumentException.class,
          "already has an owner",
          () -> CudaAsyncMemoryPool.fromNativeHandle(raw));
      failsWith(CudaException.class, "created with that handle type", other::exportFileDescriptor);
    }
    assertThrows(IllegalArgumentException.class, () -> CudaAsyncMemoryPool.fromNativeHandle(0));
    failsWith(
        CudfException.class,
        "Win32",
        () -> new CudaAsyncMemoryPool(0, KEEPING.withHandleType(HandleType.WIN32)));
    assertThrows(
        OutOfMemoryError.class,
        () -> new RmmCudaAsyncMemoryResource(2 * Cuda.memGetInfo().total, 0));
  }

  @Test
  void aFabricPoolAllocatesAndExplainsARefusedExport() {
    try (RmmCudaAsyncMemoryResource pool = new RmmCudaAsyncMemoryResource(MIB, MIB, true);
        DeviceMemoryBuffer buffer = pool.allocate(64, Cuda.DEFAULT_STREAM)) {
      Cuda.memset(buffer.getAddress(), (byte) 1, 64);
      assertArrayEquals(Bytes.repeated(1, 64), Bytes.of(buffer));
      assertEquals(64, pool.exportFabricHandle().length);
    } catch (CudaException refused) {
      assertTrue(refused.getMessage().contains("IMEX"), refused.getMessage());
    } catch (CudfException unsupported) {
      assertTrue(unsupported.getMessage().contains("handle type Fabric"), unsupported.getMessage());
    }
  }

  /** Checks the other process's buffer, and overwrites it. */
  static final class Importer {
    public static void main(String[] args) throws Exception {
      byte[] exported = Base64.getDecoder().decode(args[1]);
      try (CudaAsyncMemoryPool pool = CudaAsyncMemoryPool.importFrom(Path.of(args[0]), PATIENCE);
          DeviceMemoryBuffer buffer = pool.importBuffer(exported, Cuda.DEFAULT_STREAM)) {
        assertArrayEquals(Arrays.copyOfRange(Bytes.random(MIB), 100, 5100), Bytes.of(buffer));
        Cuda.asyncMemset(buffer.getAddress(), (byte) 9, 5000);
        exported[20] ^= 1;
        failsWith(
            IllegalArgumentException.class,
            "damaged",
            () -> pool.importBuffer(exported, Cuda.DEFAULT_STREAM));
      }
    }
  }

  @Test
  void twoJvmsShareABuffer(@TempDir Path folder) throws Exception {
    Path socket = folder.resolve("pool");
    assertThrows(
        SocketTimeoutException.class, () -> CudaAsyncMemoryPool.importFrom(socket, Duration.ZERO));
    try (CudaAsyncMemoryPool pool =
            new CudaAsyncMemoryPool(0, KEEPING.withHandleType(HandleType.POSIX_FILE_DESCRIPTOR));
        HostMemoryBuffer input = Bytes.host(Bytes.random(MIB));
        DeviceMemoryBuffer foreign = DeviceMemoryBuffer.allocate(8);
        DeviceMemoryBuffer buffer = pool.allocate(MIB, Cuda.DEFAULT_STREAM);
        DeviceMemoryBuffer slice = buffer.slice(100, 5000)) {
      buffer.copyFromHostBufferAsync(input, Cuda.DEFAULT_STREAM);
      failsWith(IllegalArgumentException.class, "this pool", () -> pool.exportBuffer(foreign));
      assertThrows(SocketTimeoutException.class, () -> pool.exportTo(socket, Duration.ZERO));
      String exported = Base64.getEncoder().encodeToString(pool.exportBuffer(slice));
      try (Child importer = Child.jvm(Importer.class, socket.toString(), exported).start()) {
        pool.exportTo(socket, PATIENCE);
        importer.await().assertSuccess();
      }
      assertArrayEquals(Bytes.repeated(9, 5000), Bytes.of(slice));
    }
  }
}
