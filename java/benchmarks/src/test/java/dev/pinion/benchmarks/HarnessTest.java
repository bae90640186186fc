package dev.pinion.benchmarks;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Child;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** That the benchmarks run. What they measure is never asserted. */
class HarnessTest {
  @Test
  void printsRatiosBesideThePeers() throws Exception {
    String output =
        Child.jvm(Main.class, "pinned-64", "tcp", "bandwidth-caller-1m")
            .options("-Dpinion.peers=" + Contender.PEERS)
            .deadline(Duration.ofSeconds(170))
            .run()
            .assertSuccess();
    for (String peer : List.of("RMM's free list", "UCXX", "Netty", "raw UCX")) {
      assertTrue(
          output
              .lines()
              .anyMatch(line -> line.matches(".*" + peer + ".* [\\d.]+ \\S+ +[\\d.]+x.*")),
          output);
    }
  }

  @Test
  void aPeerThatCannotRunFailsTheRun(@TempDir Path noPeers) throws Exception {
    Child.Result result =
        Child.jvm(Main.class, "pinned-64").options("-Dpinion.peers=" + noPeers).run();
    assertEquals(1, result.exitCode());
    assertTrue(result.output().contains("FAILED"), result.output());
  }

  @Test
  void anUnknownNameIsRefused() throws Exception {
    Child.Result result = Child.jvm(Main.class, "nonesuch").run();
    assertEquals(2, result.exitCode());
    assertTrue(result.output().contains("no name starts with 'nonesuch'"), result.output());
  }
}
