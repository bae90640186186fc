package dev.pinion.soak;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;
import static dev.pinion.testing.Checks.pause;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint;
import dev.pinion.fabric.FabricException;
import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.fabric.Provider;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.FabricTraffic.Kind;
import dev.pinion.soak.FabricTraffic.Plan;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.Soak;
import java.time.Duration;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Kills and stops peers in the middle of work. One fabric outlives them all. */
@RequiresFabric
class FabricKillTest {
  private static final Duration PATIENCE = Duration.ofSeconds(30);
  private static final int SURVIVOR = 1;

  /** Exchanges traffic with the survivor until it is ended. */
  static final class Peer {
    public static void main(String[] args) throws InterruptedException {
      Fabric fabric = Provider.valueOf(args[0]).open(Integer.parseInt(args[1]));
      fabric.addMember(SURVIVOR, loopback(Integer.parseInt(args[2])));
      PinnedPool pool = PinnedPool.builder(FabricTraffic.POOL_BYTES).withoutGpu().build();
      FabricTraffic traffic = new FabricTraffic(fabric, Plan.parse(args[3]), pool);
      System.out.println("port " + fabric.address().getPort());
      traffic.start(SURVIVOR, PATIENCE);
      Thread.sleep(PATIENCE.toMillis() * 2);
    }
  }

  private enum Fate {
    KILLED,
    KILLED_WHILE_CONNECTING,
    STOPPED
  }

  private Random random;
  private long succeeded;
  private long failed;
  private long slowest;

  @ParameterizedTest
  @EnumSource
  void aFabricOutlivesItsPeers(Provider provider) throws Exception {
    random = new Random(Soak.seed() * 31 + provider.ordinal());
    long kills = Soak.size(3, 50);
    long stops = Soak.size(1, Kind.values().length);
    try (PinnedPool pool = PinnedPool.builder(FabricTraffic.POOL_BYTES).withoutGpu().build();
        Fabric fabric = provider.open(SURVIVOR)) {
      for (int round = 0; round < kills + stops; round++) {
        Kind kind = Kind.values()[(round + 3 * provider.ordinal()) % Kind.values().length];
        int size = (int) Math.pow(FabricTraffic.LARGEST, Math.sqrt(random.nextDouble()));
        Plan plan = new Plan(kind, size);
        Fate fate =
            round >= kills
                ? Fate.STOPPED
                : random.nextInt(6) == 0 ? Fate.KILLED_WHILE_CONNECTING : Fate.KILLED;
        try {
          lose(provider, fabric, pool, plan, fate);
          eventually(() -> pool.getStatistics().usedBytes() == 0);
        } catch (Exception | AssertionError e) {
          throw new AssertionError("round %d: %s, %s".formatted(round, plan, fate), e);
        }
      }
    }
    FabricTraffic.assertSound();
    System.out.printf(
        "libfabric kills on %s: %d peers killed and %d stopped; %d pieces of work succeeded and %d"
            + " failed; the slowest recovery took %d ms%n",
        provider, kills, stops, succeeded, failed, slowest / 1_000_000);
  }

  private void lose(Provider provider, Fabric fabric, PinnedPool pool, Plan plan, Fate fate)
      throws Exception {
    // The lower id is the server.
    int member = random.nextBoolean() ? SURVIVOR - 1 : SURVIVOR + 1;
    Duration delay =
        Duration.ofNanos(random.nextInt(fate == Fate.KILLED ? 150_000_000 : 30_000_000));
    String port = "" + fabric.address().getPort();
    try (FabricTraffic traffic = new FabricTraffic(fabric, plan, pool);
        Child peer =
            Child.jvm(Peer.class, provider.name(), "" + member, port, "" + plan)
                .options("-XX:TieredStopAtLevel=1", "-Xmx64m")
                .start()) {
      fabric.addMember(member, loopback(Integer.parseInt(peer.awaitLine("port "))));
      if (fate == Fate.KILLED_WHILE_CONNECTING) {
        CompletableFuture<Long> killed = Checks.async(() -> kill(peer, delay));
        try {
          traffic.start(member, Duration.ofMillis(300));
          awaitLoss(traffic, killed.join());
        } catch (FabricException e) {
          assertTrue(e.reason() == Reason.TIMED_OUT || e.reason() == Reason.DISCONNECTED, "" + e);
          killed.join();
        }
      } else {
        FabricEndpoint endpoint = traffic.start(member, PATIENCE);
        eventually(() -> plan.kind() == Kind.IDLE || traffic.succeeded.get() > 8);
        if (fate == Fate.KILLED) {
          awaitLoss(traffic, kill(peer, delay));
        } else {
          pause(delay);
          peer.signal("STOP");
          giveUp(fabric, endpoint);
        }
      }
      traffic.awaitEnd();
      succeeded += traffic.succeeded.get();
      failed += traffic.failed.get();
      fabric.removeMember(member);
    }
  }

  private static long kill(Child peer, Duration delay) {
    pause(delay);
    long start = System.nanoTime();
    peer.kill();
    return start;
  }

  private void awaitLoss(FabricTraffic traffic, long since) throws Exception {
    FabricException cause = traffic.disconnected.get(PATIENCE.toSeconds(), TimeUnit.SECONDS);
    slowest = Math.max(slowest, System.nanoTime() - since);
    assertEquals(Reason.DISCONNECTED, cause.reason(), cause::getMessage);
  }

  /** A stopped peer stays connected, and cannot keep memory that it has never heard of. */
  private void giveUp(Fabric fabric, FabricEndpoint endpoint) {
    try (PinnedPool later = PinnedPool.builder(Bytes.MIB).withoutGpu().build()) {
      eventually(
          () -> {
            long before = later.getStatistics().usedBytes();
            try (HostMemoryBuffer buffer = later.tryAllocate(256);
                MemoryRegion region = fabric.register(buffer)) {
              region.remote();
            }
            pause(Duration.ofMillis(20));
            return later.getStatistics().usedBytes() == before;
          });
      assertTrue(endpoint.isAlive());
      if (random.nextBoolean()) {
        endpoint.postEmptySend(0, 0, MessageType.IGNORED.onFailure((to, id, cause) -> {}));
        assertFalse(endpoint.close(Duration.ofMillis(100)));
      } else {
        assertTrue(fabric.removeMember(endpoint.member()));
      }
      eventually(() -> later.getStatistics().usedBytes() == 0);
    }
  }
}
