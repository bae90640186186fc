package dev.pinion.fabric;

import static dev.pinion.fabric.Pair.PATIENCE;
import static dev.pinion.fabric.Pair.assertFails;
import static dev.pinion.testing.Checks.loopback;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.fabric.Journal.Disconnected;
import dev.pinion.fabric.Journal.Done;
import dev.pinion.fabric.Journal.Failed;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.testing.Child;
import dev.pinion.testing.Peers;
import dev.pinion.testing.RequiresFabric;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** What takes a second JVM: dying peers, signals, loading and exiting. */
@Timeout(60)
class FabricProcessTest {
  /** Lends a region, sends a message on its second endpoint, and then only sleeps. */
  static final class Sleeper {
    public static void main(String[] args) throws Exception {
      Fabric fabric = Provider.valueOf(args[0]).open(1);
      fabric.addMember(0, loopback(Integer.parseInt(args[1])));
      System.out.println("port " + fabric.address().getPort());
      fabric.exchange(Set.of(0), fabric.allocate(32 << 20), PATIENCE);
      fabric.connect(0, Role.CLIENT, PATIENCE);
      MessageType stuck =
          MessageType.named("stuck")
              .onSend(
                  (endpoint, workId, immediate, length) -> {
                    System.out.println("asleep");
                    new Semaphore(0).acquireUninterruptibly();
                  });
      fabric.connect(0, Role.CLIENT, PATIENCE).postEmptySend(0, 0, stuck);
      Thread.sleep(60_000);
    }
  }

  @RequiresFabric
  @ParameterizedTest
  @EnumSource
  void aSleepingPeerIsWrittenAndADeadOneFailsItsWork(Provider provider) throws Exception {
    Journal journal = new Journal();
    Journal behindAMessage = new Journal();
    try (Fabric fabric = provider.open(0);
        MemoryRegion memory = fabric.allocate(32 << 20);
        Child peer =
            Child.jvm(Sleeper.class, provider.name(), "" + fabric.address().getPort()).start()) {
      fabric.addMember(1, loopback(Integer.parseInt(peer.awaitLine("port "))));
      RemoteMemoryRegion remote = fabric.exchange(Set.of(1), memory, PATIENCE).get(1);
      FabricEndpoint endpoint = fabric.connect(1, Role.SERVER, PATIENCE, journal::watch);
      FabricEndpoint blocked = fabric.connect(1, Role.SERVER, PATIENCE, behindAMessage::watch);
      peer.awaitLine("asleep");
      Thread.sleep(50);

      memory.buffer().setLong(0, 42);
      endpoint.postWrite(memory, 0, 8, 1, remote, 4096, journal.type, true, false);
      assertEquals(new Done("write", 1, 0, 8), journal.next());
      endpoint.postRead(memory, 8192, 8192, 2, remote, 0, journal.type);
      assertEquals(new Done("read", 2, 0, 8192), journal.next());
      for (int at = 0; at < 8192; at += 8) {
        assertEquals(at == 4096 ? 42 : 0, memory.buffer().getLong(8192 + at));
      }

      // The answer passes the peer's message, which has no receive.
      blocked.postRead(memory, 0, 8, 7, remote, 0, behindAMessage.type);
      assertEquals(new Done("read", 7, 0, 8), behindAMessage.next());
      endpoint.postRecv(memory, 0, 8, 3, journal.type);
      endpoint.postSend(memory, 0, memory.size(), 4, 0, journal.type);
      endpoint.postWrite(memory, 0, 8, 5, remote, 0, journal.type, false, false);
      endpoint.postRead(memory, 0, 8, 6, remote, 0, journal.type);
      journal.assertQuiet();
      long start = System.nanoTime();
      peer.kill();
      for (int workId = 3; workId <= 6; workId++) {
        assertEquals(new Failed(workId, Reason.DISCONNECTED), journal.next());
      }
      assertEquals(new Disconnected(Reason.DISCONNECTED), journal.next());
      assertEquals(new Disconnected(Reason.DISCONNECTED), behindAMessage.next());
      assertTrue(System.nanoTime() - start < 5e9);
      assertFails(
          Reason.DISCONNECTED, "member 1", () -> endpoint.postEmptySend(0, 0, journal.type));
      assertFalse(endpoint.close(PATIENCE));
    }
  }

  /** Loads libfabric, while another thread takes SIGSEGVs, and then waits. */
  static final class Signals {
    static volatile Object nothing;
    static volatile long caught;

    public static void main(String[] args) throws Exception {
      Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook ran")));
      Thread faulting = new Thread(Signals::fault);
      faulting.setDaemon(true);
      faulting.start();
      Provider.TCP.open(0);
      for (long enough = caught + 2000; caught < enough; ) {
        System.gc();
      }
      System.out.println("ready");
      Thread.sleep(60_000);
    }

    private static void fault() {
      while (true) {
        try {
          nothing.hashCode();
        } catch (NullPointerException e) {
          caught++;
        }
      }
    }
  }

  @RequiresFabric
  @Test
  void theJvmKeepsItsSignals(@TempDir Path providers) throws Exception {
    // Code from the first-tier compiler finds every null by its SIGSEGV.
    String faults = "-XX:TieredStopAtLevel=1";
    assertHookRuns("TERM", 143, Child.jvm(Signals.class).options(faults));
    assertHookRuns(
        "HUP", 129, Child.jvm(Signals.class).options(faults).under("env", "--default-signal=HUP"));

    Files.createSymbolicLink(
        providers.resolve("libgrab-fi.so"), Path.of(Peers.path("libgrabsignals.so")));
    Child.Builder grabbed =
        Child.jvm(Signals.class).options(faults).env("FI_PROVIDER_PATH", providers.toString());
    assertTrue(assertHookRuns("TERM", 143, grabbed).contains("tried to take the signals"));
  }

  private static String assertHookRuns(String signal, int exitCode, Child.Builder jvm)
      throws Exception {
    try (Child child = jvm.start()) {
      child.awaitLine("ready");
      child.signal(signal);
      Child.Result result = child.await();
      assertEquals(exitCode, result.exitCode(), result.output());
      assertTrue(result.output().contains("hook ran"), result.output());
      assertFalse(result.output().contains("handler modified"), result.output());
      return result.output();
    }
  }

  /** Opens a fabric, and prints its limits. */
  static final class Opener {
    public static void main(String[] args) {
      try (Fabric fabric = Provider.TCP.open(0)) {
        System.out.println(fabric.limits());
      }
    }
  }

  @RequiresFabric
  @Test
  void libfabricStartsWithoutItsRegistrationCacheAndWithSoundDepths() throws Exception {
    String log =
        Child.jvm(Opener.class)
            .env("FI_LOG_LEVEL", "info")
            .env("FI_MR_CACHE_MAX_COUNT", "64")
            .env("FI_TCP_RX_SIZE", " 777 ")
            .run()
            .assertSuccess();
    assertTrue(log.contains("mr_cache_max_count=0") && log.contains("receives=777"), log);
    String refusal = Child.jvm(Opener.class).env("FI_TCP_RX_SIZE", "1k").run().output();
    assertTrue(refusal.contains("FI_TCP_RX_SIZE=\"1k\" must be a plain number"), refusal);
  }

  /** Finds libfabric missing, and goes on. */
  static final class Missing {
    public static void main(String[] args) {
      for (int attempt = 0; attempt < 2; attempt++) {
        assertFails(Reason.UNAVAILABLE, "libfabric1", () -> Provider.TCP.open(0));
      }
      HostMemoryBuffer.allocate(8).close();
    }
  }

  @Test
  void aMissingLibrarySaysWhatToInstall() throws Exception {
    for (String file : List.of("/nowhere/libfabric.so.1", "libm.so.6")) {
      Child.jvm(Missing.class).options("-Dpinion.fabric.library=" + file).run().assertSuccess();
    }
  }

  /** Starts traffic that never ends, in each of two isolated class loaders, and returns. */
  public static final class Isolated {
    public static void main(String[] args) throws Exception {
      List<URL> path = new ArrayList<>();
      for (String entry : System.getProperty("java.class.path").split(":")) {
        path.add(Path.of(entry).toUri().toURL());
      }
      for (int i = 0; i < 2; i++) {
        new URLClassLoader(path.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())
            .loadClass(Isolated.class.getName())
            .getMethod("bounce")
            .invoke(null);
      }
    }

    public static void bounce() throws InterruptedException {
      Pair pair = new Pair(Provider.TCP);
      CountDownLatch bounces = new CountDownLatch(100);
      MessageType[] ball = new MessageType[1];
      ball[0] =
          MessageType.named("ball")
              .onReceive(
                  (endpoint, workId, immediate, length) -> {
                    bounces.countDown();
                    endpoint.postEmptyRecv(0, ball[0]);
                    endpoint.postEmptySend(0, 0, ball[0]);
                  });
      pair.toLeft.postEmptyRecv(0, ball[0]);
      pair.toRight.postEmptyRecv(0, ball[0]);
      pair.toRight.postEmptySend(0, 0, ball[0]);
      bounces.await();
    }
  }

  @RequiresFabric
  @Test
  void twoClassLoadersGetCompletionsAndTheJvmExitsUnderTraffic() throws Exception {
    Child.jvm(Isolated.class).run().assertSuccess();
  }
}
