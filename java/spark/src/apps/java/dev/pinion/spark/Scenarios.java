package dev.pinion.spark;

import static dev.pinion.spark.Cluster.await;
import static dev.pinion.spark.Cluster.require;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaFutureAction;
import org.apache.spark.api.java.JavaPairRDD;

/**
 * An application that holds Pinion's shuffle against stock Spark's. It prints a line for each check
 * that has passed, and ends at the first that fails.
 */
public final class Scenarios {
  /** Executors of a test live for seconds. */
  static final String QUICK_JVM =
      "spark.executor.extraJavaOptions=-XX:+UseSerialGC -XX:TieredStopAtLevel=1";

  private static final int REPEATS = 50;

  private Scenarios() {}

  public static void main(String[] args) throws Exception {
    List<String> rdd;
    List<String> sql;
    String bulk;
    try (Cluster stock = new Cluster("local[2]", false, Jobs.ADAPTIVE)) {
      rdd = Jobs.rdd(stock.spark);
      sql = Jobs.sql(stock.sql());
      bulk = Jobs.digest(Jobs.bulk(stock.spark));
    }
    Stream<String> settings =
        Stream.of(
            QUICK_JVM,
            "spark.speculation=true",
            "spark.speculation.multiplier=1",
            "spark.speculation.quantile=0.5",
            "spark.reducer.maxSizeInFlight=2m",
            "spark.shuffle.io.retryWait=0s");
    try (Cluster cluster =
        new Cluster(
            Cluster.TWO_EXECUTORS,
            true,
            Stream.concat(settings, Stream.of(Jobs.ADAPTIVE)).toArray(String[]::new))) {
      cluster.awaitExecutors(2);
      same("rdd", rdd, Jobs.rdd(cluster.spark));
      same("sql", sql, Jobs.sql(cluster.sql()));
      JavaPairRDD<Integer, byte[]> shuffled = Jobs.bulk(cluster.spark);
      same("bulk", bulk, Jobs.digest(shuffled));
      cluster.requireUcx();
      passed("counters");
      List<String> errors =
          cluster.executorLogs().stream().filter(Scenarios::isOurError).limit(5).toList();
      same("logs", List.of(), errors);
      same("driver", false, Files.readString(Path.of("/proc/self/maps")).contains("libpinion"));
      abandonFetches(cluster, shuffled);
      dropConnections(cluster, shuffled, bulk);
      killExecutor(cluster, shuffled, bulk);
    }
    System.out.println("local mode starts");
    try (Cluster local = new Cluster("local[2]", true)) {
      same("pool", 128L << 20, local.metric("pinned.totalBytes"));
      same("local", rdd, Jobs.rdd(local.spark));
    }
  }

  /** Spark logs errors of its own when it kills a speculative task that is writing. */
  private static boolean isOurError(String line) {
    return line.matches(".* (ERROR|WARN) dev\\.pinion.*")
        || line.matches(".* ERROR .*(Fetcher|network|Executor:|Plugin).*");
  }

  static void same(String check, Object expected, Object actual) {
    require(expected.equals(actual), check + ": expected " + expected + ", but got " + actual);
    passed(check);
  }

  static void passed(String check) {
    System.out.println("passed " + check);
  }

  private static void abandonFetches(Cluster cluster, JavaPairRDD<Integer, byte[]> shuffled)
      throws Exception {
    for (int round = 0; round < REPEATS; round++) {
      require(shuffled.take(1).size() == 1, "take(1) gave no row");
      String marker = Path.of(System.getProperty("java.io.tmpdir"), "reading" + round).toString();
      JavaFutureAction<Void> job =
          shuffled.foreachPartitionAsync(
              rows -> {
                rows.next();
                Files.write(Path.of(marker), new byte[0]);
                await("the cancel", TaskContext.get()::isInterrupted);
              });
      await("a task that reads", () -> Files.exists(Path.of(marker)));
      job.cancel(true);
    }
    await(
        "empty pools and no pending requests",
        () ->
            cluster.metric(
                    "pinned.usedBytes",
                    "pageable.usedBytes",
                    "ucx.pendingFetches",
                    "ucx.pendingSends")
                == 0);
    require(cluster.metric("pinned.peakBytes") > 0, "the pool was never used");
    require(
        cluster.executorLogs().stream().noneMatch(line -> line.contains("MemoryCleaner")),
        "the garbage collector found a leaked buffer");
    passed("cancel");
  }

  private static void dropConnections(
      Cluster cluster, JavaPairRDD<Integer, byte[]> shuffled, String expected) throws Exception {
    require(cluster.metric("ucx.connections") > 0, "there is no connection to drop");
    cluster.onEach(
        () -> {
          ExecutorSide.transport().server.sessions.values().forEach(BlockServer.Session::close);
          return true;
        });
    await("the loss of the connections", () -> cluster.metric("ucx.connections") == 0);
    long before = cluster.metric("ucx.bytesFetched");
    String actual = Jobs.digest(shuffled);
    require(cluster.metric("ucx.bytesFetched") > before, "no connection was rebuilt");
    cluster.requireUcx();
    same("reconnect", expected, actual);
  }

  /** The first task to have read a row kills the other executor, while most blocks are unread. */
  private static void killExecutor(
      Cluster cluster, JavaPairRDD<Integer, byte[]> shuffled, String expected) throws Exception {
    List<Long> pids = cluster.onEach(() -> ProcessHandle.current().pid());
    String marker = Path.of(System.getProperty("java.io.tmpdir"), "killed").toString();
    String actual =
        Jobs.digest(
            shuffled.mapPartitionsToPair(
                rows -> {
                  if (rows.hasNext() && Path.of(marker).toFile().createNewFile()) {
                    long other = pids.get(pids.get(0) == ProcessHandle.current().pid() ? 1 : 0);
                    ProcessHandle victim = ProcessHandle.of(other).orElseThrow();
                    victim.destroyForcibly();
                    victim.onExit().get(1, TimeUnit.MINUTES);
                  }
                  return rows;
                }));
    cluster.settle();
    require(cluster.fetchFailures.get() > 0, "Spark saw no fetch failure");
    same("kill", expected, actual);
  }
}
