package dev.pinion.soak;

import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.async;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.Provider;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.UcxPeer.Mode;
import dev.pinion.soak.UcxPeer.Transport;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.Soak;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Worker;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Ends JVMs in the middle of allocations and transfers, with buffers leaked. */
@RequiresFabric
class ExitTest {
  private static final int LANES = 2;

  enum Way {
    EXIT(3),
    HALT(4),
    RETURN(0),
    TERM(143);

    final int exitCode;

    Way(int exitCode) {
      this.exitCode = exitCode;
    }
  }

  @Test
  void noExitLeavesACrashReport(@TempDir Path reports) throws Exception {
    long exits = Soak.size(Way.values().length, 100);
    Checks.inParallel(
        LANES,
        lane -> {
          for (int run = lane; run < exits; run += LANES) {
            exit(Way.values()[run % Way.values().length], run, reports);
          }
        });
    assertEquals(List.of(), List.of(reports.toFile().list()));
    System.out.println("Exits: " + exits + " JVMs ended in the middle of work, with no crash");
  }

  private static void exit(Way way, int run, Path reports) throws InterruptedException {
    long seed = Soak.seed() * 1000 + run;
    try (Child child =
        Child.jvm(Quitter.class, way.name(), "" + seed)
            .options("-Xmx64m", "-XX:ErrorFile=" + reports.resolve("%p.log"))
            .options("-XX:TieredStopAtLevel=1", "-Dpinion.refcount.debug=" + (run % 3 == 0))
            .start()) {
      child.awaitLine("busy");
      if (way == Way.TERM) {
        child.signal("TERM");
      }
      Child.Result result = child.await();
      String story = "%s with seed %d:%n%s".formatted(way, seed, result.output());
      assertEquals(way.exitCode, result.exitCode(), story);
      assertFalse(result.output().matches("(?s).*(panic|Exception in thread).*"), story);
    }
  }

  static final class Quitter {
    private static final Duration PATIENCE = Duration.ofSeconds(30);

    public static void main(String[] args) throws InterruptedException {
      Way way = Way.valueOf(args[0]);
      Random random = new Random(Long.parseLong(args[1]));
      PinnedMemoryPool.initialize(8 * MIB, 0, true);
      PinnedPool pool = PinnedPool.builder(32 * MIB).withoutGpu().build();
      UcxTraffic ucx = startUcx(random, pool);
      FabricTraffic fabric = startFabric(random, pool);
      for (int i = 0; i < 2; i++) {
        Thread allocator = new Thread(Quitter::allocate);
        allocator.setDaemon(true);
        allocator.start();
      }
      eventually(() -> ucx.succeeded() > 16 && fabric.succeeded.get() > 8);
      if (random.nextBoolean()) {
        PinnedMemoryPool.shutdown();
      }
      if (random.nextBoolean()) {
        // The cleaner is at work as the JVM ends.
        System.gc();
      }
      Checks.pause(Duration.ofNanos(random.nextInt(20_000_000)));
      System.out.println("busy");
      switch (way) {
        case EXIT -> System.exit(way.exitCode);
        case HALT -> Runtime.getRuntime().halt(way.exitCode);
        case TERM -> Thread.sleep(PATIENCE.toMillis());
        case RETURN -> {}
      }
    }

    private static void allocate() {
      for (long n = 0; ; n++) {
        HostMemoryBuffer buffer = HostMemoryBuffer.allocate(4096);
        buffer.setLong(4088, n);
        if (n % 1000 != 0 || n > 200_000) {
          buffer.close();
        }
      }
    }

    private static <T> T oneOf(Random random, T[] values) {
      return values[random.nextInt(values.length)];
    }

    private static UcxTraffic startUcx(Random random, PinnedPool pool) {
      Context context = oneOf(random, Transport.values()).context().build();
      Mode[] threaded = {Mode.THREAD, Mode.POLLING_THREAD, Mode.DELAYED};
      Worker server = oneOf(random, threaded).worker(context);
      CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
      var listener = server.listen(loopback(0), client -> accepted.complete(client.accept()));
      Endpoint client = context.createWorker().connect(listener.address());
      var kind = oneOf(random, UcxTraffic.Kind.values());
      var plan = new UcxTraffic.Plan(kind, 1 << random.nextInt(20), random.nextLong());
      new UcxTraffic(client, plan, pool);
      return new UcxTraffic(accepted.join(), plan, pool);
    }

    private static FabricTraffic startFabric(Random random, PinnedPool pool) {
      Provider provider = oneOf(random, Provider.values());
      Fabric one = provider.open(0);
      Fabric other = provider.open(1);
      one.addMember(1, other.address());
      other.addMember(0, one.address());
      var plan = new FabricTraffic.Plan(FabricTraffic.Kind.MIXED, 1 << random.nextInt(20));
      FabricTraffic traffic = new FabricTraffic(one, plan, pool);
      async(() -> new FabricTraffic(other, plan, pool).start(0, PATIENCE));
      traffic.start(1, PATIENCE);
      return traffic;
    }
  }
}
