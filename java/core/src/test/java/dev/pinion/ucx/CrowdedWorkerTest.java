package dev.pinion.ucx;

import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.testing.Bytes;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Tag matching on a worker with more receives than UCX is given. */
class CrowdedWorkerTest {
  private static final int CROWD = 5000;

  private record Posted(long tag, long mask, byte[] target, Request<TagInfo> request) {}

  private static List<Request<TagInfo>> crowd(Endpoint endpoint) {
    return Pair.times(CROWD, i -> endpoint.tagRecv(new byte[0], Tag.of(1000 + i)));
  }

  @ParameterizedTest
  @EnumSource
  void eachMessageGoesToTheOldestReceiveThatMatches(Pair.Kind kind) {
    Random random = new Random(1);
    try (Pair pair = kind.open()) {
      List<Posted> posted = new ArrayList<>();
      for (int step = 0; step < CROWD + 600; step++) {
        long tag = random.nextInt(10_000);
        long mask = random.nextInt(400) == 0 ? 3 : -1;
        byte[] target = new byte[4];
        posted.add(
            new Posted(
                tag,
                mask,
                target,
                pair.serverWorker.tagRecv(target, Tag.of(tag), TagMask.of(mask))));
        if (step < CROWD) {
          continue;
        }
        long sent = posted.get(posted.size() - 1 - random.nextInt(40)).tag;
        Posted oldest =
            posted.stream().filter(it -> ((it.tag ^ sent) & it.mask) == 0).findFirst().get();
        posted.remove(oldest);
        byte[] data = Bytes.random(4, step);
        pair.client.tagSend(data, Tag.of(sent));
        assertEquals(new TagInfo(Tag.of(sent), 4), pair.await(oldest.request));
        assertArrayEquals(data, oldest.target);
      }
      assertEquals(posted.size(), pair.serverWorker.inflightRequests());
    }
  }

  @ParameterizedTest
  @EnumSource
  void everyWayToReceiveStillWorks(Pair.Kind kind) {
    byte[] data = Bytes.random(100_000);
    try (Pair pair = kind.open();
        HostMemoryBuffer from = Bytes.host(data);
        HostMemoryBuffer to = HostMemoryBuffer.allocateRaw(data.length)) {
      pair.await(pair.client.tagSend(new byte[3], Tag.of(1000 + CROWD - 1)));
      List<Request<TagInfo>> crowd = crowd(pair.server);
      assertThrows(MessageTruncatedException.class, () -> pair.await(crowd.get(CROWD - 1)));

      TransferTest.exchange(pair, data, from, to);
      Request<List<MemoryBuffer>> frames = pair.server.tagMultiRecv(TAG);
      pair.await(pair.client.tagMultiSend(List.of(from, from), TAG));
      for (MemoryBuffer frame : pair.await(frames)) {
        try (frame) {
          assertArrayEquals(data, Bytes.of(frame));
        }
      }
    }
  }

  @Test
  void theReceivesEndWithACancelOrWithTheirPeer() {
    try (Pair pair = new Pair()) {
      List<Request<TagInfo>> crowd = crowd(pair.server);
      Request<TagInfo> cancelled = crowd.remove(CROWD - 2);
      cancelled.cancel();
      assertThrows(CanceledException.class, () -> pair.await(cancelled));
      pair.client.tagSend(new byte[0], Tag.of(1000 + CROWD - 1));
      pair.client.close();
      assertEquals(0, pair.await(crowd.remove(CROWD - 2)).length());
      crowd.forEach(it -> assertThrows(ConnectionResetException.class, () -> pair.await(it)));
    }
  }

  @Test
  void aMessageToTheWorkerItselfNeedsNobodyToWait() throws InterruptedException {
    try (Pair pair = new Pair()) {
      Endpoint self = pair.serverWorker.connect(pair.serverWorker.address(), false);
      pair.await(self.flush());
      crowd(pair.server);
      CountDownLatch arrived = new CountDownLatch(1);
      self.tagRecv(new byte[1], TAG).onCompletion((info, failure) -> arrived.countDown());
      Thread.sleep(50);
      self.tagSend(new byte[1], TAG);
      assertTrue(arrived.await(PATIENCE.toSeconds(), TimeUnit.SECONDS));
    }
  }
}
