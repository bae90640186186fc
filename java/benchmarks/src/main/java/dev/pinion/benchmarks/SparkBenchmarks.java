package dev.pinion.benchmarks;

import dev.pinion.benchmarks.Benchmark.Goal;
import dev.pinion.benchmarks.sweep.Row;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * The shuffle beside Spark's own. Its programs are in java/spark, and run on Spark's class path.
 */
final class SparkBenchmarks {
  private static final Path STAGE = Contender.PEERS.resolveSibling("spark");
  private static final int KIB = 1 << 10;
  private static final int MIB = 1 << 20;

  private SparkBenchmarks() {}

  /** Returns none where Spark has not been staged, as in the GPU bundle. */
  static List<Benchmark> all() {
    if (!Files.isDirectory(STAGE)) {
      return List.of();
    }
    return List.of(
        fetch("host", 16 * KIB, 2),
        fetch("host", MIB, 2),
        fetch("host", 64 * MIB, 2),
        fetch("tcp", 16 * KIB, 2),
        fetch("tcp", MIB, 1),
        fetch("tcp", 64 * MIB, 1),
        fetch("reno", MIB, 1),
        new Benchmark(
            "spark-job",
            "a job that shuffles 256 MiB between two executors",
            Unit.MILLIS,
            program(false, "JobBenchmark", "pinion", STAGE.toString()),
            new Goal("stock Spark", program(false, "JobBenchmark", "netty", STAGE.toString()), 1)));
  }

  private static Benchmark fetch(String path, int size, double target) {
    boolean tcp = !path.equals("host");
    return new Benchmark(
        "spark-" + path + "-" + Row.amount(size),
        "shuffle blocks " + (tcp ? "between network namespaces, over " + path : "on one host"),
        Unit.bandwidth(size),
        program(tcp, "FetchBenchmark", "pinion", path, Integer.toString(size)),
        new Goal(
            "Spark's Netty transfer",
            program(tcp, "FetchBenchmark", "netty", path, Integer.toString(size)),
            target));
  }

  private static Contender program(boolean ownNetwork, String name, String... arguments) {
    List<String> command = new ArrayList<>(ownNetwork ? List.of("unshare", "-rnm") : List.of());
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.add("@" + STAGE.resolve("jvm.options"));
    command.addAll(List.of("-cp", "%1$s/apps.jar:%1$s/pinion/*:%1$s/jars/*".formatted(STAGE)));
    command.add("dev.pinion.spark." + name);
    command.addAll(List.of(arguments));
    return new Contender(
        command, Map.of("SPARK_LOCAL_IP", "127.0.0.1"), Contender.Shape.ALONE, false, 1);
  }
}
