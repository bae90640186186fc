package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.Table.ENDS;
import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Table.Maker;
import dev.pinion.memory.Cuda;
import dev.pinion.memory.CudaAsyncMemoryPool;
import dev.pinion.memory.CudaAsyncMemoryPool.Attribute;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmArenaMemoryResource;
import dev.pinion.memory.RmmCudaAsyncMemoryResource;
import dev.pinion.memory.RmmCudaMemoryResource;
import dev.pinion.memory.RmmDeviceMemoryResource;
import dev.pinion.memory.RmmEventHandler;
import dev.pinion.memory.RmmEventHandlerResourceAdaptor;
import dev.pinion.memory.RmmLimitingResourceAdaptor;
import dev.pinion.memory.RmmLoggingResourceAdaptor;
import dev.pinion.memory.RmmManagedMemoryResource;
import dev.pinion.memory.RmmPoolMemoryResource;
import dev.pinion.memory.RmmTrackingResourceAdaptor;
import java.io.File;
import java.util.Objects;
import java.util.function.Supplier;

/** Allocating and closing on each device resource and adaptor, and the calls on a CUDA pool. */
final class ResourceRows {
  private static final long POOL_BYTES = 64 << 20;
  private static final long ALIGNMENT = 256;
  private static final int[] ONE_SIZE = {9 << 10};

  private ResourceRows() {}

  /** A handler that does nothing, so that only the cost of watching and calling it counts. */
  private record Idle(long... thresholds) implements RmmEventHandler {
    @Override
    public long[] getAllocThresholds() {
      return thresholds;
    }

    @Override
    public long[] getDeallocThresholds() {
      return thresholds;
    }

    @Override
    public void onAllocThreshold(long total) {}

    @Override
    public void onDeallocThreshold(long total) {}
  }

  static void addTo(Table table) {
    table.against("the bare CUDA pool", Table.LIMIT);
    add(table, "limiting", () -> new RmmLimitingResourceAdaptor<>(pool(), POOL_BYTES, ALIGNMENT));
    add(table, "tracking", ResourceRows::tracked);
    add(table, "logging", () -> logged(false));
    add(table, "logging-flushed", () -> logged(true));
    add(table, "handler", () -> handled(new Idle(), false));
    add(table, "thresholds", () -> handled(new Idle(POOL_BYTES), false));
    add(table, "handler-debug", () -> handled(new Idle(), true));
    add(table, "pool", () -> new RmmPoolMemoryResource<>(plain(), POOL_BYTES, POOL_BYTES));
    add(table, "arena", () -> new RmmArenaMemoryResource<>(plain(), POOL_BYTES, false));
    table.add("resource-plain", ENDS, churn(ResourceRows::plain), null);
    table.add("resource-managed", ENDS, churn(RmmManagedMemoryResource::new), null);

    Maker<CudaAsyncMemoryPool> pool = scope -> scope.own(pool());
    table.add("getAttribute", UNSIZED, pool, p -> p.getAttribute(Attribute.USED_MEM_HIGH), null);
    table.add("setAttribute", UNSIZED, pool, p -> p.setAttribute(Attribute.USED_MEM_HIGH, 0), null);
    table.add("grow-and-trimTo", UNSIZED, pool, ResourceRows::growAndTrim, null);
  }

  private static void add(Table table, String name, Supplier<RmmDeviceMemoryResource> resource) {
    table.add("resource-" + name, ONE_SIZE, churn(resource), churn(ResourceRows::pool));
  }

  private static Maker<Loop> churn(Supplier<RmmDeviceMemoryResource> resource) {
    return scope ->
        Loop.of(
            scope.own(resource.get()),
            open -> open.allocate(scope.size, Cuda.DEFAULT_STREAM).close());
  }

  private static void growAndTrim(CudaAsyncMemoryPool pool) {
    pool.allocate(POOL_BYTES, Cuda.DEFAULT_STREAM).close();
    Cuda.DEFAULT_STREAM.sync();
    pool.trimTo(0);
  }

  private static RmmDeviceMemoryResource plain() {
    return new RmmCudaMemoryResource();
  }

  private static CudaAsyncMemoryPool pool() {
    return new RmmCudaAsyncMemoryResource(POOL_BYTES, POOL_BYTES);
  }

  private static RmmTrackingResourceAdaptor<?> tracked() {
    return new RmmTrackingResourceAdaptor<>(pool(), ALIGNMENT);
  }

  private static RmmDeviceMemoryResource logged(boolean flush) {
    Rmm.LogConf nowhere = Objects.requireNonNull(Rmm.logTo(new File("/dev/null")));
    return new RmmLoggingResourceAdaptor<>(pool(), nowhere, flush);
  }

  private static RmmDeviceMemoryResource handled(RmmEventHandler handler, boolean debug) {
    RmmTrackingResourceAdaptor<?> tracker = tracked();
    return new RmmEventHandlerResourceAdaptor<>(tracker, tracker, handler, debug);
  }
}
