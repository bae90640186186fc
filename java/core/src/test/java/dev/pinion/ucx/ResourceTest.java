package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.pause;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.testing.Child;
import dev.pinion.testing.Usage;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Memory, descriptors and processor time stay within bounds. */
class ResourceTest {
  private static final Duration LONG = Duration.ofSeconds(150);

  private static long residentMib() {
    return Usage.now().residentBytes() >> 20;
  }

  /** Asks for nothing until its sender has stalled. */
  static final class Paused {
    public static void main(String[] args) throws Exception {
      long limit = 32 << 20;
      try (Context context = Context.create();
          Worker worker = context.workerBuilder().maxUnclaimedBytes(limit).build();
          HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(64);
          Remote sender = new Remote(worker, Remote.Part.FLOOD)) {
        long before = residentMib();
        eventually(() -> worker.unclaimedBytes() > limit);
        pause(Duration.ofSeconds(1));
        assertTrue(worker.unclaimedBytes() < 2.2 * limit, worker.unclaimedBytes() + " bytes");
        assertTrue(
            residentMib() - before < 3 * limit >> 20, before + " MiB grew to " + residentMib());
        for (long i = 0; i < Remote.FLOOD; i++) {
          sender.endpoint.tagRecv(buffer, TAG).await(PATIENCE);
          assertEquals(i, buffer.getLong(0));
        }
      }
    }
  }

  @Test
  void aPausedReceiverHoldsItsSenderBackAndLosesNothing() throws Exception {
    Child.jvm(Paused.class).options("-Xmx64m").deadline(LONG).run().assertSuccess();
  }

  /** Sends more tiny messages than its heap has room for, and receives them once they stall. */
  static final class Crowded {
    public static void main(String[] args) {
      try (Pair pair = new Pair()) {
        AmOptions options = AmOptions.DEFAULT.withHeader(new byte[Integer.parseInt(args[0])]);
        int sent = 0;
        try {
          while (true) {
            sent++;
            pair.client.amSend(new byte[16], options).await(Duration.ofMillis(200));
          }
        } catch (TimedOutException stalled) {
          for (int i = 0; i < sent; i++) {
            pair.await(pair.server.amRecv()).close();
          }
        }
      }
    }
  }

  @ParameterizedTest
  @CsvSource({"0, false", "0, true", "4096, false"})
  void unclaimedMessagesCannotFillASmallHeap(String header, boolean debug) throws Exception {
    Child.jvm(Crowded.class, header)
        .options("-Xmx24m", "-XX:+ExitOnOutOfMemoryError", "-Dpinion.refcount.debug=" + debug)
        .run()
        .assertSuccess();
  }

  @Test
  void smallActiveMessagesAndStreamsAreHeldBackToo() {
    for (boolean stream : new boolean[] {false, true}) {
      try (Pair pair = new Pair(worker -> worker.maxUnclaimedBytes(1 << 20))) {
        Queue<Request<Void>> sends = new ArrayDeque<>();
        for (int i = 0; i < 5000; i++) {
          sends.add(
              stream ? pair.client.streamSend(new byte[2000]) : pair.client.amSend(new byte[2000]));
        }
        assertThrows(
            TimedOutException.class, () -> Request.awaitAll(sends, Duration.ofMillis(300)));
        assertTrue(pair.serverWorker.unclaimedBytes() < 3 << 19);
        // A transfer that cannot end raises the bound, and does not lift it.
        pair.server.tagSend(new byte[100_000], TAG);
        assertThrows(
            TimedOutException.class, () -> Request.awaitAll(sends, Duration.ofMillis(300)));
        assertTrue(pair.serverWorker.unclaimedBytes() < 5 << 20);
        for (int i = 0; i < 5000; i++) {
          if (stream) {
            pair.await(pair.server.streamRecv(new byte[2000]));
          } else {
            pair.await(pair.server.amRecv()).close();
          }
        }
        Request.awaitAll(sends, PATIENCE);
      }
    }
  }

  @Test
  void anIdleWorkerSleepsAfterItsClientLeaves() {
    try (Pair pair = new Pair()) {
      pair.client.amSend(new byte[100_000]);
      pair.await(pair.server.amRecv()).close();
      pair.client.close();
      long thread = pair.serverWorker.progressThread().orElseThrow().getId();
      long before = ManagementFactory.getThreadMXBean().getThreadCpuTime(thread);
      pause(Duration.ofSeconds(5));
      long used = ManagementFactory.getThreadMXBean().getThreadCpuTime(thread) - before;
      assertTrue(used < Duration.ofMillis(50).toNanos(), used + " ns in 5 s");
    }
  }

  @Test
  void noEventIsSleptThroughWithNoTimerToHelp() throws Exception {
    Random random = new Random(4);
    try (Pair pair =
            new Pair(Context.builder().config("KEEPALIVE_INTERVAL", "60m"), worker -> worker);
        HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(20_000)) {
      Semaphore arrived = new Semaphore(0);
      AmCallbackId id = AmCallbackId.of("test", 1);
      pair.serverWorker.registerAmCallback(
          id,
          message -> {
            message.close();
            arrived.release();
          });
      for (int i = 0; i < 10_000; i++) {
        // The pauses straddle the time after which a worker goes to sleep.
        pause(Duration.ofNanos(random.nextInt(i % 50 == 0 ? 3_000_000 : 200_000)));
        pair.client.amSend(buffer, 0, i % 10 == 0 ? 20_000 : 8, AmOptions.DEFAULT.withCallback(id));
        assertTrue(arrived.tryAcquire(30, TimeUnit.SECONDS), "message " + i);
      }
    }
  }
}
