package dev.pinion.spark;

import java.net.InetAddress;
import java.util.Map;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Starts and stops an executor's pools and transport. */
final class ExecutorSide implements ExecutorPlugin {
  private static final Logger LOG = LoggerFactory.getLogger(PinionPlugin.class);

  /** Spark gives a shuffle manager no way to reach a plugin, and a JVM has one executor. */
  private static volatile @Nullable Transport transport;

  private @Nullable Pools pools;

  static @Nullable Transport transport() {
    return transport;
  }

  @Override
  public void init(PluginContext context, Map<String, String> extraConf) {
    Settings settings = new Settings(context.conf());
    pools = new Pools(settings, context.resources().get(settings.gpuResource));
    pools.publish(context.metricRegistry());
    if (settings.usesShuffle()) {
      Counters counters = new Counters(context.metricRegistry());
      // In local mode the driver is the only executor, and every block is local.
      if (!context.executorID().equals("driver") && settings.networkSecurity().isEmpty()) {
        startTransport(context, settings, counters);
      }
    }
  }

  private static void startTransport(PluginContext context, Settings settings, Counters counters) {
    SparkEnv env = SparkEnv.get();
    Transport started = null;
    try {
      started =
          new Transport(
              InetAddress.getByName(env.blockManager().blockManagerId().host()),
              settings,
              // Spark 4 makes the shuffle manager after the plugins.
              () -> resolver(env),
              () -> (Map<?, ?>) context.ask(DriverSide.LIST),
              counters);
      context.ask(DriverSide.registration(context.executorID(), started.peer));
      transport = started;
      LOG.info("Serving shuffle blocks over UCX at {}", started.peer);
    } catch (Exception | LinkageError e) {
      LOG.warn("The shuffle uses Spark's transport, because UCX cannot start", e);
      if (started != null) {
        started.close();
      }
    }
  }

  private static IndexShuffleBlockResolver resolver(SparkEnv env) {
    return ((PinionShuffleManager) env.shuffleManager()).shuffleBlockResolver();
  }

  @Override
  public void shutdown() {
    Transport running = transport;
    transport = null;
    if (running != null) {
      running.close();
    }
    if (pools != null) {
      pools.close();
      pools = null;
    }
  }
}
