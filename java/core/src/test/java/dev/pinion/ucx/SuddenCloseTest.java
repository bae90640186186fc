package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.ucx.Pair.ANY_PORT;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Closes at which UCX 1.22 by itself crashes. Only the test's thread drives the workers, so each
 * close comes at the same step every time. {@link RepairsTest} has the cases that need a process.
 */
class SuddenCloseTest {
  private final Context.Builder settings = Context.builder();
  private final List<Worker> open = new ArrayList<>();
  private final Deque<Endpoint> accepted = new ArrayDeque<>();

  @AfterEach
  void closeAll() {
    List.copyOf(open).forEach(this::close);
  }

  private Worker worker() {
    try (Context context = settings.build()) {
      Worker worker = context.createWorker(ProgressMode.CALLER);
      open.add(worker);
      return worker;
    }
  }

  private void close(Worker worker) {
    open.remove(worker);
    worker.close(Duration.ZERO);
  }

  private void driveUntil(BooleanSupplier condition) {
    eventually(
        () -> {
          open.forEach(Worker::progress);
          return condition.getAsBoolean();
        });
  }

  private void finish(Request<?>... requests) {
    driveUntil(() -> List.of(requests).stream().allMatch(Request::isCompleted));
  }

  private Endpoint connect(Worker client, Worker server) {
    int before = accepted.size();
    Listener listener = server.listen(ANY_PORT, request -> accepted.add(request.accept()));
    Endpoint endpoint = client.connect(listener.address());
    driveUntil(() -> accepted.size() > before);
    finish(endpoint.flush(), accepted.getLast().flush());
    return endpoint;
  }

  private void assertPassesAMessage(Endpoint from, Worker to) {
    Request<TagInfo> receive = to.tagRecv(new byte[9], Tag.of(99), TagMask.FULL);
    finish(from.tagSend(new byte[5], Tag.of(99)), receive);
    assertEquals(5, receive.await().length());
  }

  private void aPeerGoesBeforeItsConnectionByAddressIsRead(String transports) {
    settings.config("TLS", transports);
    Worker worker = worker();
    Worker peer = worker();
    // From now on the test reads the worker's connections, and not UCX's own thread.
    Endpoint survivor = worker().connect(worker.address());
    assertPassesAMessage(worker.connect(open.get(2).address()), open.get(2));
    assertPassesAMessage(survivor, worker);
    for (int i = 0; i < 3; i++) {
      peer.connect(worker.address()).amSend(new byte[2000]);
    }
    close(peer);
    assertPassesAMessage(survivor, worker);
  }

  private void aWorkerClosesWhileAnotherSendsFromTheSameMemory() {
    Worker receiver = worker();
    try (Context context = settings.build();
        HostMemoryBuffer buffer = HostMemoryBuffer.allocate(Bytes.MIB)) {
      open.addAll(Pair.times(2, i -> context.createWorker(ProgressMode.CALLER)));
      Request<?> aborted = connect(open.get(1), receiver).tagSend(buffer, Tag.of(0));
      Request<?> kept = connect(open.get(2), receiver).tagSend(buffer, TAG);
      close(open.get(1));
      assertTrue(aborted.error().isPresent());
      finish(kept, receiver.tagRecv(new byte[Bytes.MIB], TAG, TagMask.FULL));
      kept.await();
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aConnectionIsResetBeforeItsPutsOrGetsAreAnswered(boolean puts) {
    settings.config("TLS", "tcp");
    Worker peer = worker();
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocate(Bytes.MIB);
        Context context = settings.build();
        MemoryHandle handle = context.register(buffer)) {
      open.add(context.createWorker(ProgressMode.CALLER));
      Endpoint endpoint = connect(peer, open.get(1));
      RemoteKey key = handle.remoteKey();
      finish(endpoint.memGet(new byte[1], key, 0));
      byte[] one = new byte[1];
      Pair.times(20, i -> puts ? endpoint.memPut(one, key, 0) : endpoint.memGet(one, key, 0));
      close(peer);
      driveUntil(() -> !accepted.getLast().isAlive());
    }
  }

  private void aWorkerClosesWithMoreDirectCopiesQueuedThanItWaitsFor() {
    Worker reader = worker();
    try (HostMemoryBuffer out = HostMemoryBuffer.allocateRaw(64 * Bytes.MIB);
        HostMemoryBuffer in = HostMemoryBuffer.allocateRaw(64 * Bytes.MIB)) {
      Endpoint sender = worker().connect(reader.address(), false);
      Pair.times(400, i -> sender.tagSend(out, TAG));
      assertPassesAMessage(sender, reader);
      List<Request<TagInfo>> receives = Pair.times(400, i -> reader.tagRecv(in, TAG, TagMask.FULL));
      close(reader);
      assertTrue(receives.stream().allMatch(Request::isCompleted));
    }
  }

  @Test
  void aPeerGoesAtAnyStepOfAConnectionWhileSendsWaitForItsLanes() {
    for (int round = 0; round < 24; round++) {
      List<Worker> sides = List.of(worker(), worker());
      accepted.clear();
      Listener listener = sides.get(1).listen(ANY_PORT, request -> accepted.add(request.accept()));
      List<Request<?>> sends = new ArrayList<>();
      sends.add(sides.get(0).connect(listener.address()).amSend(new byte[2000]));
      for (int step = 0; step < 3 + round / 4; step++) {
        // UCX's own thread has a part in each step.
        Checks.pause(Duration.ofMillis(1));
        sides.get(step % 2).progress();
        accepted.forEach(endpoint -> sends.add(endpoint.amSend(new byte[2000])));
      }
      Checks.pause(Duration.ofMillis(1));
      close(sides.get(round % 2));
      sends.forEach(this::finish);
      closeAll();
    }
  }

  @Test
  void aSenderMayStillWriteOverTcpToReceivesThatAskForIt() {
    settings.config("TLS", "tcp").config("RNDV_SCHEME", "put_zcopy");
    Worker receiver = worker();
    Endpoint endpoint = connect(worker(), receiver);
    List<byte[]> messages = Pair.times(40, i -> Bytes.random(9000 + i * i * 1000));
    List<byte[]> copies = Pair.times(40, i -> new byte[messages.get(i).length]);
    messages.forEach(message -> endpoint.tagSend(message, TAG));
    Pair.times(40, i -> receiver.tagRecv(copies.get(i), TAG, TagMask.FULL)).forEach(this::finish);
    assertArrayEquals(messages.toArray(), copies.toArray());
  }

  static final class Strict {
    public static void main(String[] args) {
      List<Consumer<SuddenCloseTest>> cases =
          List.of(
              test -> test.aPeerGoesBeforeItsConnectionByAddressIsRead("all"),
              test -> test.aPeerGoesBeforeItsConnectionByAddressIsRead("posix,tcp"),
              SuddenCloseTest::aWorkerClosesWhileAnotherSendsFromTheSameMemory,
              SuddenCloseTest::aWorkerClosesWithMoreDirectCopiesQueuedThanItWaitsFor);
      for (Consumer<SuddenCloseTest> each : cases) {
        SuddenCloseTest test = new SuddenCloseTest();
        each.accept(test);
        test.closeAll();
      }
      // Lets the log catch up.
      Checks.pause(Duration.ofMillis(100));
    }
  }

  /** These need a process with UCX's cache of registrations, in which a wild read is fatal. */
  @Test
  void closesLeaveNoWildPointerAndNoFalseAlarm() throws Exception {
    String output =
        Child.jvm(Strict.class)
            .env("UCX_MEM_EVENTS", "y")
            .env("MALLOC_ARENA_MAX", "1")
            .run()
            .assertSuccess();
    assertFalse(output.matches("(?s).*(shmat|FIFO|mpool|ptr hash).*"), output);
  }
}
