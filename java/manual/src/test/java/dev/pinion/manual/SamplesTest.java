package dev.pinion.manual;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.RequiresGpu;
import java.io.IOException;
import java.io.InputStream;
import java.util.List;
import org.junit.jupiter.api.Test;

/** Runs each sample in a JVM of its own. It must print what its comments say, and leak nothing. */
class SamplesTest {
  /** Each line of a list has a sample's place, its class, and the lines that it prints. */
  private static void runAll(String list) throws IOException {
    try (InputStream in = SamplesTest.class.getResourceAsStream("/" + list + ".tsv")) {
      String lines = new String(in.readAllBytes(), UTF_8);
      assertAll(lines.lines().map(line -> () -> run(List.of(line.split("\t")))));
    }
  }

  private static void run(List<String> sample) throws Exception {
    Child.Result result =
        Child.jvm(Class.forName(sample.get(1)))
            .options(
                "-XX:TieredStopAtLevel=1",
                "-Dpinion.refcount.debug=true",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
            .run();
    assertEquals(sample.subList(2, sample.size()), result.output().lines().toList(), sample.get(0));
    assertEquals(0, result.exitCode(), sample.get(0));
  }

  @Test
  void anywhere() throws IOException {
    runAll("host");
  }

  @Test
  @RequiresFabric
  void onLibfabric() throws IOException {
    runAll("fabric");
  }

  @Test
  @RequiresGpu
  void onAGpu() throws IOException {
    runAll("gpu");
  }
}
