package dev.pinion.soak;

import static dev.pinion.soak.UcxTraffic.driveUntil;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.PinnedPool;
import dev.pinion.memory.Rmm;
import dev.pinion.soak.UcxPeer.Link;
import dev.pinion.soak.UcxPeer.Mode;
import dev.pinion.soak.UcxPeer.Transport;
import dev.pinion.soak.UcxTraffic.Kind;
import dev.pinion.soak.UcxTraffic.Plan;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresGpu;
import dev.pinion.testing.Soak;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Memory;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.TimedOutException;
import dev.pinion.ucx.UcxException;
import dev.pinion.ucx.Worker;
import java.time.Duration;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;

/**
 * Kills and stops peers in the middle of transfers. Each worker outlives many of them, and must go
 * on serving a peer that stays.
 */
class UcxKillTest {
  private static final int STATIONS = Transport.values().length * Mode.values().length;

  @Test
  void workersOutliveTheirPeers() throws Exception {
    survive(Soak.size(2, 44), false);
  }

  @Test
  @RequiresGpu
  void theyDoSoWithDeviceMemoryOnEitherSide() throws Exception {
    survive(Soak.size(2, 24), true);
  }

  private static void survive(long kills, boolean onDevice) throws Exception {
    String output =
        Child.jvm(Survivor.class, "" + Soak.seed(), "" + kills, "" + Soak.size(0, 2))
            .options("-Ddevice=" + onDevice)
            .deadline(Duration.ofMinutes(Soak.size(2, 12)))
            .run()
            .assertSuccess();
    assertFalse(output.contains("leak"), output);
    output.lines().filter(line -> line.startsWith("UCX kills")).forEach(System.out::println);
  }

  /** One worker of a transport and a mode, with the peer that stays. */
  static final class Survivor implements AutoCloseable {
    private static final AtomicLong SUCCEEDED = new AtomicLong();
    private static final AtomicLong FAILED = new AtomicLong();
    private static final AtomicLong SLOWEST = new AtomicLong();

    private static final boolean ON_DEVICE = Boolean.getBoolean("device");

    private final Transport transport;
    private final Random random;
    private final PinnedPool pool = PinnedPool.builder(UcxTraffic.POOL_BYTES).build();
    private final Context context;
    private final Worker worker;
    private final Worker bystander;
    private final Endpoint near;
    private final Endpoint far;
    private int turn;

    Survivor(int station, long seed) {
      transport = Transport.values()[station % 2];
      random = new Random(seed * STATIONS + station);
      turn = station * 3;
      context = transport.context().build();
      worker = Mode.values()[station / 2].worker(context);
      bystander = context.createWorker();
      CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
      far =
          bystander.connect(
              worker.listen(loopback(0), client -> accepted.complete(client.accept())).address());
      driveUntil(worker, accepted::isDone);
      near = accepted.join();
    }

    public static void main(String[] args) throws Exception {
      int kills = Integer.parseInt(args[1]);
      int stops = Integer.parseInt(args[2]);
      // Received messages come from this pool.
      PinnedMemoryPool.initialize(128 << 20, 0, true);
      AtomicInteger next = new AtomicInteger();
      if (ON_DEVICE) {
        Memory.POOL.allocate(1).close();
      }
      Checks.inParallel(
          Math.max(2, Runtime.getRuntime().availableProcessors() / 2),
          thread -> {
            for (int i = next.getAndIncrement(); i < STATIONS; i = next.getAndIncrement()) {
              try (Survivor survivor = new Survivor(i, Long.parseLong(args[0]))) {
                // The short form stops one peer on each transport.
                for (int round = 0; round < kills + Math.max(stops, i < 2 ? 1 : 0); round++) {
                  survivor.lose(round >= kills);
                }
              } catch (Exception | AssertionError e) {
                e.printStackTrace();
                Runtime.getRuntime().halt(1);
              }
            }
          });
      eventually(() -> PinnedMemoryPool.getStatistics().usedBytes() == 0);
      eventually(() -> Rmm.getTotalBytesAllocated() == 0);
      System.out.printf(
          "UCX kills: %d peers killed and %d stopped; %d requests succeeded and %d failed;"
              + " the slowest recovery took %d ms%n",
          kills * STATIONS,
          Math.max(2, stops * STATIONS),
          SUCCEEDED.get(),
          FAILED.get(),
          SLOWEST.get() / 1_000_000);
    }

    /** Kinds and links take turns, so that every pair of them comes up. The rest is drawn. */
    private void lose(boolean stop) throws Exception {
      Link link = Link.values()[++turn % Link.values().length];
      Mode mode = Mode.values()[random.nextInt(Mode.values().length)];
      int size = (int) Math.pow(UcxTraffic.LARGEST, Math.sqrt(random.nextDouble()));
      Plan plan = new Plan(Kind.values()[turn % Kind.values().length], size, random.nextLong());
      boolean early = !stop && random.nextInt(6) == 0;
      long delay = random.nextInt(early ? 30_000_000 : 10_000_000);
      Memory ours = drawMemory();
      Memory theirs = drawMemory();
      String round =
          "%s %s %s: %s a %s %s peer, %s, %s, %d us after its %s"
              .formatted(
                  transport,
                  worker.progressMode(),
                  ours,
                  stop ? "stop" : "kill",
                  mode,
                  theirs,
                  link,
                  plan,
                  delay / 1000,
                  early ? "start" : "first transfers");
      System.out.println(round);
      try (UcxPeer peer = new UcxPeer(worker, transport, mode, link, plan, theirs)) {
        Endpoint endpoint = connect(peer, early && link != Link.ACCEPTED && random.nextBoolean());
        if (endpoint != null) {
          try (UcxTraffic traffic = new UcxTraffic(endpoint, plan, pool, ours)) {
            driveUntil(worker, () -> early || traffic.succeeded() > 16);
            long due = System.nanoTime() + delay;
            CompletableFuture<Long> lost = Checks.async(() -> end(peer, due, stop));
            driveUntil(worker, lost::isDone);
            if (stop) {
              giveUp(endpoint);
            }
            traffic.awaitEnd();
            SLOWEST.accumulateAndGet(System.nanoTime() - lost.join(), Math::max);
            SUCCEEDED.addAndGet(traffic.succeeded());
            FAILED.addAndGet(traffic.failed());
          }
        }
        peer.child.kill();
        assertRecovered();
      } catch (Exception | AssertionError e) {
        throw new AssertionError(round, e);
      }
    }

    private Memory drawMemory() {
      return ON_DEVICE ? Memory.values()[random.nextInt(Memory.values().length)] : Memory.HOST;
    }

    /** Returns null if the peer, killed first, cannot be connected to. */
    private static Endpoint connect(UcxPeer peer, boolean killFirst) {
      if (!killFirst) {
        return peer.connect();
      }
      peer.child.kill();
      try {
        return peer.connect();
      } catch (UcxException expected) {
        return null;
      }
    }

    private static long end(UcxPeer peer, long due, boolean stop) {
      Checks.pause(Duration.ofNanos(due - System.nanoTime()));
      try {
        if (stop) {
          peer.child.signal("STOP");
        } else {
          peer.child.kill();
        }
      } catch (InterruptedException e) {
        throw new AssertionError(e);
      }
      return System.nanoTime();
    }

    /** Nothing tells a stopped peer from a slow one, so it takes a close with a deadline. */
    private static void giveUp(Endpoint endpoint) {
      assertTrue(endpoint.isAlive(), () -> "" + endpoint.error());
      endpoint.close(Duration.ofMillis(100));
      endpoint.error().ifPresent(error -> assertInstanceOf(TimedOutException.class, error));
    }

    private void assertRecovered() {
      byte[] greeting = new byte[random.nextInt(20_000) + 1];
      far.streamSend(greeting);
      near.streamSend(greeting);
      Request<?> there = far.streamRecv(greeting);
      near.streamRecv(greeting).await(Duration.ofSeconds(30));
      driveUntil(worker, there::isCompleted);
      there.await();
      driveUntil(worker, () -> pool.getStatistics().usedBytes() == 0);
      driveUntil(worker, () -> worker.inflightRequests() == 0);
    }

    @Override
    public void close() {
      bystander.close(Duration.ZERO);
      worker.close(Duration.ZERO);
      context.close();
      assertEquals(0, pool.getStatistics().usedBytes());
      pool.close();
    }
  }
}
