package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.pause;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.zip.Deflater;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Peers that die, stop or send nonsense. */
class PeerFailureTest {
  /** Failure detection takes a second or two; the rest allows for a loaded machine. */
  private static final Duration BOUND = Duration.ofSeconds(15);

  private static void assertAllFail(List<? extends Request<?>> requests) {
    for (Request<?> request : requests) {
      assertThrows(UcxException.class, () -> request.await(BOUND));
      assertTrue(request.isCompleted(), "still pending");
    }
  }

  @Test
  void aSameHostPeerGetsSharedMemoryAndItsDeathFailsEveryRequest() throws Exception {
    try (Context context = Context.create();
        Worker worker = context.createWorker();
        Remote peer = new Remote(worker, Remote.Part.IDLE)) {
      Endpoint endpoint = peer.endpoint;
      List<String> transports = endpoint.transports();
      assertTrue(
          transports.contains("sysv") || transports.contains("posix"), transports.toString());
      List<Request<?>> requests =
          List.of(
              endpoint.tagRecv(new byte[1], TAG),
              endpoint.streamRecv(new byte[1]),
              endpoint.amRecv(),
              endpoint.tagMultiRecv(Tag.of(1)),
              endpoint.tagSend(new byte[1 << 20], TAG));
      peer.child.kill();
      assertAllFail(requests);
      assertFalse(endpoint.isAlive());
      assertInstanceOf(ConnectionResetException.class, endpoint.error().orElseThrow());
    }
  }

  /** Prints its worker's address, and waits. */
  static final class Addressed {
    public static void main(String[] args) throws Exception {
      System.out.println("at " + Remote.hex(Context.create().createWorker()));
      System.in.read();
    }
  }

  @Test
  void aPeerKnownByAddressIsMissedAtTheNextKeepAlive() throws Exception {
    try (Context context = Context.create();
        Worker worker = context.createWorker();
        Child peer = Child.jvm(Addressed.class).start()) {
      Endpoint endpoint = worker.connect(Remote.address(peer.awaitLine("at ")));
      endpoint.flush().await(PATIENCE);
      Request<?> receive = endpoint.tagRecv(new byte[1], TAG);
      peer.kill();
      assertAllFail(List.of(receive));
    }
  }

  /** Kills its peer in the middle of large messages, while another thread opens libraries. */
  static final class Survivor {
    public static void main(String[] args) throws Exception {
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer =
              new Remote(
                  worker, Remote.Part.CHURN, child -> child.env("UCX_MEM_EVENTS", args[0]))) {
        CompletableFuture<Void> churn =
            CompletableFuture.runAsync(() -> Remote.churn(peer.endpoint));
        peer.child.awaitLine("churning");
        Thread loader = new Thread(Survivor::loadLibraries);
        loader.start();
        peer.child.kill();
        assertInstanceOf(
            UcxException.class, assertThrows(CompletionException.class, churn::join).getCause());
        loader.join();
      }
    }

    /** Each of these opens one more of the JDK's libraries. */
    private static void loadLibraries() {
      ManagementFactory.getOperatingSystemMXBean().getName();
      new Deflater().end();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"y", "n"})
  void aDeathInMidTransferFailsTheFuturesWithMemoryHooksOnOrOff(String hooks) throws Exception {
    Child.jvm(Survivor.class, hooks).env("UCX_MEM_EVENTS", hooks).run().assertSuccess();
  }

  @Test
  void closingOnAStoppedPeerIsForcedInTimeAndEndsEachRequestOnce() throws Exception {
    try (Context context = Context.create();
        Worker worker = context.createWorker();
        Remote peer = new Remote(worker, Remote.Part.IDLE)) {
      peer.child.signal("STOP");
      AtomicInteger ends = new AtomicInteger();
      var sends =
          Pair.times(
              2000, i -> peer.endpoint.tagSend(new byte[i % 100 == 0 ? 100_000 : 1000], TAG));
      sends.forEach(send -> send.onCompletion((nothing, failure) -> ends.incrementAndGet()));
      long start = System.nanoTime();
      peer.endpoint.close(Duration.ofSeconds(2));
      assertTrue(System.nanoTime() - start < BOUND.toNanos());
      assertInstanceOf(TimedOutException.class, peer.endpoint.error().orElseThrow());
      assertAllFail(List.of(sends.get(0), sends.get(1999)));
      eventually(() -> ends.get() >= sends.size());
      pause(Duration.ofMillis(100));
      assertEquals(sends.size(), ends.get());
    }
  }

  private static Remote eagerPeer(Worker worker) throws Exception {
    return new Remote(worker, Remote.Part.STALL, child -> child.env("UCX_RNDV_THRESH", "1g"));
  }

  /** Has the peer send the start of a message. */
  private static void stall(Worker worker, Remote peer, int kind) throws InterruptedException {
    peer.child.awaitLine("connected");
    peer.endpoint.flush().await(PATIENCE);
    // With this side not reading, the peer gets no further than its transport's queue.
    Runnable start =
        () -> {
          peer.endpoint.tagSend(new byte[0], Tag.of(kind));
          assertDoesNotThrow(() -> peer.child.awaitLine("played"));
        };
    assertTrue(worker.runBeforeProgress(start, PATIENCE));
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aReceiveOfTheWorkerFailsWithItsSenderAndTakesNoOtherAlong(boolean postedLate)
      throws Exception {
    Tag slowTag = Tag.of(8);
    Tag idleTag = Tag.of(9);
    try (Pair pair = new Pair();
        Worker slow = pair.context.createWorker(ProgressMode.CALLER);
        HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(Remote.LARGE);
        Remote peer = eagerPeer(pair.serverWorker)) {
      Worker worker = pair.serverWorker;
      Endpoint fromSlow = slow.connect(worker.address());
      worker.connect(slow.address());
      fromSlow.amSend(new byte[100_000]).await(PATIENCE);
      Request<?> slowReceive = worker.tagRecv(new byte[100_000], slowTag, TagMask.FULL);
      fromSlow.tagSend(new byte[100_000], slowTag);
      var idle = Pair.times(3, i -> worker.tagRecv(new byte[3], idleTag, TagMask.FULL));
      Request<?> early = postedLate ? null : worker.tagRecv(buffer, TAG, TagMask.FULL);
      stall(worker, peer, 0);
      peer.child.kill();
      eventually(() -> !peer.endpoint.isAlive());
      Request<?> stranded = postedLate ? worker.tagRecv(buffer, TAG, TagMask.FULL) : early;

      // Until the slow peer answers, either message may be its.
      assertThrows(TimedOutException.class, () -> slowReceive.await(Duration.ofMillis(1600)));
      eventually(() -> !slow.progress() && stranded.isCompleted());
      assertThrows(ConnectionResetException.class, stranded::await);
      slowReceive.await(PATIENCE);
      for (int i = 0; i < idle.size(); i++) {
        pair.client.tagSend(new byte[i], idleTag);
        assertEquals(i, idle.get(i).await(PATIENCE).length());
      }
    }
  }

  @Test
  void aCloseLetsAMultiFrameMessageFinish() {
    try (Pair pair = new Pair()) {
      Request<List<MemoryBuffer>> frames = pair.server.tagMultiRecv(TAG);
      pair.client.tagSend(framesHeader(1, 10), TAG);
      pair.client.tagSend(new byte[0], Tag.of(1));
      pair.await(pair.server.tagRecv(new byte[0], Tag.of(1)));
      Request<?> closing = pair.server.closeAsync(PATIENCE);
      pair.client.tagSend(new byte[10], TAG);
      pair.await(frames).forEach(MemoryBuffer::close);
      pair.await(closing);
    }
  }

  @Test
  void aRefusedMessageForACallbackFailsNoReceive() {
    try (Pair pair = new Pair(worker -> worker.maxMessageBytes(10))) {
      AmCallbackId id = AmCallbackId.of("test", 1);
      pair.serverWorker.registerAmCallback(id, AmMessage::close);
      pair.client.amSend(new byte[11], AmOptions.DEFAULT.withCallback(id));
      pair.client.amSend(new byte[] {1});
      assertArrayEquals(new byte[] {1}, Bytes.take(pair.await(pair.server.amRecv())));
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 2})
  void aHalfReceivedMessageFailsAndItsBufferWaitsForUcx(int kind) throws Exception {
    try (PinnedPool pool = PinnedPool.builder(Remote.LARGE).build()) {
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer = eagerPeer(worker)) {
        Endpoint endpoint = peer.endpoint;
        HostMemoryBuffer buffer = pool.allocate(Remote.LARGE);
        buffer.setByte(0, (byte) 1);
        Request<?> request =
            kind == 0
                ? endpoint.tagRecv(buffer, TAG)
                : kind == 1 ? endpoint.streamRecv(buffer) : endpoint.amRecv();
        stall(worker, peer, kind);
        eventually(() -> kind == 2 || buffer.getByte(0) == 0);
        buffer.close();
        peer.child.kill();
        assertAllFail(List.of(request));
        if (kind == 0) {
          assertNull(pool.tryAllocate(1), "UCX still has the receive");
        }
      }
      assertEquals(0, pool.getStatistics().usedBytes());
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aCancelledTransferNeverWritesToReusedMemory(boolean get) {
    try (Pair pair = Pair.Kind.CALLER.open();
        PinnedPool pool = PinnedPool.builder(Remote.LARGE + (4 << 20)).build();
        HostMemoryBuffer source = HostMemoryBuffer.allocateRaw(Remote.LARGE);
        MemoryHandle exposed = pair.context.register(source)) {
      Request<?> request;
      try (HostMemoryBuffer target = pool.allocate(Remote.LARGE)) {
        target.setByte(0, (byte) 1);
        source.setByte(0, (byte) 2);
        request =
            get
                ? pair.server.memGet(target, exposed.remoteKey(), 0)
                : pair.server.tagRecv(target, TAG);
        if (!get) {
          pair.client.tagSend(source, TAG);
        }
        pair.driveUntil(() -> target.getByte(0) == 2);
        request.cancel();
      }
      assertFalse(request.isCompleted());
      System.gc();
      byte[] stamp = Bytes.random(1 << 20);
      List<HostMemoryBuffer> stamped = new ArrayList<>();
      for (var next = pool.tryAllocate(stamp.length);
          next != null;
          next = pool.tryAllocate(stamp.length)) {
        next.setBytes(0, stamp, 0, stamp.length);
        stamped.add(next);
      }
      assertEquals(4, stamped.size());
      pair.await(request);
      for (HostMemoryBuffer buffer : stamped) {
        assertArrayEquals(stamp, Bytes.of(buffer));
        buffer.close();
      }
      assertEquals(0, pool.getStatistics().usedBytes());
    }
  }

  @Test
  void aViewOfAClosedBufferKeepsItsMemoryUntilTheEnd() {
    try (Pair pair = new Pair();
        PinnedPool pool = PinnedPool.builder(4096).build()) {
      Request<?> request;
      try (HostMemoryBuffer buffer = pool.allocate(4096)) {
        request = pair.server.tagRecv(buffer.asByteBuffer(), TAG);
      }
      assertNull(pool.tryAllocate(1));
      pair.client.tagSend(new byte[1], TAG);
      pair.await(request);
      assertEquals(0, pool.getStatistics().usedBytes());
    }
  }

  @Test
  void framesPastTheLimitAreDroppedAndTheTagStaysInStep() {
    try (Pair pair = new Pair(worker -> worker.maxMessageBytes(50_000));
        HostMemoryBuffer frame = HostMemoryBuffer.allocateRaw(20_000)) {
      pair.client.tagMultiSend(List.of(frame, frame, frame), TAG);
      pair.client.tagMultiSend(List.of(), TAG);
      assertThrows(ExceedsLimitException.class, () -> pair.await(pair.server.tagMultiRecv(TAG)));
      assertEquals(List.of(), pair.await(pair.server.tagMultiRecv(TAG)));
    }
  }

  private static ByteBuffer framesHeader(long count, long size) {
    return ByteBuffer.allocate(1209)
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(1, count)
        .putLong(409, size);
  }

  @Test
  void absurdFrameHeadersFailOnlyTheirReceive() {
    try (Pair pair = new Pair()) {
      pair.client.tagSend(framesHeader(1, 1L << 50), TAG);
      assertThrows(ExceedsLimitException.class, () -> pair.await(pair.server.tagMultiRecv(TAG)));
      for (ByteBuffer header :
          List.of(framesHeader(Long.MAX_VALUE, 1), framesHeader(1, 1).limit(100))) {
        pair.client.tagSend(header, TAG);
        assertThrows(InvalidParamException.class, () -> pair.await(pair.server.tagMultiRecv(TAG)));
      }
      pair.client.tagSend(framesHeader(1, 1L << 40), Tag.of(1));
      assertThrows(
          ExceedsLimitException.class, () -> pair.await(pair.server.tagMultiRecv(Tag.of(1))));
      pair.client.tagSend(framesHeader(1, 10), TAG);
      pair.client.tagSend(new byte[9], TAG);
      assertThrows(InvalidParamException.class, () -> pair.await(pair.server.tagMultiRecv(TAG)));

      pair.client.tagMultiSend(List.of(), TAG);
      assertEquals(List.of(), pair.await(pair.server.tagMultiRecv(TAG)));
    }
  }
}
