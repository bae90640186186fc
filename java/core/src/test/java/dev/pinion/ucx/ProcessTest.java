package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.pause;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.pinion.internal.Daemons;
import dev.pinion.internal.NativeLoader;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import java.io.IOException;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What UCX does to the process that loads it, and how it copes with a hostile host. */
class ProcessTest {
  /** Loads UCX and moves a message while other threads fault on compiled null checks. */
  static final class NullChecks {
    static volatile int[] shared = new int[1];
    static volatile long caught;

    static int read() {
      try {
        return shared.length;
      } catch (NullPointerException e) {
        caught++;
        return 0;
      }
    }

    public static void main(String[] args) throws Exception {
      Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook ran")));
      Daemons.start(
          "reader",
          () -> {
            for (long sum = 0; sum >= 0; ) {
              sum += read();
            }
          });
      Daemons.start(
          "writer",
          () -> {
            for (int turn = 0; ; turn++) {
              pause(Duration.ofMillis(10));
              shared = turn > 20 && turn % 2 == 0 ? null : new int[1];
              if (turn % 10 == 0) {
                System.gc();
              }
            }
          });
      Pair pair = new Pair();
      pair.client.amSend(new byte[100_000]);
      pair.await(pair.server.amRecv()).close();
      long before = caught;
      eventually(() -> caught > before + 100);
      System.out.println(
          "loaded " + Ucx.library().source() + " " + System.getenv("UCX_DEBUG_SIGNO"));
      System.in.read();
    }
  }

  @ParameterizedTest
  @CsvSource({"TERM,143,false", "HUP,129,false", "HUP,129,true"})
  void theJvmKeepsItsSignalHandlers(
      String signal, int exitCode, boolean foreign, @TempDir Path home) throws Exception {
    // The check of handlers runs with the compiler's traps kept, so that each null really faults.
    Child.Builder jvm =
        Child.jvm(NullChecks.class)
            .options("-XX:PerMethodTrapLimit=1000000", "-XX:PerBytecodeTrapLimit=1000000");
    if (foreign) {
      // The same libraries without Pinion's ucx.conf, told to take the handlers.
      Child.program(
              "cp", "-r", NativeLoader.bundledUcx().resolve("lib").toString(), home.toString())
          .run()
          .assertSuccess();
      jvm.options("-Dpinion.ucx.home=" + home).env("UCX_HANDLE_ERRORS", "bt");
    }
    try (Child child = jvm.under("env", "--default-signal=HUP").start()) {
      assertEquals(foreign ? "HOME_PROPERTY null" : "BUNDLED null", child.awaitLine("loaded "));
      child.signal(signal);
      Child.Result result = child.await();
      assertEquals(exitCode, result.exitCode(), result.output());
      assertTrue(result.output().contains("hook ran"), result.output());
      assertFalse(result.output().contains("replaced the handler"), result.output());
    }
  }

  /** Looks for UCX where there is none, and then where there is. */
  static final class Homeless {
    public static void main(String[] args) {
      System.setProperty("pinion.ucx.home", args[0]);
      String text = assertThrows(UnsupportedException.class, Context::create).getMessage();
      assertTrue(text.contains("pinion.ucx.home is " + args[0]), text);
      System.clearProperty("pinion.ucx.home");
      Ucx.setLogLevel(Ucx.LogLevel.INFO);
      new Pair().close();
      pause(Duration.ofMillis(200));
    }
  }

  @Test
  void aMissingUcxIsExplainedAndItsOwnMessagesReachTheLog(@TempDir Path empty) throws Exception {
    String output =
        Child.jvm(Homeless.class, empty.toString())
            .options("-Dorg.slf4j.simpleLogger.defaultLogLevel=info")
            .run()
            .assertSuccess();
    assertTrue(
        output.lines().anyMatch(line -> line.contains("INFO dev.pinion") && line.contains("UCX: ")),
        output);
  }

  /** Checks where the process's TCP sockets are bound. */
  static final class Sockets {
    public static void main(String[] args) throws Exception {
      Context.Builder loopback = Context.builder().network(InetAddress.getByName("127.0.0.1"));
      try (Pair plain = new Pair();
          Pair configured = new Pair(loopback, worker -> worker)) {
        List<String> bound = boundAddresses();
        assertTrue(
            bound.size() >= 6, bound + " of " + plain.listener + " and " + configured.listener);
        bound.forEach(address -> assertTrue(address.startsWith("0100007F:"), bound.toString()));
      }
    }

    private static List<String> boundAddresses() throws IOException {
      List<String> targets = new ArrayList<>();
      try (Stream<Path> descriptors = Files.list(Path.of("/proc/self/fd"))) {
        for (Path descriptor : descriptors.toList()) {
          targets.add(
              Files.exists(descriptor) ? Files.readSymbolicLink(descriptor).toString() : "");
        }
      }
      List<String> bound = new ArrayList<>();
      for (Path table : List.of(Path.of("/proc/self/net/tcp"), Path.of("/proc/self/net/tcp6"))) {
        for (String line : Files.exists(table) ? Files.readAllLines(table) : List.<String>of()) {
          String[] fields = line.strip().split("\\s+");
          if (targets.contains("socket:[" + fields[9] + "]")) {
            bound.add(fields[1]);
          }
        }
      }
      return bound;
    }
  }

  @Test
  void everySocketIsOnLoopback() throws Exception {
    Child.jvm(Sockets.class).run().assertSuccess();
  }

  /** Has a peer echo 16 MiB, and prints the transports that carried it. */
  static final class Echoed {
    public static void main(String[] args) throws Exception {
      byte[] data = Bytes.random(16 << 20);
      try (Context context = Context.create();
          Worker worker = context.createWorker();
          Remote peer = new Remote(worker, Remote.Part.ECHO)) {
        peer.endpoint.amSend(data);
        assertArrayEquals(data, Bytes.take(peer.endpoint.amRecv().await(PATIENCE)));
        System.out.println("over " + peer.endpoint.transports());
      }
    }
  }

  @Test
  void anUnusableSharedMemoryFolderIsNamedAndAnotherTransportUsed(@TempDir Path root)
      throws Exception {
    String folder = root.resolve("missing").toString();
    String output = Child.jvm(Echoed.class).env("UCX_POSIX_DIR", folder).run().assertSuccess();
    List<String> warnings =
        output.lines().filter(line -> line.matches(".*(WARN|ERROR) .*")).toList();
    assertEquals(1, warnings.size(), output);
    assertTrue(warnings.get(0).contains("WARN"), output);
    assertTrue(warnings.get(0).contains(folder), output);
    assertTrue(output.contains("sysv"), output);
  }

  /**
   * Runs a program for which {@code process_vm_readv} fails with EPERM, as a container may arrange.
   */
  private static final String WITHOUT_READV =
      """
      import ctypes, os, struct, sys
      LOAD, IF_EQUAL, RETURN, READV, DENY, ALLOW = 0x20, 0x15, 0x06, 310, 0x50001, 0x7fff0000
      steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, READV), (RETURN, 0, 0, DENY), (RETURN, 0, 0, ALLOW)]
      code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
      prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
      NO_NEW_PRIVS, SECCOMP, FILTER = 38, 22, 2
      assert prctl(NO_NEW_PRIVS, word(1), word(0), word(0), word(0)) == 0
      assert prctl(SECCOMP, word(FILTER), struct.pack('HP', len(steps), ctypes.addressof(code))) == 0
      os.execvp(sys.argv[1], sys.argv[1:])
      """;

  @Test
  @EnabledOnOs(architectures = "amd64")
  void largeMessagesArriveWhereReadingOtherProcessesIsDenied() throws Exception {
    // With failure detection, UCX reads other processes only when it is told to.
    Child.Builder jvm = Child.jvm(Echoed.class).env("UCX_CMA_MEMORY_INVALIDATE", "y");
    String output = jvm.under("python3", "-c", WITHOUT_READV).run().assertSuccess();
    assertTrue(output.contains("over ") && !output.contains("cma"), output);
  }

  /** Ends {@code main} with transfers under way and nothing closed. */
  static final class Careless {
    public static void main(String[] args) {
      Pair pair = new Pair(worker -> worker.progressMode(ProgressMode.POLLING_THREAD));
      HostMemoryBuffer buffer = HostMemoryBuffer.allocate(Remote.LARGE);
      for (int i = 0; i < 100; i++) {
        pair.client.tagSend(buffer, TAG);
        pair.server.tagRecv(buffer, TAG).toFuture();
      }
    }
  }

  @Test
  void theJvmExitsCleanlyInTheMiddleOfTransfers() throws Exception {
    Child.jvm(Careless.class).run().assertSuccess();
  }

  static final class Fraction {
    public static void main(String[] args) {
      try (Context context = Context.builder().config("KEEPALIVE_INTERVAL", "0.5s").build()) {
        System.out.println(context.config().get("KEEPALIVE_INTERVAL"));
      }
    }
  }

  @Test
  void settingsHaveDecimalPointsInALocaleWithCommas(@TempDir Path folder) throws Exception {
    assumeTrue(Files.exists(Path.of("/usr/bin/localedef")), "there is no localedef");
    String rules =
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC\n";
    Path source = Files.writeString(folder.resolve("source"), rules);
    Child.program("/usr/bin/localedef", "-c", "-i", "" + source, folder + "/commas").run();
    assumeTrue(Files.exists(folder.resolve("commas/LC_NUMERIC")), "localedef made no locale");
    Child.Builder jvm = Child.jvm(Fraction.class).env("LOCPATH", "" + folder);
    jvm.env("LC_ALL", "").env("LANG", "C").env("LC_NUMERIC", "commas");
    String output = jvm.run().assertSuccess();
    assertTrue(output.contains("500000.00us"), output);
  }
}
