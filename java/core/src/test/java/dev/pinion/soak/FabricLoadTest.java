package dev.pinion.soak;

import static dev.pinion.testing.Checks.eventually;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.Provider;
import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.FabricTraffic.Kind;
import dev.pinion.soak.FabricTraffic.Plan;
import dev.pinion.testing.Checks;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.Soak;
import dev.pinion.testing.Usage;
import java.time.Duration;
import java.util.Random;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Sends, connects and closes for long in a small heap. */
@RequiresFabric
class FabricLoadTest {
  private static final int ROUNDS = 10;

  @ParameterizedTest
  @EnumSource(names = {"TCP", "NET"})
  void memoryDescriptorsAndThreadsLevelOff(Provider provider) throws Exception {
    String messages = "" + Soak.size(30_000, 2_000_000);
    String cycles = "" + Soak.size(150, 3_000);
    System.out.print(
        Usage.jvm(Load.class, provider.name(), "" + Soak.seed(), messages, cycles)
            .deadline(Duration.ofMinutes(Soak.size(2, 10)))
            .run()
            .assertSuccess());
  }

  /** Two members, one of which is replaced in each round. */
  record Load(Provider provider, Fabric lasting, PinnedPool pool, Random random) {
    public static void main(String[] args) throws Exception {
      Provider provider = Provider.valueOf(args[0]);
      PinnedPool pool = PinnedPool.builder(FabricTraffic.POOL_BYTES).withoutGpu().build();
      Load load = new Load(provider, provider.open(0), pool, new Random(Long.parseLong(args[1])));
      int messages = Integer.parseInt(args[2]);
      int cycles = Integer.parseInt(args[3]);
      String usage =
          Usage.assertLevelsOff(ROUNDS, () -> load.round(messages / ROUNDS, cycles / ROUNDS));
      System.out.printf(
          "libfabric load on %s: %d messages and %d connect-and-close cycles; %s%n",
          provider, messages, cycles, usage);
    }

    private void round(int messages, int cycles) {
      try (Fabric passing = provider.open(1)) {
        lasting.addMember(1, passing.address());
        passing.addMember(0, lasting.address());
        // Each side counts its sends and its receives, so this many go in both directions together.
        cycle(passing, new Plan(Kind.SEND, 64), messages);
        for (int i = 0; i < cycles; i++) {
          Kind kind = Kind.values()[i % Kind.values().length];
          Plan plan = new Plan(kind, 1 << random.nextInt(19));
          cycle(passing, plan, kind == Kind.IDLE ? 0 : random.nextInt(10));
        }
        lasting.removeMember(1);
      }
      eventually(() -> pool.getStatistics().usedBytes() == 0);
    }

    private void cycle(Fabric passing, Plan plan, int work) {
      Duration patience = Duration.ofSeconds(30);
      try (FabricTraffic here = new FabricTraffic(lasting, plan, pool);
          FabricTraffic there = new FabricTraffic(passing, plan, pool)) {
        var started = Checks.async(() -> there.start(0, patience));
        here.start(1, patience);
        started.join();
        for (long seen = 0; seen < work; seen = here.succeeded.get()) {
          long before = seen;
          eventually(() -> here.succeeded.get() > Math.min(before + 1000, work - 1));
        }
      }
    }
  }
}
