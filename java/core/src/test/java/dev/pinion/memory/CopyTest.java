package dev.pinion.memory;

import static dev.pinion.testing.Bytes.GIB;
import static dev.pinion.testing.Bytes.MIB;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Bytes;
import dev.pinion.testing.RequiresGpu;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@RequiresGpu
class CopyTest {
  @Test
  void theDeviceDescribesItself() {
    assertTrue(
        Cuda.getDeviceCount() >= 1
            && Cuda.getDriverVersion() >= 12000
            && Cuda.getComputeCapabilityMajor() >= 5);
    assertTrue(Cuda.memGetInfo().free > 0 && Cuda.memGetInfo().free <= Cuda.memGetInfo().total);
    assertEquals(16, Cuda.getGpuUuid().length);
    assertNotEquals(CudaComputeMode.PROHIBITED, Cuda.getComputeMode());
    assertFalse(Cuda.getDeviceName(Cuda.getDevice()).isBlank());
    assertEquals(
        CudaException.CudaError.cudaErrorInvalidDevice,
        assertThrows(CudaException.class, () -> Cuda.setDevice(999)).getCudaError());
    Cuda.profilerStart();
    Cuda.profilerStop();
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 4097, 8 * MIB, 77 * MIB + 13})
  void bytesSurviveEveryKindOfCopy(int length) {
    byte[] bytes = Bytes.random(length);
    try (PinnedPool pool = PinnedPool.builder(length).build();
        Cuda.Stream stream = new Cuda.Stream(true);
        HostMemoryBuffer pageable = Bytes.host(bytes);
        HostMemoryBuffer pinned = pool.tryAllocate(length);
        DeviceMemoryBuffer first = DeviceMemoryBuffer.allocate(length + 3L, stream);
        DeviceMemoryBuffer slice = first.slice(3, length);
        CudaMemoryBuffer second = CudaMemoryBuffer.allocate(length, stream)) {
      slice.copyFromHostBufferAsync(pageable, stream);
      second.copyFromDeviceBufferAsync(0, first, 3, length, stream);
      pinned.copyFromDeviceBuffer(second, stream);
      assertArrayEquals(bytes, Bytes.of(pinned));
      Cuda.memset(first.getAddress(), (byte) 7, length + 3L);
      assertArrayEquals(Bytes.repeated(7, length), Bytes.of(slice));
      slice.copyFromHostBuffer(pinned);
      try (DeviceMemoryBuffer copy =
          new DeviceMemoryBufferView(first.getAddress(), length + 3L).sliceWithCopy(3, length)) {
        assertArrayEquals(bytes, Bytes.of(copy));
      }
    }
  }

  @Test
  void badAddressesAreRefusedAndTheGpuSurvives() {
    try (CudaMemoryBuffer buffer = new CudaMemoryBuffer(Probe.malloc(256), 256, null)) {
      long good = buffer.getAddress();
      List<Executable> calls =
          List.of(
              () -> Cuda.memset(4096, (byte) 0, 1),
              () -> Cuda.asyncMemset(good, (byte) 0, GIB),
              () -> Bytes.of(new DeviceMemoryBufferView(4096, 8)),
              () -> new CudaMemoryBuffer(good, 256, null),
              () -> new CudaMemoryBuffer(good + 8, 8, null),
              () -> copyMany(new long[] {good}, new long[] {4096}, new long[] {8}),
              () -> copyMany(new long[] {good}, new long[] {0}, new long[] {8}),
              () -> copyMany(new long[] {good}, new long[] {good}, new long[] {-8}),
              () -> copyMany(new long[] {good}, new long[] {good}, new long[0]));
      calls.forEach(call -> assertThrows(IllegalArgumentException.class, call));
      assertThrows(NullPointerException.class, () -> Cuda.memset(0, (byte) 0, 1));
      Cuda.memset(good, (byte) 3, 256);
      assertArrayEquals(Bytes.repeated(3, 256), Bytes.of(buffer));
    }
  }

  private static void copyMany(long[] to, long[] from, long[] sizes) {
    Cuda.multiBufferCopyAsync(to, from, sizes, Cuda.DEFAULT_STREAM);
  }

  @ParameterizedTest
  @ValueSource(strings = {"pinned", "pageable", "device", "chained"})
  void manyCopiesEqualALoop(String source) {
    int length = 40 * MIB;
    byte[] bytes = Bytes.random(length);
    byte[] expected = new byte[length];
    boolean chained = source.equals("chained");
    try (PinnedPool pool = PinnedPool.builder(length).build();
        HostMemoryBuffer pageable = Bytes.host(bytes);
        DeviceMemoryBuffer target = DeviceMemoryBuffer.allocate(length);
        MemoryBuffer origin =
            source.equals("pinned")
                ? pool.allocate(length)
                : source.equals("pageable")
                    ? pool.allocate(length, false)
                    : DeviceMemoryBuffer.allocate(length)) {
      origin.copyFromMemoryBuffer(0, pageable, 0, length, Cuda.DEFAULT_STREAM);
      Cuda.asyncMemset(target.getAddress(), (byte) 0, length);
      Random random = new Random(1);
      long[][] copies = new long[3][3000];
      for (int i = 0, at = 0; i < 3000; i++) {
        int size = i == 5 ? 2 * MIB + 1 : random.nextInt(1 << random.nextInt(17));
        boolean again = chained && i % 2 == 1 && at > size;
        int from =
            again
                ? at - size
                : random.nextInt(length / 2) & -16
                    | (i % 3 == 0 ? at & 15 : i % 3 == 1 ? at & 3 : 0);
        copies[0][i] = target.getAddress() + at;
        copies[1][i] = (again ? target : origin).getAddress() + from;
        copies[2][i] = size;
        System.arraycopy(again ? expected : bytes, from, expected, at, size);
        at += size + random.nextInt(3);
      }
      copyMany(copies[0], copies[1], copies[2]);
      assertArrayEquals(expected, Bytes.of(target));
    }
  }

  @Test
  void waitsCanBeBoundedAndClosedObjectsThrow() throws Throwable {
    Cuda.Stream stream = new Cuda.Stream(true);
    Cuda.Event event = new Cuda.Event(true, true);
    try (Cuda.Stream follower = new Cuda.Stream(true)) {
      Probe.whileStalled(
          stream,
          () -> {
            event.record(stream);
            follower.waitOn(event);
            assertFalse(
                event.hasCompleted()
                    || event.sync(Duration.ofMillis(5))
                    || follower.sync(Duration.ofMillis(5)));
            Thread.currentThread().interrupt();
            assertThrows(InterruptedException.class, () -> stream.sync(Duration.ofDays(1)));
          });
      assertTrue(follower.sync(Duration.ofSeconds(20)) && event.hasCompleted());
    }
    event.sync();
    stream.close();
    event.close();
    List<Executable> uses =
        List.of(
            stream::sync,
            stream::getStream,
            stream::close,
            event::record,
            event::close,
            () -> DeviceMemoryBuffer.allocate(1, stream));
    uses.forEach(use -> assertThrows(IllegalStateException.class, use));
  }
}
