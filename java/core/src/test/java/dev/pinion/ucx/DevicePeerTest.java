package dev.pinion.ucx;

import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresGpu;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Device memory between two processes, where UCX maps or stages it. */
@RequiresGpu
class DevicePeerTest {

  private static Remote mirror(Worker worker, Memory memory) throws Exception {
    return new Remote(worker, Remote.Part.MIRROR, child -> child.options("-Dmemory=" + memory));
  }

  /** Has messages come back, all at once and each in new buffers. */
  private static void reflect(Endpoint endpoint, Memory memory, int count, int size, long seed) {
    byte[] data = Bytes.random(count * size, seed);
    try (MemoryBuffer out = Memory.fill(memory.allocate(data.length), data);
        MemoryBuffer in = memory.allocate(data.length)) {
      endpoint.amSend((count + " " + size).getBytes());
      List<Request<?>> requests = new ArrayList<>();
      for (long offset = 0; offset < data.length; offset += size) {
        requests.add(endpoint.tagRecv(in, offset, size, TAG));
        requests.add(endpoint.tagSend(out, offset, size, TAG));
      }
      Request.awaitAll(requests, PATIENCE);
      assertArrayEquals(data, Bytes.of(in), count + " of " + size + " bytes in " + memory);
    }
  }

  /** The driver soon hands out a freed address again, which a cached key would not notice. */
  static final class Mixed {
    public static void main(String[] args) throws Exception {
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer = mirror(worker, Memory.valueOf(args[0]))) {
        for (Memory memory : Memory.values()) {
          for (int size : new int[] {9001, 300_001, 3 * MIB + 1}) {
            for (int seed = 0; seed < 4; seed++) {
              reflect(peer.endpoint, memory, 1 + seed % 2, size, seed);
            }
          }
          reflect(peer.endpoint, memory, 1, 150 * MIB + 1, 0);
        }
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void eachKindOfMemoryReachesEachOtherThoughAddressesAreReused(Memory theirs) throws Exception {
    String output = Child.jvm(Mixed.class, "" + theirs).options("-Xmx1g").run().assertSuccess();
    assertFalse(output.contains("ERROR"), output);
  }

  /** Prints the protocols that UCX has used to receive into one kind of memory from another. */
  static final class Paths {
    public static void main(String[] args) throws Exception {
      Memory.PLAIN.allocate(1).close();
      try (Context context = Context.builder().config("PROTO_INFO", "y").build();
          Worker worker = context.createWorker();
          Remote peer = mirror(worker, Memory.valueOf(args[1]))) {
        reflect(peer.endpoint, Memory.valueOf(args[0]), 1, MIB, 0);
      }
    }
  }

  @Test
  void aPoolsMemoryIsStagedWhateverItComesFrom() throws Exception {
    String output = Child.jvm(Paths.class, "POOL", "PLAIN").run().assertSuccess();
    assertTrue(output.contains("fetch into cuda-managed"), output);
  }

  @Test
  void hostMemoryReachesHostMemoryWithoutTheGpu() throws Exception {
    String output = Child.jvm(Paths.class, "HOST", "HOST").run().assertSuccess();
    assertTrue(output.contains("rendezvous fragmented"), output);
    assertFalse(output.contains("frag cuda"), output);
  }

  /** With a fragment for each, these would take more memory than any GPU has. */
  static final class Many {
    public static void main(String[] args) throws Exception {
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer = mirror(worker, Memory.POOL)) {
        reflect(peer.endpoint, Memory.POOL, 10_000, 9001, 0);
      }
    }
  }

  @Test
  void tenThousandStagedMessagesMayBeInFlight() throws Exception {
    Child.jvm(Many.class).options("-Xmx1g").run().assertSuccess();
  }

  /** Tells a peer where to write, and closes by force before that has looked. */
  static final class Forced {
    public static void main(String[] args) throws Exception {
      Rmm.initialize(RmmAllocationMode.POOL, null, 2L * Remote.LARGE);
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer = new Remote(worker, Remote.Part.STALL)) {
        peer.endpoint.tagSend(new byte[0], Tag.of(0));
        eventually(() -> worker.tagProbe(TAG, TagMask.FULL).isPresent());
        Request<?> matched;
        Request<?> idle;
        try (MemoryBuffer first = DeviceMemoryBuffer.allocate(Remote.LARGE);
            MemoryBuffer second = DeviceMemoryBuffer.allocate(MIB)) {
          matched =
              args[0].equals("endpoint")
                  ? peer.endpoint.tagRecv(first, TAG)
                  : worker.tagRecv(first, TAG, TagMask.FULL);
          idle = peer.endpoint.tagRecv(second, TAG);
        }
        peer.endpoint.close(Duration.ofMillis(200));
        String told = assertThrows(UcxException.class, () -> matched.await(PATIENCE)).getMessage();
        assertTrue(told.contains("do not reuse"), told);
        assertThrows(CanceledException.class, () -> idle.await(PATIENCE));
        DeviceMemoryBuffer.allocate(Remote.LARGE).close();
        assertThrows(OutOfMemoryError.class, () -> DeviceMemoryBuffer.allocate(Remote.LARGE + 1));
      }
      DeviceMemoryBuffer.allocate(2L * Remote.LARGE).close();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"endpoint", "worker"})
  void memoryThatAPeerMayYetWriteStaysOutOfReuse(String receiver) throws Exception {
    Child.jvm(Forced.class, receiver).run().assertSuccess();
  }

  /** Has a second process echo 256 MiB of device memory. */
  static final class Echo {
    public static void main(String[] args) throws Exception {
      Memory memory = Memory.valueOf(args[0]);
      byte[] data = Bytes.random(256 * MIB);
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer =
              new Remote(
                  worker, memory == Memory.POOL ? Remote.Part.ECHO_FROM_POOL : Remote.Part.ECHO);
          MemoryBuffer buffer = Memory.fill(memory.allocate(data.length), data)) {
        peer.endpoint.amSend(buffer);
        AmMessage echo = peer.endpoint.amRecv().await(PATIENCE);
        assertInstanceOf(DeviceMemoryBuffer.class, echo.buffer());
        assertArrayEquals(data, Bytes.take(echo));
        assertTrue(peer.endpoint.transports().contains("cuda_ipc"));
      }
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"PLAIN", "POOL"})
  void activeMessagesCrossByCudaIpc(Memory memory) throws Exception {
    Child.jvm(Echo.class, "" + memory).options("-Xmx2g").run().assertSuccess();
  }
}
