package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class ActiveMessageTest {
  private static final AmCallbackId CALLBACK = AmCallbackId.of("test", 42);
  private static final AmOptions TO_CALLBACK = AmOptions.DEFAULT.withCallback(CALLBACK);

  /** Small and large in turn, so that a small one could overtake. */
  private static byte[] message(int index) {
    return Bytes.random(index % 2 == 0 ? 300_000 : 10, index);
  }

  @ParameterizedTest
  @EnumSource
  void messagesKeepTheirOrderAndHeaders(Pair.Kind kind) {
    try (Pair pair = kind.open()) {
      List<AmMessage> called = new CopyOnWriteArrayList<>();
      pair.serverWorker.registerAmCallback(CALLBACK, called::add);
      var early = Pair.times(5, i -> pair.server.amRecv());
      for (int i = 0; i < 10; i++) {
        byte[] header = Bytes.random(i == 9 ? AmOptions.MAX_HEADER_BYTES : i);
        pair.client.amSend(message(i), AmOptions.DEFAULT.withHeader(header));
        pair.client.amSend(message(i), TO_CALLBACK.withHeader(header));
      }
      pair.driveUntil(() -> called.size() == 10);
      assertTrue(pair.server.amProbe());
      for (int i = 0; i < 10; i++) {
        for (AmMessage message :
            List.of(called.get(i), pair.await(i < 5 ? early.get(i) : pair.server.amRecv()))) {
          assertArrayEquals(
              Bytes.random(i == 9 ? AmOptions.MAX_HEADER_BYTES : i), message.header());
          assertSame(pair.server, message.endpoint().orElseThrow());
          assertTrue(((HostMemoryBuffer) message.buffer()).isPinned());
          assertArrayEquals(message(i), Bytes.take(message));
        }
      }
      assertFalse(pair.server.amProbe());
    }
  }

  @Test
  void aCancelledReceiveSwallowsNothing() {
    try (Pair pair = new Pair()) {
      Request<AmMessage> cancelled = pair.server.amRecv();
      assertEquals(1, pair.server.cancelInflightRequests());
      assertThrows(CanceledException.class, cancelled::await);
      pair.client.amSend(message(1));
      assertArrayEquals(message(1), Bytes.take(pair.await(pair.server.amRecv())));
    }
  }

  @Test
  void anAllocatorSuppliesSmallAndLargeMessagesAndItsFailureCostsOnlyOne() {
    try (Pair pair = new Pair();
        PinnedPool pool = PinnedPool.builder(1 << 20).build()) {
      pair.serverWorker.registerAmAllocator(
          MemoryType.HOST,
          size -> {
            if (size == 77_777) {
              throw new AssertionError("not that size");
            }
            return pool.allocate(size + 1000);
          });
      pair.await(pair.client.amSend(new byte[77_777]));
      Exception refusal =
          assertThrows(NoMemoryException.class, () -> pair.await(pair.server.amRecv()));
      assertTrue(refusal.getMessage().contains("not that size"), refusal.getMessage());
      for (int i = 0; i < 2; i++) {
        pair.client.amSend(message(i));
        AmMessage message = pair.await(pair.server.amRecv());
        assertTrue(pool.getStatistics().usedBytes() > message(i).length);
        assertArrayEquals(message(i), Bytes.take(message));
      }
      assertEquals(0, pool.getStatistics().usedBytes());
    }
  }

  @Test
  void badNamesAndHeadersAreRefusedAndAnUnknownCallbackHarmsNothing() {
    try (Pair pair = new Pair()) {
      assertThrows(IllegalArgumentException.class, () -> AmCallbackId.of("x".repeat(64), 0));
      assertThrows(
          IllegalArgumentException.class, () -> AmOptions.DEFAULT.withHeader(new byte[4097]));
      Worker worker = pair.serverWorker;
      assertThrows(
          IllegalArgumentException.class,
          () -> worker.registerAmCallback(AmCallbackId.of("ucxx", 1), m -> {}));
      worker.registerAmCallback(CALLBACK, AmMessage::close);
      assertThrows(
          IllegalArgumentException.class, () -> worker.registerAmCallback(CALLBACK, m -> {}));
      assertTrue(worker.unregisterAmCallback(CALLBACK));

      pair.await(pair.client.amSend(message(0), TO_CALLBACK));
      pair.await(pair.client.amSend(message(1), TO_CALLBACK));
      pair.client.amSend(message(3));
      assertArrayEquals(message(3), Bytes.take(pair.await(pair.server.amRecv())));
    }
  }

  @Test
  void aMessagePastTheLimitFailsItsReceive() {
    try (Pair pair = new Pair(worker -> worker.maxMessageBytes(100_000))) {
      pair.client.amSend(message(0));
      pair.client.amSend(message(1));
      assertThrows(ExceedsLimitException.class, () -> pair.await(pair.server.amRecv()));
      assertArrayEquals(message(1), Bytes.take(pair.await(pair.server.amRecv())));
    }
  }

  @Test
  void largeMessagesThatNobodyClaimsWaitAtTheSender() {
    try (Pair pair = new Pair(worker -> worker.maxUnclaimedBytes(2 << 20))) {
      var sends = Pair.times(20, i -> pair.client.amSend(message(2 * i)));
      pair.await(sends.get(2));
      assertThrows(TimedOutException.class, () -> sends.get(19).await(Duration.ofMillis(200)));
      assertTrue(pair.serverWorker.unclaimedBytes() <= 2 << 20);
      for (int i = 0; i < 20; i++) {
        assertArrayEquals(message(2 * i), Bytes.take(pair.await(pair.server.amRecv())));
      }
      Request.awaitAll(sends, Pair.PATIENCE);
    }
  }

  @Test
  void aSlowCallbackHoldsItsSenderBackAndGetsMessagesOfAnySize() {
    try (Pair pair = new Pair(worker -> worker.maxUnclaimedBytes(1 << 20));
        HostMemoryBuffer large = HostMemoryBuffer.allocateRaw(2 << 20)) {
      Semaphore turns = new Semaphore(0);
      Semaphore served = new Semaphore(0);
      pair.serverWorker.registerAmCallback(
          CALLBACK,
          message -> {
            turns.acquireUninterruptibly();
            message.close();
            served.release();
          });
      var sends = Pair.times(10, i -> pair.client.amSend(large, TO_CALLBACK));
      assertThrows(TimedOutException.class, () -> sends.get(3).await(Duration.ofMillis(200)));
      turns.release(10);
      eventually(() -> served.availablePermits() == 10);
    }
  }

  @Test
  void messagesByAddressWaitForTheEndpointBack() {
    try (Context context = Context.create();
        Worker first = context.createWorker();
        Worker second = context.createWorker()) {
      Endpoint forth = first.connect(Address.fromBytes(second.address().toBytes()));
      forth.amSend(message(0)).await(Pair.PATIENCE);
      forth.streamSend(message(1)).await(Pair.PATIENCE);
      forth.amSend(message(2)).await(Pair.PATIENCE);
      Endpoint back = second.connect(first.address());
      assertArrayEquals(message(0), Bytes.take(back.amRecv().await(Pair.PATIENCE)));
      assertArrayEquals(message(2), Bytes.take(back.amRecv().await(Pair.PATIENCE)));
      byte[] streamed = new byte[10];
      back.streamRecv(streamed).await(Pair.PATIENCE);
      assertArrayEquals(message(1), streamed);

      Request<?> unanswered = forth.amRecv();
      back.close();
      assertThrows(ConnectionResetException.class, () -> unanswered.await(Pair.PATIENCE));
    }
  }
}
