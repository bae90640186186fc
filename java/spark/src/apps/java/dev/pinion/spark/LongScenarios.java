package dev.pinion.spark;

import static dev.pinion.spark.Cluster.require;
import static dev.pinion.spark.Scenarios.QUICK_JVM;
import static dev.pinion.spark.Scenarios.same;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Like {@link Scenarios}, for those that need a cluster each. The argument names one. */
public final class LongScenarios {
  private LongScenarios() {}

  public static void main(String[] args) throws Exception {
    if (args[0].equals("huge")) {
      hugeBlock();
      return;
    }
    String expected;
    try (Cluster stock = new Cluster("local[2]", false)) {
      expected = Jobs.digest(Jobs.bulk(stock.spark));
    }
    switch (args[0]) {
      case "authenticate" -> secured(expected, "spark.authenticate=true");
      case "crypto" ->
          secured(expected, "spark.authenticate=true", "spark.network.crypto.enabled=true");
      case "ssl" -> secured(expected, sslSettings());
      case "encryption" -> encryptedFiles(expected);
      case "scaling" -> scaling(expected);
      case "service" -> externalService(expected);
      default -> throw new IllegalArgumentException(args[0]);
    }
  }

  private static Cluster start(String... settings) throws Exception {
    String[] all = Stream.concat(Stream.of(QUICK_JVM), Stream.of(settings)).toArray(String[]::new);
    return new Cluster(Cluster.TWO_EXECUTORS, true, all).awaitExecutors(2);
  }

  /** Both executors write one block of 2.1 GiB, so the reducer must fetch one of them. */
  private static void hugeBlock() throws Exception {
    String expected;
    try (Cluster stock = new Cluster("local[2]", false, "spark.shuffle.compress=false")) {
      expected = huge(stock);
    }
    try (Cluster cluster =
        new Cluster(Cluster.TWO_EXECUTORS, true, "spark.shuffle.compress=false")) {
      String actual = huge(cluster.awaitExecutors(2));
      cluster.requireUcx();
      require(cluster.metric("ucx.blocksFetched") == 1, "not one block was fetched");
      require(cluster.remoteBytesToDisk.get() > 1L << 31, "the block was not over 2 GiB");
      require(cluster.metric("pinned.peakBytes", "pageable.peakBytes") < 64 << 20, "used memory");
      same("huge", expected, actual);
    }
  }

  private static String huge(Cluster cluster) {
    return Jobs.digest(
        Jobs.records(cluster.spark, 2, 2150, 1000, 1 << 20).partitionBy(new HashPartitioner(1)));
  }

  private static void secured(String expected, String... settings) throws Exception {
    List<String> all = new ArrayList<>(List.of(settings));
    all.add("spark.authenticate.secret=test-only");
    try (Cluster cluster = start(all.toArray(String[]::new))) {
      String actual = Jobs.digest(Jobs.bulk(cluster.spark));
      cluster.settle();
      require(cluster.remoteBytes.get() > 0, "nothing was fetched");
      require(cluster.metric("ucx.bytesFetched", "ucx.bytesServed") == 0, "UCX carried bytes");
      require(
          !cluster
              .onEach(() -> Files.readString(Path.of("/proc/self/maps")).contains("libucp"))
              .contains(true),
          "UCX was loaded");
      same("secured", expected, actual);
    }
  }

  private static String[] sslSettings() throws Exception {
    Path store = Path.of(System.getProperty("java.io.tmpdir"), "keys.p12");
    String password = "test-only";
    List<String> keytool = new ArrayList<>();
    keytool.add(Path.of(System.getProperty("java.home"), "bin", "keytool").toString());
    keytool.addAll(List.of("-genkeypair", "-keyalg", "RSA", "-dname", "CN=127.0.0.1"));
    keytool.addAll(List.of("-ext", "san=ip:127.0.0.1"));
    keytool.addAll(List.of("-keystore", store.toString(), "-storepass", password));
    require(new ProcessBuilder(keytool).inheritIO().start().waitFor() == 0, "keytool failed");
    return Stream.of(
            "enabled=true",
            "keyStore=" + store,
            "keyStorePassword=" + password,
            "keyPassword=" + password,
            "trustStore=" + store,
            "trustStorePassword=" + password)
        .map(setting -> "spark.ssl.rpc." + setting)
        .toArray(String[]::new);
  }

  /** The files are encrypted, and travel as they are; here also through the reader's disk. */
  private static void encryptedFiles(String expected) throws Exception {
    try (Cluster cluster =
        start(
            "spark.io.encryption.enabled=true", "spark.network.maxRemoteBlockSizeFetchToMem=1m")) {
      String actual = Jobs.digest(Jobs.bulk(cluster.spark));
      cluster.requireUcx();
      require(cluster.remoteBytesToDisk.get() > 0, "nothing was fetched to disk");
      same("encryption", expected, actual);
    }
  }

  private static void scaling(String expected) throws Exception {
    try (Cluster cluster =
        new Cluster(
            "local-cluster[3,1,1024]",
            true,
            QUICK_JVM,
            "spark.dynamicAllocation.enabled=true",
            "spark.dynamicAllocation.minExecutors=1",
            "spark.dynamicAllocation.executorIdleTimeout=5s",
            "spark.dynamicAllocation.shuffleTracking.enabled=true",
            "spark.dynamicAllocation.shuffleTracking.timeout=5s")) {
      same("one", expected, Jobs.digest(Jobs.bulk(cluster.awaitExecutors(1).spark)));
      var backlog =
          cluster
              .spark
              .parallelize(Collections.nCopies(600, 0), 600)
              .foreachAsync(unused -> Thread.sleep(200));
      cluster.awaitExecutors(3);
      backlog.cancel(true);
      JavaPairRDD<Integer, byte[]> shuffled = Jobs.bulk(cluster.spark);
      same("three", expected, Jobs.digest(shuffled));
      cluster.requireUcx();
      cluster.awaitExecutors(1);
      same("one again", expected, Jobs.digest(shuffled));
    }
  }

  /** Live executors serve over UCX, and the service takes over for one that has gone. */
  private static void externalService(String expected) throws Exception {
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(Map.of()));
    try (TransportContext context =
            new TransportContext(conf, new ExternalBlockHandler(conf, null), true);
        TransportServer service = context.createServer("127.0.0.1", 0, List.of());
        Cluster cluster =
            start(
                "spark.shuffle.service.enabled=true",
                "spark.shuffle.service.port=" + service.getPort())) {
      JavaPairRDD<Integer, byte[]> shuffled = Jobs.bulk(cluster.spark);
      same("live", expected, Jobs.digest(shuffled));
      cluster.requireUcx();
      cluster.spark.sc().killExecutor(cluster.onEach(() -> SparkEnv.get().executorId()).get(0));
      cluster.awaitExecutors(1);
      // The executor's process outlives its removal by a moment.
      Cluster.await("the loss of its connection", () -> cluster.metric("ucx.connections") == 0);
      String actual = Jobs.digest(shuffled);
      cluster.settle();
      require(cluster.metric("ucx.fallbackBlocks") > 0, "the service was not used");
      require(cluster.fetchFailures.get() == 0, "a fetch failed");
      same("service", expected, actual);
    }
  }
}
