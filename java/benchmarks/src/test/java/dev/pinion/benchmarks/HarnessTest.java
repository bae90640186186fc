package dev.pinion.benchmarks;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.testing.Child;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import javax.xml.parsers.DocumentBuilderFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.w3c.dom.Document;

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
  void theSweepChecksItsTransfersAndDrawsThem(@TempDir Path plots) throws Exception {
    String output =
        Child.jvm(Main.class, "--plots=" + plots, "sweep-ucx-tag-9k", "sweep-fabric-send-9k")
            .deadline(Duration.ofSeconds(170))
            .run()
            .assertSuccess();
    assertTrue(output.lines().anyMatch(line -> line.matches("sweep-ucx.*JUCX.*x .*")), output);
    for (String name : List.of("transport.svg", "sizes.svg")) {
      Document plot =
          DocumentBuilderFactory.newInstance()
              .newDocumentBuilder()
              .parse(plots.resolve(name).toFile());
      assertTrue(plot.getElementsByTagName("circle").getLength() >= 2, name);
    }
  }

  @Test
  void aMessageThatIsNotItsPatternIsRefused() {
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocate(4096)) {
      Pattern.fill(buffer, 3);
      Pattern.check(buffer, 3);
      assertThrows(IllegalStateException.class, () -> Pattern.check(buffer, 4));
      buffer.setLong(4088, 0);
      assertThrows(IllegalStateException.class, () -> Pattern.check(buffer, 3));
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
