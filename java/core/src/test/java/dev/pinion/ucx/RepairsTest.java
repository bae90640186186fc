package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Cases in which UCX 1.22 by itself crashes or hangs. */
class RepairsTest {
  private final Context context = Context.builder().config("KEEPALIVE_INTERVAL", "50ms").build();
  private final Worker worker = context.createWorker();

  @AfterEach
  void close() {
    worker.close(Duration.ZERO);
    context.close();
  }

  /** Drives its worker only as far as its part needs. */
  static final class Peer {
    public static void main(String[] args) throws Exception {
      Worker worker = Context.create().createWorker(ProgressMode.CALLER);
      System.out.println("at " + Remote.hex(worker));
      switch (args[0]) {
        case "put" -> put(worker.connect(Remote.address(args[1])), args[2]);
        case "fault" -> fault(worker.connect(Remote.address(args[1])), args[2], args[3]);
        default -> {}
      }
      System.out.println("played");
      System.in.read();
    }

    /** Asks for more answers than its queue holds, and reads none. */
    private static void put(Endpoint endpoint, String hex) {
      RemoteKey key = RemoteKey.fromBytes(HexFormat.of().parseHex(hex));
      endpoint.memGet(new byte[1], key, 0).await();
      for (int i = 0; i < 300; i++) {
        endpoint.memPut(new byte[1], key, 0);
        endpoint.memGet(new byte[(int) key.size()], key, 0);
        Checks.pause(Duration.ofNanos(100_000));
      }
    }

    /** Dies as UCX copies a message into the receiver's queue, from a file that has shrunk. */
    private static void fault(Endpoint endpoint, String path, String greet) throws Exception {
      // Only an active message gives the receiver an endpoint to this side.
      byte[] hello = new byte[1];
      (Boolean.parseBoolean(greet) ? endpoint.amSend(hello) : endpoint.tagSend(hello, Tag.of(0)))
          .await();
      Checks.pause(Duration.ofMillis(50));
      try (FileChannel file = FileChannel.open(Path.of(path), READ, WRITE)) {
        ByteBuffer mapped = file.map(FileChannel.MapMode.READ_WRITE, 0, 4000);
        file.truncate(0);
        endpoint.tagSend(mapped, TAG).await();
      }
    }
  }

  private Endpoint connectTo(Child peer) throws InterruptedException {
    return worker.connect(Remote.address(peer.awaitLine("at ")));
  }

  @Test
  void aPeerThatDiesBeforeItHasAnsweredIsMissed() throws Exception {
    try (Child peer = Child.jvm(Peer.class, "idle").start()) {
      Endpoint endpoint = connectTo(peer);
      Request<?> send = endpoint.amSend(new byte[100_000]);
      peer.kill();
      eventually(() -> send.isCompleted() && !endpoint.isAlive());
    }
  }

  @Test
  void aPeerThatDiesWithItsQueueFullOfAnswersLeavesNothingBehind() throws Exception {
    try (PinnedPool pool = PinnedPool.builder(1 << 20).build()) {
      try (HostMemoryBuffer buffer = pool.allocate(50_002);
          MemoryHandle handle = context.register(buffer)) {
        // UCX reuses these requests for its answers, and reads their lengths as data types.
        Pair.times(1000, i -> worker.tagRecv(buffer, TAG, TagMask.FULL)).forEach(Request::cancel);
        String key = HexFormat.of().formatHex(handle.remoteKey().toBytes());
        try (Child peer = Child.jvm(Peer.class, "put", Remote.hex(worker), key).start()) {
          Endpoint endpoint = connectTo(peer);
          peer.awaitLine("played");
          Request<?> receive = endpoint.tagRecv(buffer, TAG);
          Request<?> send = endpoint.streamSend(buffer);
          peer.kill();
          eventually(() -> receive.isCompleted() && send.isCompleted());
        }
      }
      eventually(() -> pool.getStatistics().usedBytes() == 0);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aPeerThatDiesInMidMessageDoesNotBlockTheOthers(boolean known, @TempDir Path folder)
      throws Exception {
    String file = Files.createFile(folder.resolve("shrinking")).toString();
    Child.Builder faulty =
        Child.jvm(Peer.class, "fault", Remote.hex(worker), file, "" + known)
            .options("-XX:+SuppressFatalErrorMessage", "-XX:-CreateCoredumpOnCrash");
    try (Worker other = context.createWorker()) {
      Endpoint survivor = other.connect(worker.address());
      assertNotEquals(0, faulty.run().exitCode());
      // These go round the queue several times.
      for (int i = 0; i < 1000; i++) {
        survivor.tagSend(new byte[i], TAG);
        assertEquals(i, worker.tagRecv(new byte[4000], TAG, TagMask.FULL).await(PATIENCE).length());
      }
    }
  }

  @Test
  void aClientThatHasYetToAskIsTurnedAwayByAListenerThatCloses() {
    try (Worker slow = context.createWorker(ProgressMode.CALLER)) {
      for (int i = 0; i < 10; i++) {
        Listener listener = worker.listen(loopback(0), ConnectionRequest::accept);
        Request<?> flush = slow.connect(listener.address()).flush();
        Checks.pause(Duration.ofMillis(5));
        listener.close();
        assertThrows(UcxException.class, () -> flush.await(PATIENCE));
        assertTrue(flush.isCompleted());
      }
    }
  }

  @Test
  void anEndpointTakesAKeyAndDescribesItselfBeforeAndAfterItIsConnected() {
    try (Worker client = context.createWorker();
        HostMemoryBuffer buffer = Bytes.host(new byte[] {7});
        MemoryHandle handle = context.register(buffer)) {
      Listener listener = worker.listen(loopback(0), ConnectionRequest::accept);
      Endpoint endpoint = client.connect(listener.address());
      assertFalse(endpoint.info().isEmpty());
      RemoteKey key = handle.remoteKey();
      for (byte[] got : List.of(new byte[1], new byte[1])) {
        endpoint.memGet(got, key, 0).await(PATIENCE);
        assertEquals(7, got[0]);
      }
      assertTrue(endpoint.info().contains("lane["), endpoint.info());
    }
  }
}
