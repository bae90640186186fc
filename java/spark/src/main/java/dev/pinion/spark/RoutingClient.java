package dev.pinion.spark;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.BlockPushingListener;
import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.network.shuffle.DownloadFileManager;
import org.apache.spark.network.shuffle.MergedBlocksMetaListener;
import org.apache.spark.network.shuffle.checksum.Cause;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;
import org.apache.spark.util.TaskCompletionListener;
import org.jspecify.annotations.Nullable;
import scala.Tuple2;

/** Fetches shuffle blocks over UCX where it can, and leaves all else to Spark's own client. */
final class RoutingClient extends BlockStoreClient {
  private final Transport transport;
  private final BlockStoreClient stock;
  private final boolean closesStock;
  private final Map<Long, Set<Fetch>> byTask = new ConcurrentHashMap<>();

  RoutingClient(Transport transport, BlockStoreClient stock, SparkConf conf, boolean closesStock) {
    this.transport = transport;
    this.stock = stock;
    this.closesStock = closesStock;
    // SparkTransportConf would do this, but its signature differs between releases.
    Map<String, String> settings =
        Arrays.stream(conf.getAll()).collect(Collectors.toMap(Tuple2::_1, Tuple2::_2));
    transportConf = new TransportConf("shuffle", new MapConfigProvider(settings));
    setAppAttemptId(stock.getAppAttemptId());
  }

  @Override
  public void fetchBlocks(
      String host,
      int port,
      String executor,
      String[] names,
      BlockFetchingListener listener,
      @Nullable DownloadFileManager files) {
    Consumer<String[]> fallback =
        missing -> {
          transport.counters.fallbackBlocks().inc(missing.length);
          try {
            stock.fetchBlocks(host, port, executor, missing, listener, files);
          } catch (RuntimeException | Error e) {
            Arrays.stream(missing).forEach(name -> listener.onBlockFetchFailure(name, e));
          }
        };
    List<Block> blocks = Arrays.stream(names).map(Block::parse).toList();
    boolean fits = names.length > 0 && names.length <= Wire.MAX_ASK_BLOCKS;
    BlockClient.Connection connection =
        fits && !blocks.contains(null) ? transport.client.connect(executor) : null;
    if (connection == null) {
      fallback.accept(names);
      return;
    }
    Sink sink = files == null ? new Sink.Memory() : new Sink.Disk(files, transportConf);
    Fetch fetch =
        new Fetch(transport, connection, new Fetch.Order(names, blocks, listener, fallback), sink);
    cancelWithTask(fetch);
    fetch.ask();
  }

  private void cancelWithTask(Fetch fetch) {
    TaskContext task = TaskContext.get();
    if (task == null) {
      return;
    }
    Set<Fetch> fresh = ConcurrentHashMap.newKeySet();
    Set<Fetch> earlier = byTask.putIfAbsent(task.taskAttemptId(), fresh);
    Set<Fetch> pending = earlier != null ? earlier : fresh;
    pending.add(fetch);
    fetch.ended.thenRun(() -> pending.remove(fetch));
    if (earlier == null) {
      task.addTaskCompletionListener(
          (TaskCompletionListener)
              done -> {
                byTask.remove(done.taskAttemptId());
                pending.forEach(Fetch::cancel);
              });
    }
  }

  @Override
  public Cause diagnoseCorruption(
      String host,
      int port,
      String executor,
      int shuffle,
      long map,
      int reduce,
      long checksum,
      String algorithm) {
    return stock.diagnoseCorruption(
        host, port, executor, shuffle, map, reduce, checksum, algorithm);
  }

  @Override
  public void getHostLocalDirs(
      String host, int port, String[] executors, CompletableFuture<Map<String, String[]>> result) {
    stock.getHostLocalDirs(host, port, executors, result);
  }

  @Override
  public void pushBlocks(
      String host,
      int port,
      String[] names,
      ManagedBuffer[] buffers,
      BlockPushingListener listener) {
    stock.pushBlocks(host, port, names, buffers, listener);
  }

  @Override
  public void getMergedBlockMeta(
      String host,
      int port,
      int shuffle,
      int merge,
      int reduce,
      MergedBlocksMetaListener listener) {
    stock.getMergedBlockMeta(host, port, shuffle, merge, reduce, listener);
  }

  /** The block manager closes its transfer service itself, and any other client through this. */
  @Override
  public void close() throws IOException {
    if (closesStock) {
      stock.close();
    }
  }
}
