package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.ucx.Pair.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Peers that connect by worker address, and send before this side has connected back. */
class StrangerTest {
  /** Large enough for the worker to count it as unclaimed at once. */
  private static final byte[] MESSAGE = Bytes.random(100_000);

  private static final byte[] STREAM = Bytes.random(5000);

  private static Context context(String transports) {
    return Context.builder().config("TLS", transports).config("KEEPALIVE_INTERVAL", "50ms").build();
  }

  private static Endpoint introduce(Worker from, Address to) {
    Endpoint endpoint = from.connect(to);
    endpoint.streamSend(STREAM);
    endpoint.amSend(MESSAGE).await(PATIENCE);
    return endpoint;
  }

  /** Sends from several endpoints, so that UCX has several to reuse. */
  static final class Doomed {
    public static void main(String[] args) throws Exception {
      Worker worker = Context.create().createWorker();
      for (int i = 0; i < 8; i++) {
        introduce(worker, Remote.address(args[0]));
      }
      System.out.println("sent");
      System.in.read();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"all", "tcp"})
  void theMessagesOfOneThatDiesAreFreedAndReachNoOtherEndpoint(String transports) throws Exception {
    try (Context context = context(transports);
        Worker worker = context.createWorker();
        Worker next = context.createWorker();
        Child doomed = Child.jvm(Doomed.class, Remote.hex(worker)).start()) {
      doomed.awaitLine("sent");
      eventually(() -> worker.unclaimedBytes() > 7L * MESSAGE.length);
      doomed.kill();
      eventually(() -> worker.unclaimedBytes() < MESSAGE.length);
      for (byte i = 0; i < 16; i++) {
        byte[] own = {i};
        Endpoint early = i % 2 == 0 ? worker.connect(next.address()) : null;
        Endpoint far = next.connect(worker.address());
        Request.awaitAll(List.of(far.amSend(own), far.streamSend(own), far.flush()), PATIENCE);
        Endpoint near = early != null ? early : worker.connect(next.address());
        assertArrayEquals(own, Bytes.take(near.amRecv().await(PATIENCE)));
        byte[] streamed = new byte[1];
        near.streamRecv(streamed).await(PATIENCE);
        assertArrayEquals(own, streamed);
        assertFalse(near.amProbe());
      }
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"all", "tcp", "sm"})
  void whatOneSentBeforeItClosedWaitsForItsOwnAddress(String transports) {
    try (Context context = context(transports);
        Worker worker = context.createWorker();
        Worker other = context.createWorker()) {
      Address address;
      try (Worker gone = context.createWorker()) {
        address = gone.address();
        introduce(gone, worker.address());
      }
      try (Endpoint unrelated = worker.connect(other.address())) {
        unrelated.flush().await(PATIENCE);
        assertFalse(unrelated.amProbe());
      }
      Endpoint back = worker.connect(address);
      assertArrayEquals(MESSAGE, Bytes.take(back.amRecv().await(PATIENCE)));
      byte[] streamed = new byte[STREAM.length];
      back.streamRecv(streamed).await(PATIENCE);
      assertArrayEquals(STREAM, streamed);
      assertThrows(ConnectionResetException.class, () -> back.amRecv().await(PATIENCE));
    }
  }

  @Test
  void aStreamKeepsItsOrderAcrossTheConnectionBack() {
    byte[] bytes = Bytes.random(3 * STREAM.length);
    try (Context context = Context.create();
        Worker worker = context.createWorker();
        Worker stranger = context.createWorker()) {
      Endpoint far = introduce(stranger, worker.address());
      far.streamSend(bytes);
      eventually(() -> worker.unclaimedBytes() >= MESSAGE.length + STREAM.length + bytes.length);
      Endpoint near = worker.connect(stranger.address());
      far.streamSend(bytes);
      for (byte[] expected : List.of(STREAM, bytes, bytes)) {
        byte[] streamed = new byte[expected.length];
        near.streamRecv(streamed).await(PATIENCE);
        assertArrayEquals(expected, streamed);
      }
    }
  }

  @Test
  void aConnectionThatFailsLeavesTheOthersMessagesAlone() {
    try (Context context = Context.create();
        Worker worker = context.createWorker();
        Worker innocent = context.createWorker();
        Worker odd = context.createWorker()) {
      introduce(innocent, worker.address());
      odd.connect(worker.address(), false).amSend(MESSAGE).await(PATIENCE);
      assertThrows(UnsupportedException.class, () -> worker.connect(odd.address()));
      Endpoint back = worker.connect(innocent.address());
      assertArrayEquals(MESSAGE, Bytes.take(back.amRecv().await(PATIENCE)));
      assertFalse(back.amProbe());
    }
  }

  @Test
  void aDelayedStreamToTheWorkerItselfArrives() {
    try (Context context = Context.create();
        Worker worker = context.workerBuilder().delayedSubmission(true).build()) {
      Endpoint self = worker.connect(worker.address(), false);
      byte[] streamed = new byte[STREAM.length];
      Request<?> receive = self.streamRecv(streamed);
      self.streamSend(STREAM);
      receive.await(PATIENCE);
      assertArrayEquals(STREAM, streamed);
    }
  }

  @Test
  void aForcedCloseReachesAPeerThatHasNoSocketToSeeItBy() {
    try (Context context = context("sm");
        Worker worker = context.createWorker()) {
      Worker peer = context.createWorker();
      Endpoint near = worker.connect(peer.address());
      Endpoint far = introduce(peer, worker.address());
      near.amRecv().await(PATIENCE).close();
      far.tagSend(MESSAGE, Pair.TAG);
      peer.close(Duration.ZERO);
      eventually(() -> !near.isAlive());
      assertEquals(ConnectionResetException.class, near.error().orElseThrow().getClass());
    }
  }
}
