package dev.pinion.spark;

import com.codahale.metrics.Gauge;
import com.codahale.metrics.MetricRegistry;
import dev.pinion.memory.Cuda;
import dev.pinion.memory.PageableMemory;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.PinnedPool;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmCudaAsyncMemoryResource;
import dev.pinion.memory.RmmDeviceMemoryResource;
import dev.pinion.memory.RmmException;
import dev.pinion.memory.RmmLimitingResourceAdaptor;
import java.util.List;
import org.apache.spark.resource.ResourceInformation;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An executor's pools. One that the application has started already stays the application's. */
final class Pools implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(PinionPlugin.class);
  private static final long ALIGNMENT = 256;

  private final long previousPageableLimit = PageableMemory.getLimit();
  private final boolean ownsDevicePool;
  private final boolean ownsPinnedPool;

  Pools(Settings settings, @Nullable ResourceInformation assigned) {
    PinnedPool.Builder pinned = PinnedPool.builder(settings.pinnedSize).withoutGpu();
    boolean hasGpu = false;
    if (assigned != null && assigned.addresses().length > 0) {
      pinned.gpu(select(assigned));
      hasGpu = true;
    }
    ownsDevicePool = hasGpu && settings.devicePool && !Rmm.isInitialized();
    if (ownsDevicePool) {
      startDevicePool(settings);
    }
    ownsPinnedPool = settings.pinnedSize > 0 && !PinnedMemoryPool.isInitialized();
    if (ownsPinnedPool) {
      PinnedMemoryPool.initialize(pinned, true);
    }
    if (settings.pageableLimit > 0) {
      PageableMemory.setLimit(settings.pageableLimit);
    }
    LOG.info(
        "Pinned pool: {} bytes. Device pool: {}",
        PinnedMemoryPool.getTotalPoolSizeBytes(),
        hasGpu && Rmm.isInitialized() ? "on GPU " + Cuda.getDevice() : "none");
  }

  /** Makes the first assigned GPU this thread's device, and returns its number. */
  private static int select(ResourceInformation assigned) {
    String address = assigned.addresses()[0].strip();
    try {
      // A container that sees only its own GPU knows it as 0, whatever the host calls it.
      int device = Cuda.getDeviceCount() == 1 ? 0 : Integer.parseInt(address);
      Cuda.setDevice(device);
      return device;
    } catch (RuntimeException e) {
      throw new IllegalStateException(
          "Cannot use the GPU that Spark assigned (%s %s): %s"
              .formatted(assigned.name(), List.of(assigned.addresses()), e.getMessage()),
          e);
    }
  }

  private static void startDevicePool(Settings settings) {
    RmmDeviceMemoryResource pool =
        new RmmCudaAsyncMemoryResource(
            settings.deviceInitialSize,
            Math.max(settings.deviceInitialSize, settings.deviceReleaseThreshold));
    if (settings.deviceLimit > 0) {
      pool = new RmmLimitingResourceAdaptor<>(pool, settings.deviceLimit, ALIGNMENT);
    }
    Rmm.setCurrentDeviceResource(pool, null, false);
  }

  void publish(MetricRegistry metrics) {
    gauge(metrics, "pinned.totalBytes", PinnedMemoryPool::getTotalPoolSizeBytes);
    gauge(metrics, "pinned.usedBytes", () -> PinnedMemoryPool.getStatistics().usedBytes());
    gauge(metrics, "pinned.peakBytes", () -> PinnedMemoryPool.getStatistics().peakBytes());
    gauge(metrics, "pageable.usedBytes", PageableMemory::getUsedBytes);
    gauge(metrics, "pageable.peakBytes", PageableMemory::getPeakBytes);
    gauge(metrics, "device.usedBytes", Rmm::getTotalBytesAllocated);
    gauge(metrics, "device.peakBytes", Rmm::getMaximumTotalBytesAllocated);
  }

  private static void gauge(MetricRegistry metrics, String name, Gauge<Long> gauge) {
    metrics.register(name, gauge);
  }

  @Override
  public void close() {
    PageableMemory.setLimit(previousPageableLimit);
    if (ownsPinnedPool) {
      PinnedMemoryPool.shutdown();
    }
    if (ownsDevicePool) {
      try {
        Rmm.shutdown();
      } catch (RmmException e) {
        LOG.warn("The device pool stays up: {}", e.getMessage());
      }
    }
  }
}
