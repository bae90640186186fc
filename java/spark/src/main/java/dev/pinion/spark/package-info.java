/**
 * Pinion in Spark. An application names the two public classes in its settings:
 *
 * <pre>
 * spark.plugins=dev.pinion.spark.PinionPlugin
 * spark.shuffle.manager=dev.pinion.spark.PinionShuffleManager
 * </pre>
 */
package dev.pinion.spark;
