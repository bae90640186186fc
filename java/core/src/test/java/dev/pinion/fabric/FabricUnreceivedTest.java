package dev.pinion.fabric;

import static dev.pinion.fabric.Pair.PATIENCE;
import static dev.pinion.fabric.Pair.fill;
import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.async;
import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.fabric.Journal.Disconnected;
import dev.pinion.fabric.Journal.Done;
import dev.pinion.fabric.Journal.Failed;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.RequiresFabric;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;

/** Messages that find no receive. */
@RequiresFabric
@Timeout(60)
class FabricUnreceivedTest {
  /** A close that waited this out would fail the test. */
  private static final Duration FOREVER = Duration.ofHours(1);

  private static final MessageType UNHEEDED = MessageType.IGNORED.onFailure((to, id, cause) -> {});

  /** One small message, more of them than the receiver keeps, and large ones. */
  static Stream<Arguments> strays() {
    return Stream.of(Provider.TCP, Provider.NET)
        .flatMap(
            provider ->
                Stream.of(
                    Arguments.of(provider, 1, 0),
                    Arguments.of(provider, 300, 64 << 10),
                    Arguments.of(provider, 2, 8 * MIB)));
  }

  private static void sendBothWays(Pair pair, int count, int length) {
    send(pair, pair.left, pair.toRight, count, length);
    send(pair, pair.right, pair.toLeft, count, length);
  }

  private static void send(Pair pair, Fabric from, FabricEndpoint to, int count, int length) {
    MemoryRegion source = pair.allocate(from, length + count);
    fill(source);
    for (int i = 0; i < count; i++) {
      to.postSend(source, i, length, i, i, UNHEEDED);
    }
  }

  @ParameterizedTest
  @MethodSource("strays")
  void thePeersDoNotDelayAClose(Provider provider, int count, int length) throws Exception {
    try (Pair pair = new Pair(provider)) {
      send(pair, pair.right, pair.toLeft, count, length);
      pair.toLeft.postEmptyRecv(1, pair.atRight.type);
      pair.toRight.postEmptySend(0, 2, UNHEEDED);
      assertTrue(pair.toRight.close(FOREVER));
      assertEquals(new Done("receive", 1, 2, 0), pair.atRight.next());
      assertFalse(pair.toLeft.close(FOREVER));
    }
  }

  @ParameterizedTest
  @MethodSource("strays")
  void twoClosesDoNotWaitForEachOther(Provider provider, int count, int length) throws Exception {
    try (Pair pair = new Pair(provider)) {
      sendBothWays(pair, count, length);
      CompletableFuture<Boolean> theirs = async(() -> pair.toLeft.close(FOREVER));
      assertFalse(pair.toRight.close(FOREVER));
      assertFalse(theirs.get());
    }
  }

  @ParameterizedTest
  @MethodSource("strays")
  void theyKeepNoClosedRegionAndArriveLater(Provider provider, int count, int length)
      throws Exception {
    try (Pair pair = new Pair(provider);
        PinnedPool pool = PinnedPool.builder(MIB).withoutGpu().build()) {
      sendBothWays(pair, count, length);
      for (Fabric fabric : List.of(pair.left, pair.right)) {
        try (HostMemoryBuffer buffer = pool.tryAllocate(4096);
            MemoryRegion region = fabric.register(buffer)) {
          region.remote();
        }
      }
      eventually(() -> pool.getStatistics().usedBytes() == 0);
      byte[] sent = Bytes.random(length + count);
      MemoryRegion target = pair.allocate(pair.right, length + 1);
      CompletableFuture<Boolean> delivered = async(() -> pair.toRight.close(FOREVER));
      pair.atRight.assertQuiet();
      for (int i = 0; i < count; i++) {
        assertFalse(delivered.isDone());
        pair.toLeft.postRecv(target, 1, length, i, pair.atRight.type);
        assertEquals(new Done("receive", i, i, length), pair.atRight.next());
        assertEquals(ByteBuffer.wrap(sent, i, length), target.buffer().asByteBuffer(1, length));
      }
      assertTrue(delivered.get());
    }
  }

  @ParameterizedTest
  @EnumSource
  void workBehindOneKeepsItsOrderAndItsInlineBytes(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion word = pair.allocate(pair.left, 8);
      MemoryRegion target = pair.allocate(pair.right, MIB);
      send(pair, pair.left, pair.toRight, 1, MIB);
      word.buffer().setLong(0, 42);
      pair.toRight.postWrite(word, 0, 8, 1, target.remote(), 0, pair.atLeft.type, true, true);
      word.buffer().setLong(0, 0);
      pair.atLeft.assertQuiet();
      pair.toLeft.postRecv(target, 0, MIB, 0, UNHEEDED);
      assertEquals(new Done("write", 1, 0, 8), pair.atLeft.next());
      assertEquals(42, target.buffer().getLong(0));
    }
  }

  @ParameterizedTest
  @EnumSource
  void anAnswerPassesThoseThatASlowReceiverHasYetToTake(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      int count = 250;
      RemoteMemoryRegion remote = pair.allocate(pair.left, 1).remote();
      send(pair, pair.left, pair.toRight, count, 8);
      MemoryRegion target = pair.allocate(pair.right, 16);
      CountDownLatch answered = new CountDownLatch(1);
      MessageType read = UNHEEDED.onRead((from, id, immediate, length) -> answered.countDown());
      pair.toLeft.postRead(target, 8, 1, 0, remote, 0, read);
      for (int i = 0; !answered.await(20, TimeUnit.MILLISECONDS); i++) {
        assertTrue(i < count - 1, "the answer waited for every message");
        pair.toLeft.postRecv(target, 0, 8, i, pair.atRight.type);
        assertEquals(new Done("receive", i, i, 8), pair.atRight.next());
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void oneThatWasKeptCanBeTooLong(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion target = pair.allocate(pair.right, 16);
      pair.atRight.watch(pair.toLeft);
      send(pair, pair.left, pair.toRight, 2, 9);
      // The answer comes once both messages are out of the way.
      MemoryRegion copy = pair.allocate(pair.left, 1);
      pair.toRight.postRead(copy, 0, 1, 0, target.remote(), 0, pair.atLeft.type);
      assertEquals(new Done("read", 0, 0, 1), pair.atLeft.next());
      pair.toLeft.postRecv(target, 0, 8, 1, pair.atRight.type);
      assertEquals(new Failed(1, Reason.TRUNCATED), pair.atRight.next());
      assertEquals(new Disconnected(Reason.DISCONNECTED), pair.atRight.next());
      assertEquals(0, target.buffer().getLong(8));
      assertFalse(pair.toRight.close(PATIENCE));
    }
  }
}
