package dev.pinion.spark;

import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.spark.HashPartitioner;
import org.apache.spark.network.util.JavaUtils;

/**
 * Times a job that does little but shuffle 256 MiB from 32 map tasks to 32 reduce tasks, on two
 * executors. Arguments: {@code pinion} or {@code netty}, and the folder that Gradle has staged.
 */
public final class JobBenchmark {
  private static final int TASKS = 32;
  private static final int RECORDS = 2048;
  private static final int RECORD_BYTES = 4096;
  private static final int WARM_UPS = 3;
  private static final int RUNS = 7;

  private JobBenchmark() {}

  public static void main(String[] args) throws Exception {
    if (args.length == 1) {
      measure(args[0].equals("pinion"));
      return;
    }
    Path stage = Path.of(args[1]);
    Path home = Files.createTempDirectory("pinion-spark");
    Submit submit =
        Submit.of(
            home,
            stage,
            stage.resolve("pinion"),
            stage.resolve("apps.jar"),
            JobBenchmark.class,
            args[0]);
    ProcessBuilder driver = new ProcessBuilder(submit.command()).inheritIO();
    driver.environment().putAll(submit.environment());
    int exitCode = driver.start().waitFor();
    Files.delete(home.resolve("jars"));
    JavaUtils.deleteRecursively(home.toFile());
    System.exit(exitCode);
  }

  private static void measure(boolean pinion) throws Exception {
    try (Cluster cluster = new Cluster(Cluster.TWO_EXECUTORS, pinion).awaitExecutors(2)) {
      for (int run = -WARM_UPS; run < RUNS; run++) {
        long start = System.nanoTime();
        var shuffled =
            Jobs.records(cluster.spark, TASKS, RECORDS, 1 << 20, RECORD_BYTES)
                .partitionBy(new HashPartitioner(TASKS));
        long checksum = shuffled.map(row -> (long) row._1() * row._2()[0]).reduce(Long::sum);
        if (run >= 0) {
          System.out.println("sample " + (System.nanoTime() - start) + "\nworkload " + checksum);
        }
        shuffled.rdd().cleanShuffleDependencies(true);
      }
      if (pinion) {
        cluster.requireUcx();
      }
    }
  }
}
