package dev.pinion.spark;

import com.codahale.metrics.MetricRegistry;
import java.io.DataOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.reflect.Proxy;
import java.net.InetAddress;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.network.BlockDataManager;
import org.apache.spark.network.netty.NettyBlockTransferService;
import org.apache.spark.serializer.JavaSerializer;
import org.apache.spark.serializer.SerializerManager;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.apache.spark.storage.BlockId;
import scala.Option;

/** Spark's Netty block transfer and Pinion's over one folder of map outputs, with no scheduler. */
final class Node implements AutoCloseable {
  private static final byte[] NOISE = new byte[1_000_003];

  static {
    new Random(1).nextBytes(NOISE);
  }

  final Map<String, String> directory = new ConcurrentHashMap<>();
  final Counters counters = new Counters(new MetricRegistry());
  final IndexShuffleBlockResolver resolver;
  final NettyBlockTransferService netty;
  final Transport transport;
  final RoutingClient routing;

  Node(String host, Path folder, SparkConf conf) throws IOException {
    conf.set("spark.app.id", "app");
    resolver =
        new IndexShuffleBlockResolver(conf, null, new ConcurrentHashMap<>()) {
          @Override
          public File getDataFile(int shuffle, long map, Option<String[]> folders) {
            return folder.resolve(shuffle + "_" + map + ".data").toFile();
          }

          @Override
          public File getIndexFile(int shuffle, long map, Option<String[]> folders) {
            return folder.resolve(shuffle + "_" + map + ".index").toFile();
          }
        };
    var security =
        new SecurityManager(conf, Option.empty(), SecurityManager.$lessinit$greater$default$3());
    var serializers = new SerializerManager(new JavaSerializer(conf), conf);
    int cores = Runtime.getRuntime().availableProcessors();
    netty = new NettyBlockTransferService(conf, security, serializers, host, host, 0, cores, null);
    // Fetches call only getLocalBlockData, which a block manager passes to the resolver.
    netty.init(
        (BlockDataManager)
            Proxy.newProxyInstance(
                Node.class.getClassLoader(),
                new Class<?>[] {BlockDataManager.class},
                (self, method, args) -> resolver.getBlockData((BlockId) args[0], Option.empty())));
    transport =
        new Transport(
            InetAddress.getByName(host),
            new Settings(conf),
            () -> resolver,
            () -> directory,
            counters);
    routing = new RoutingClient(transport, netty, conf, false);
  }

  /** Writes a map output whose blocks start with {@link #mark}, if they have room for it. */
  void write(int shuffle, long map, int... sizes) throws IOException {
    Path indexFile = resolver.getIndexFile(shuffle, map, Option.empty()).toPath();
    try (OutputStream data = Files.newOutputStream(resolver.getDataFile(shuffle, map).toPath());
        DataOutputStream index = new DataOutputStream(Files.newOutputStream(indexFile))) {
      long end = 0;
      index.writeLong(0);
      for (int reduce = 0; reduce < sizes.length; reduce++) {
        data.write(content(map, reduce, sizes[reduce]));
        end += sizes[reduce];
        index.writeLong(end);
      }
    }
  }

  static long mark(long map, int reduce) {
    return map << 32 | reduce;
  }

  static byte[] content(long map, int reduce, int size) {
    ByteBuffer block = ByteBuffer.allocate(size);
    if (size >= Long.BYTES) {
      block.putLong(mark(map, reduce));
    }
    int start = (int) (map * 31 + reduce) % 1000;
    while (block.hasRemaining()) {
      block.put(NOISE, start, Math.min(block.remaining(), NOISE.length - start));
    }
    return block.array();
  }

  @Override
  public void close() {
    transport.close();
    netty.close();
  }
}
