package dev.pinion.soak;

import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricException;
import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.FabricTraffic.Kind;
import dev.pinion.soak.FabricTraffic.Plan;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import dev.pinion.testing.Hosts;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.Soak;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Cuts the link between two hosts under every kind of work, and pauses a peer for as long. */
@RequiresFabric
@Tag("checkout")
class FabricCutTest {
  private static final Duration PATIENCE = Duration.ofSeconds(30);
  private static final int FIRST_PORT = 31000;

  /** A fabric for each provider and kind, which obeys the lines of its input. */
  static final class Host {
    private final List<FabricTraffic> all = new ArrayList<>();
    private final List<Fabric> fabrics = new ArrayList<>();
    private final PinnedPool pool = PinnedPool.builder(128 << 20).withoutGpu().build();

    private Host(int id) {
      for (String provider : List.of("tcp", "net")) {
        for (int kind = 0; kind < Kind.values().length; kind++) {
          int port = FIRST_PORT + fabrics.size();
          Map<Integer, InetSocketAddress> members =
              Map.of(
                  0, new InetSocketAddress(Hosts.address(0), port),
                  1, new InetSocketAddress(Hosts.address(1), port));
          fabrics.add(Fabric.open(provider, Hosts.INTERFACE, id, members));
        }
      }
    }

    public static void main(String[] args) throws Exception {
      Host host = new Host(Integer.parseInt(args[0]));
      BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
      for (String order = orders.readLine(); order != null; order = orders.readLine()) {
        switch (order) {
          case "start" -> host.start();
          case "go on" -> host.assertRunning();
          default -> host.awaitLoss();
        }
        System.out.println("done");
      }
    }

    private void start() {
      for (Fabric fabric : fabrics) {
        int place = all.size();
        // Each kind is small on one provider, and large on the other.
        int size = (place + place / Kind.values().length) % 2 == 0 ? 2000 : 1 << 20;
        Plan plan = new Plan(Kind.values()[place % Kind.values().length], size);
        all.add(new FabricTraffic(fabric, plan, pool));
        all.get(place).start(1 - fabric.id(), PATIENCE);
      }
    }

    private void assertRunning() {
      FabricTraffic sending = all.get(0);
      long before = sending.succeeded.get();
      eventually(() -> sending.succeeded.get() > before + 20);
      all.forEach(traffic -> assertFalse(traffic.disconnected.isDone(), "" + traffic.disconnected));
      FabricTraffic.assertSound();
    }

    private void awaitLoss() throws Exception {
      for (FabricTraffic traffic : all) {
        FabricException cause = traffic.disconnected.get(PATIENCE.toSeconds(), TimeUnit.SECONDS);
        assertEquals(Reason.DISCONNECTED, cause.reason(), cause::getMessage);
        traffic.close();
      }
      all.clear();
      eventually(() -> pool.getStatistics().usedBytes() == 0);
    }
  }

  @Test
  void aCutLinkEndsAllWorkButAPausedPeerDoesNot() throws Exception {
    long cuts = Soak.size(1, 3);
    long pauseSeconds = Soak.size(0, 25);
    long slowest = 0;
    try (Hosts hosts = new Hosts();
        Child zero = host(hosts, 0);
        Child one = host(hosts, 1)) {
      for (int cut = 0; cut < cuts; cut++) {
        order("start", zero, one);
        if (cut == 0) {
          one.signal("STOP");
          Checks.pause(Duration.ofSeconds(pauseSeconds));
          one.signal("CONT");
        }
        order("go on", zero, one);
        hosts.cut();
        long start = System.nanoTime();
        order("lose", zero, one);
        slowest = Math.max(slowest, System.nanoTime() - start);
        hosts.mend();
      }
    }
    assertTrue(slowest < PATIENCE.toNanos());
    System.out.printf(
        "libfabric cuts: %d under %d connections, after a pause of %d s; all work ended in %.1f"
            + " s%n",
        cuts, 2 * Kind.values().length, pauseSeconds, slowest / 1e9);
  }

  private static Child host(Hosts hosts, int id) {
    return Child.jvm(Host.class, "" + id)
        .options("-XX:TieredStopAtLevel=1", "-Xmx64m")
        .under(hosts.enter(id))
        .deadline(Duration.ofMinutes(4))
        .start();
  }

  private static void order(String order, Child... hosts) throws Exception {
    for (Child host : hosts) {
      host.send(order);
    }
    for (Child host : hosts) {
      host.awaitLine("done");
    }
  }
}
