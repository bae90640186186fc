package dev.pinion.spark;

import com.codahale.metrics.Counter;
import com.codahale.metrics.MetricRegistry;

/** The transport's metrics. */
record Counters(
    Counter bytesFetched,
    Counter blocksFetched,
    Counter bytesServed,
    Counter messagesServed,
    Counter fallbackBlocks,
    Counter pendingFetches,
    Counter pendingSends,
    Counter connections,
    Counter connectionsLost) {
  Counters(MetricRegistry metrics) {
    this(
        metrics.counter("ucx.bytesFetched"),
        metrics.counter("ucx.blocksFetched"),
        metrics.counter("ucx.bytesServed"),
        metrics.counter("ucx.messagesServed"),
        metrics.counter("ucx.fallbackBlocks"),
        metrics.counter("ucx.pendingFetches"),
        metrics.counter("ucx.pendingSends"),
        metrics.counter("ucx.connections"),
        metrics.counter("ucx.connectionsLost"));
  }
}
