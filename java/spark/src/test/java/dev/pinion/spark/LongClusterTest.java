package dev.pinion.spark;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** The {@link LongScenarios}, which the task {@code longSparkTest} runs. */
@Tag("long")
@Timeout(value = 10, unit = TimeUnit.MINUTES)
class LongClusterTest {
  @TempDir Path home;

  private String run(String scenario, String lastCheck) throws Exception {
    String output = Applications.run(home, LongScenarios.class, scenario).assertSuccess();
    assertTrue(output.contains("passed " + lastCheck + "\n"), output);
    return output;
  }

  private void assertFallsBackWithOneLine(String scenario) throws Exception {
    String output = run(scenario, "secured");
    assertEquals(
        1, output.lines().filter(line -> line.contains("uses Spark's transport")).count(), output);
  }

  @Test
  void aBlockOver2GiB() throws Exception {
    run("huge", "huge");
  }

  @Test
  void authentication() throws Exception {
    assertFallsBackWithOneLine("authenticate");
  }

  @Test
  void networkEncryption() throws Exception {
    assertFallsBackWithOneLine("crypto");
  }

  @Test
  void rpcSsl() throws Exception {
    assumeFalse(Submit.isSpark3(), "Spark 3.5 has no RPC SSL");
    assertFallsBackWithOneLine("ssl");
  }

  @Test
  void ioEncryption() throws Exception {
    run("encryption", "encryption");
  }

  @Test
  void dynamicAllocation() throws Exception {
    run("scaling", "one again");
  }

  @Test
  void externalShuffleService() throws Exception {
    run("service", "service");
  }
}
