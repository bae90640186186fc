package dev.pinion.spark;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorRemoved;
import org.slf4j.LoggerFactory;

/**
 * Checks the settings, and lists the executors that serve blocks over UCX. Its messages are JDK
 * types, because Spark's RPC threads need not see the jars of {@code --jars}.
 */
final class DriverSide extends SparkListener implements DriverPlugin {
  /** Asks for a map from executor ids to encoded {@link Peer}s. */
  static final String LIST = "list";

  private final Map<String, String> peers = new ConcurrentHashMap<>();

  /** The message that lists an executor. */
  static String[] registration(String executor, Peer peer) {
    return new String[] {executor, peer.encode()};
  }

  @Override
  public Map<String, String> init(SparkContext spark, PluginContext context) {
    Settings settings = new Settings(context.conf());
    if (settings.usesShuffle()) {
      spark.addSparkListener(this);
      settings
          .networkSecurity()
          .ifPresent(
              key ->
                  LoggerFactory.getLogger(PinionPlugin.class)
                      .warn(
                          "The shuffle uses Spark's transport: {} is on, and UCX neither"
                              + " authenticates nor encrypts",
                          key));
    }
    return Map.of();
  }

  @Override
  public Object receive(Object message) {
    if (message instanceof String[] entry && entry.length == 2) {
      peers.put(entry[0], entry[1]);
      return true;
    }
    if (LIST.equals(message)) {
      return new HashMap<>(peers);
    }
    throw new IllegalArgumentException("unknown message of " + message.getClass());
  }

  @Override
  public void onExecutorRemoved(SparkListenerExecutorRemoved event) {
    peers.remove(event.executorId());
  }
}
