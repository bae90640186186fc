package dev.pinion.spark;

import com.codahale.metrics.MetricRegistry;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.apache.spark.FetchFailed;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.api.java.function.Function0;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;

/** A running Spark application, and what can be seen of its executors. */
final class Cluster implements AutoCloseable {
  static final String TWO_EXECUTORS = "local-cluster[2,1,1024]";

  final JavaSparkContext spark;
  final AtomicLong remoteBytes = new AtomicLong();
  final AtomicLong remoteBytesToDisk = new AtomicLong();
  final AtomicLong fetchFailures = new AtomicLong();

  private static Properties documentedSettings() {
    try (InputStream in = Cluster.class.getResourceAsStream("/pinion.properties")) {
      Properties settings = new Properties();
      settings.load(in);
      return settings;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Each setting is {@code key=value}. */
  Cluster(String master, boolean pinion, String... settings) {
    SparkConf conf = new SparkConf().setMaster(master).setAppName("pinion");
    conf.set("spark.shuffle.readHostLocalDisk", "false").set("spark.locality.wait", "0");
    if (pinion) {
      documentedSettings().forEach((key, value) -> conf.set((String) key, (String) value));
    }
    for (String setting : settings) {
      String[] pair = setting.split("=", 2);
      conf.set(pair[0], pair[1]);
    }
    spark = new JavaSparkContext(conf);
    spark
        .sc()
        .addSparkListener(
            new SparkListener() {
              @Override
              public void onTaskEnd(SparkListenerTaskEnd end) {
                if (end.reason() instanceof FetchFailed) {
                  fetchFailures.incrementAndGet();
                } else if (end.taskInfo().successful()) {
                  var read = end.taskMetrics().shuffleReadMetrics();
                  remoteBytes.addAndGet(read.remoteBytesRead());
                  remoteBytesToDisk.addAndGet(read.remoteBytesReadToDisk());
                }
              }
            });
  }

  static void require(boolean good, String what) {
    if (!good) {
      throw new AssertionError(what);
    }
  }

  static void await(String what, Callable<Boolean> condition) throws Exception {
    long start = System.nanoTime();
    while (!condition.call()) {
      require(System.nanoTime() - start < TimeUnit.MINUTES.toNanos(2), "never came: " + what);
      Thread.sleep(10);
    }
  }

  SparkSession sql() {
    return SparkSession.builder().getOrCreate();
  }

  int executors() {
    return spark.isLocal() ? 1 : spark.sc().getExecutorIds().size();
  }

  Cluster awaitExecutors(int count) throws Exception {
    await(count + " executors", () -> executors() == count);
    return this;
  }

  /** Waits until the listener has heard of every task so far. */
  void settle() throws Exception {
    spark.sc().listenerBus().waitUntilEmpty();
  }

  /** Runs {@code probe} at least once on each executor, and returns an answer from each. */
  <T> List<T> onEach(Function0<T> probe) throws Exception {
    Map<String, T> answers = new HashMap<>();
    int count = executors();
    await(
        "an answer from each executor",
        () -> {
          spark
              .parallelize(Collections.nCopies(count, 0), count)
              .map(unused -> new Tuple2<>(SparkEnv.get().executorId(), probe.call()))
              .collect()
              .forEach(answer -> answers.put(answer._1(), answer._2()));
          return answers.size() >= count;
        });
    return List.copyOf(answers.values());
  }

  /** Sums metrics of the plugin over all executors, as Spark's metrics system has them. */
  long metric(String... names) throws Exception {
    return onEach(() -> Stream.of(names).mapToLong(Cluster::localMetric).sum()).stream()
        .mapToLong(Long::longValue)
        .sum();
  }

  private static long localMetric(String name) {
    MetricRegistry metrics =
        SparkEnv.get()
            .metricsSystem()
            .getSourcesByName("plugin.dev.pinion.spark.PinionPlugin")
            .head()
            .metricRegistry();
    return name.startsWith("ucx.")
        ? metrics.getCounters().get(name).getCount()
        : (Long) metrics.getGauges().get(name).getValue();
  }

  /** Fails unless all remote bytes so far came over UCX. Speculative tasks may have added more. */
  void requireUcx() throws Exception {
    settle();
    long remote = remoteBytes.get();
    long ucx = metric("ucx.bytesFetched");
    require(remote > 0 && ucx >= remote, "Spark read " + remote + " remote bytes, and UCX " + ucx);
    require(metric("ucx.fallbackBlocks") == 0, "some blocks went over Spark's transport");
  }

  /** Returns the lines that this application's executors have logged. */
  List<String> executorLogs() throws IOException {
    List<String> lines = new ArrayList<>();
    Path work = Path.of(System.getenv("SPARK_HOME"), "work", spark.sc().applicationId());
    try (Stream<Path> files = Files.walk(work)) {
      for (Path log : files.filter(file -> file.endsWith("stderr")).toList()) {
        lines.addAll(Files.readAllLines(log));
      }
    }
    return lines;
  }

  @Override
  public void close() {
    spark.stop();
  }
}
