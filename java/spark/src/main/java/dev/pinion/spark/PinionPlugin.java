package dev.pinion.spark;

import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.SparkPlugin;

/**
 * Starts Pinion's pools on each executor, and the transport of {@link PinionShuffleManager} if that
 * is the shuffle manager. Name it in {@code spark.plugins}.
 *
 * <p>Spark makes it, calls it and shuts it down. A bad {@code spark.pinion.*} setting is an {@link
 * IllegalArgumentException} when the driver starts. The driver loads no native code.
 */
public final class PinionPlugin implements SparkPlugin {
  /** Called by Spark. */
  public PinionPlugin() {}

  @Override
  public DriverPlugin driverPlugin() {
    return new DriverSide();
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return new ExecutorSide();
  }
}
