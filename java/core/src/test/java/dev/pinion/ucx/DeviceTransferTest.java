package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.pause;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresGpu;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

@RequiresGpu
class DeviceTransferTest {
  /** Runs the exchanges with device memory from the driver or from a CUDA pool. */
  static final class Exchanges {
    public static void main(String[] args) {
      if (!args[1].equals("driver")) {
        boolean fabric = args[1].equals("fabric");
        Rmm.initialize(
            fabric ? RmmAllocationMode.CUDA_ASYNC_FABRIC : RmmAllocationMode.CUDA_ASYNC,
            null,
            1L << 30);
      }
      try (Pair pair = Pair.Kind.valueOf(args[0]).open()) {
        assertTrue(pair.context.hasCudaSupport());
        for (int size : new int[] {0, 8, 5000, 100_000, 5 << 20}) {
          byte[] data = Bytes.random(size);
          try (MemoryBuffer first = Bytes.device(data);
              MemoryBuffer second = DeviceMemoryBuffer.allocate(size);
              MemoryBuffer pinned = HostMemoryBuffer.allocate(size, true);
              MemoryBuffer pageable = HostMemoryBuffer.allocateRaw(size)) {
            List<MemoryBuffer> route = List.of(first, second, pinned, first, pageable, second);
            for (int hop = 1; hop < route.size(); hop++) {
              System.out.println(size + " bytes, hop " + hop);
              TransferTest.exchange(pair, data, route.get(hop - 1), route.get(hop));
            }
          }
        }
      }
      Rmm.shutdown();
    }
  }

  @ParameterizedTest
  @CsvSource({
    "THREAD,driver",
    "THREAD,pool",
    "CALLER,pool",
    "CALLER,fabric",
    "TCP,driver",
    "TCP,pool"
  })
  void everyKindOfTransferMovesDeviceMemory(String kind, String memory) throws Exception {
    Child.jvm(Exchanges.class, kind, memory).run().assertSuccess();
  }

  @Test
  void aSendWaitsForItsStreamAndNothingOvertakesIt() {
    int size = 256 << 20;
    try (Pair pair = new Pair();
        Cuda.Stream stream = new Cuda.Stream(true);
        DeviceMemoryBuffer source = DeviceMemoryBuffer.allocate(size, stream);
        DeviceMemoryBuffer other = DeviceMemoryBuffer.allocate(size, stream);
        DeviceMemoryBuffer last = Bytes.device(Bytes.random(100_000))) {
      for (int i = 0; i < 500; i++) {
        source.copyFromDeviceBufferAsync(0, other, 0, size, stream);
      }
      source.copyFromDeviceBufferAsync(0, last, 0, 100_000, stream);
      Request<Void> sent = pair.client.tagSend(source, 0, 100_000, TAG);
      Request<Void> behind = pair.client.tagSend(new byte[1], TAG);
      assertFalse(sent.isCompleted() || behind.isCompleted());
      byte[] received = new byte[100_000];
      pair.await(pair.server.tagRecv(received, TAG));
      assertArrayEquals(Bytes.random(100_000), received);
      assertEquals(1, pair.await(pair.server.tagRecv(received, TAG)).length());
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aClosedHandlesKeyIsRefusedThoughCudaCouldMapTheMemory(boolean fromHost) {
    byte[] data = Bytes.random(100_000);
    try (Pair pair = new Pair();
        DeviceMemoryBuffer target = Bytes.device(data);
        DeviceMemoryBuffer late = Bytes.device(new byte[data.length])) {
      RemoteKey key;
      try (MemoryHandle handle = pair.context.register(target)) {
        key = handle.remoteKey();
      }
      Request<?> put =
          fromHost
              ? pair.client.memPut(new byte[data.length], key, 0)
              : pair.client.memPut(late, key, 0);
      assertThrows(InvalidAddressException.class, () -> pair.await(put));
      pair.await(pair.client.flush());
      assertArrayEquals(data, Bytes.of(target));
    }
  }

  @Test
  void registeringHostMemoryLeavesItFitForOtherHandlesAndCopies() {
    byte[] data = Bytes.random(1 << 20);
    try (Context context = Context.create();
        DeviceMemoryBuffer device = DeviceMemoryBuffer.allocate(data.length);
        HostMemoryBuffer whole = Bytes.host(data);
        HostMemoryBuffer middle = whole.slice(100_000, 100_000);
        HostMemoryBuffer tail = whole.slice(150_000, 500_000);
        MemoryHandle first = context.register(middle)) {
      context.register(whole).close();
      device.copyFromHostBuffer(tail);
      assertArrayEquals(Bytes.of(tail), Arrays.copyOf(Bytes.of(device), 500_000));
      assertEquals(100_000, first.buffer().getLength());
    }
  }

  @Test
  void aContextWithoutCudaRefusesDeviceBuffersAndTakesSmallMessagesOnTheHost() {
    byte[] data = Bytes.random(100_000);
    try (Context with = Context.create();
        Context without = Context.builder().config("TLS", "sm,tcp").build();
        Worker sender = with.createWorker();
        Worker receiver = without.createWorker();
        DeviceMemoryBuffer buffer = Bytes.device(data)) {
      Endpoint forth = sender.connect(receiver.address());
      Endpoint back = receiver.connect(sender.address());
      assertThrows(UnsupportedException.class, () -> back.tagSend(buffer, TAG));
      forth.amSend(buffer, 0, 100, AmOptions.DEFAULT.withoutHostFallback());
      forth.amSend(buffer);
      forth.tagMultiSend(List.of(buffer), TAG);
      forth.amSend(buffer, 0, 100);
      for (Request<?> refused : List.of(back.amRecv(), back.amRecv(), back.tagMultiRecv(TAG))) {
        assertThrows(UnsupportedException.class, () -> refused.await(Duration.ofSeconds(10)));
      }
      AmMessage message = back.amRecv().await(PATIENCE);
      assertInstanceOf(HostMemoryBuffer.class, message.buffer());
      assertArrayEquals(Arrays.copyOf(data, 100), Bytes.take(message));
    }
  }

  /** Makes its workers before any CUDA call, and then uses them from new threads. */
  static final class LateCuda {
    public static void main(String[] args) {
      try (Pair pair = new Pair()) {
        for (int i = 0; i < 10; i++) {
          byte[] data = Bytes.random(i % 2 == 0 ? 100 : 1 << 20);
          try (DeviceMemoryBuffer from = Bytes.device(data);
              DeviceMemoryBuffer to = DeviceMemoryBuffer.allocate(data.length)) {
            Request<?> received = pair.server.tagRecv(to, TAG);
            CompletableFuture.runAsync(
                    () -> pair.client.tagSend(from, TAG), task -> new Thread(task).start())
                .join();
            // Not awaiting leaves the transfer to the progress threads.
            eventually(received::isCompleted);
            received.await();
            assertArrayEquals(data, Bytes.of(to));
          }
          pause(Duration.ofMillis(20));
        }
      }
    }
  }

  @Test
  void threadsGetTheirCudaContextWhenTheyNeedIt() throws Exception {
    String output = Child.jvm(LateCuda.class).run().assertSuccess();
    assertFalse(output.contains("ERROR"), output);
  }
}
