package dev.pinion.spark;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Child;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Real executors in JVMs of their own. Starting them is slow, so {@link Scenarios} runs once. */
class ClusterTest {
  private static Child.Result result;

  @BeforeAll
  @Timeout(value = 10, unit = TimeUnit.MINUTES)
  static void run(@TempDir Path home) throws Exception {
    result = Applications.run(home, Scenarios.class);
  }

  private static void assertPassed(String... checks) {
    for (String check : checks) {
      assertTrue(result.output().contains("passed " + check + "\n"), result.output());
    }
  }

  @Test
  void sortGroupByJoinAndEmptyPartitionsEqualStockSpark() {
    assertPassed("rdd", "bulk");
  }

  @Test
  void adaptiveSkewSplitsEqualStockSpark() {
    assertPassed("sql");
  }

  @Test
  void everyRemoteByteWentOverUcxWithoutErrors() {
    assertPassed("counters", "logs");
  }

  @Test
  void theDriverLoadsNoNativeCode() {
    assertPassed("driver");
  }

  @Test
  void limitsAndCancelsLeaveNothingBehind() {
    assertPassed("cancel");
  }

  @Test
  void aDroppedConnectionIsRebuilt() {
    assertPassed("reconnect");
  }

  @Test
  void aKilledExecutorIsAFetchFailureAndARetry() {
    assertPassed("kill");
  }

  @Test
  void localModeWorksWithoutErrors() {
    assertPassed("pool", "local");
    assertFalse(result.output().split("local mode starts")[1].contains(" ERROR "), result.output());
    assertEquals(0, result.exitCode(), result.output());
  }
}
