package dev.pinion.spark;

import java.lang.reflect.Field;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.storage.BlockManager;
import org.slf4j.LoggerFactory;

/**
 * Spark's sort shuffle, with remote blocks fetched over UCX. Name it in {@code
 * spark.shuffle.manager}, beside {@link PinionPlugin}.
 *
 * <p>Spark makes it and stops it, and any task may use it. What UCX cannot fetch goes over Spark's
 * own transport, so it fails only as Spark's shuffle does.
 */
public final class PinionShuffleManager extends SortShuffleManager {
  private boolean routed;

  /**
   * Called by Spark.
   *
   * @throws IllegalArgumentException if {@code spark.plugins} lacks {@link PinionPlugin}
   */
  public PinionShuffleManager(SparkConf conf) {
    super(conf);
    String plugins = conf.get("spark.plugins", "") + conf.get("spark.plugins.defaultList", "");
    if (!plugins.contains(PinionPlugin.class.getName())) {
      throw new IllegalArgumentException(
          "PinionShuffleManager needs " + PinionPlugin.class.getName() + " in spark.plugins");
    }
  }

  @Override
  public <K, C> ShuffleReader<K, C> getReader(
      ShuffleHandle handle,
      int startMapIndex,
      int endMapIndex,
      int startPartition,
      int endPartition,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    route();
    return super.getReader(
        handle, startMapIndex, endMapIndex, startPartition, endPartition, context, metrics);
  }

  /**
   * Spark's reader takes its client from a field of the block manager, and offers no other way in.
   * Replacing that field leaves all of the reader to Spark: map ranges, in-flight limits,
   * corruption checks, aggregation and sorting.
   */
  private synchronized void route() {
    Transport transport = ExecutorSide.transport();
    if (routed || transport == null) {
      return;
    }
    routed = true;
    BlockManager blocks = SparkEnv.get().blockManager();
    BlockStoreClient stock = blocks.blockStoreClient();
    boolean external = stock != blocks.blockTransferService();
    try {
      Field field = BlockManager.class.getDeclaredField("blockStoreClient");
      field.setAccessible(true);
      field.set(blocks, new RoutingClient(transport, stock, blocks.conf(), external));
    } catch (ReflectiveOperationException e) {
      LoggerFactory.getLogger(PinionShuffleManager.class)
          .warn("The shuffle uses Spark's transport: Pinion does not know this Spark release", e);
    }
  }

  @Override
  public boolean unregisterShuffle(int shuffleId) {
    boolean removed = super.unregisterShuffle(shuffleId);
    Transport transport = ExecutorSide.transport();
    if (transport != null) {
      transport.outputs.forget(shuffleId);
    }
    return removed;
  }
}
