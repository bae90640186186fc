package dev.pinion.spark;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.codahale.metrics.MetricRegistry;
import dev.pinion.memory.Cuda;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PageableMemory;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.Rmm;
import dev.pinion.testing.RequiresGpu;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.resource.ResourceInformation;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The executor's side through Spark's plugin interface. It travels in the GPU bundle. */
class PluginTest {
  private static final long MIB = 1 << 20;

  private final ExecutorPlugin plugin = new PinionPlugin().executorPlugin();
  private final Map<String, ResourceInformation> resources = new HashMap<>();
  private final MetricRegistry metrics = new MetricRegistry();

  private record Executor(
      SparkConf conf,
      MetricRegistry metricRegistry,
      Map<String, ResourceInformation> resources,
      String executorID,
      String hostname)
      implements PluginContext {
    @Override
    public void send(Object message) {
      throw new AssertionError("the driver was told of a transport");
    }

    @Override
    public Object ask(Object message) {
      throw new AssertionError("the driver was told of a transport");
    }
  }

  private static SparkConf conf(String... settings) {
    SparkConf conf = new SparkConf(false);
    for (String setting : settings) {
      conf.set(setting.split("=")[0], setting.split("=", 2)[1]);
    }
    return conf;
  }

  private void start(String... settings) {
    plugin.init(new Executor(conf(settings), metrics, resources, "1", "localhost"), Map.of());
  }

  private void assign(String address) {
    resources.put("gpu", new ResourceInformation("gpu", new String[] {address}));
  }

  private Object gauge(String name) {
    return metrics.getGauges().get(name).getValue();
  }

  @AfterEach
  void stop() {
    plugin.shutdown();
    assertFalse(PinnedMemoryPool.isInitialized());
    assertFalse(Rmm.isInitialized());
    assertEquals(Long.MAX_VALUE, PageableMemory.getLimit());
  }

  @Test
  @RequiresGpu
  void startsBothPoolsOnTheAssignedGpu() {
    int gpu = Cuda.getDeviceCount() - 1;
    assign(Integer.toString(gpu));
    start("spark.pinion.device.initialSize=32m", "spark.pinion.device.limit=64m");
    assertTrue(PinnedMemoryPool.isCudaPinned());
    assertEquals(32 * MIB, Rmm.getPoolSize());
    assertEquals(gpu, Cuda.getDevice());
    try (HostMemoryBuffer out = HostMemoryBuffer.allocate(MIB);
        HostMemoryBuffer in = HostMemoryBuffer.allocate(MIB);
        DeviceMemoryBuffer device = DeviceMemoryBuffer.allocate(MIB)) {
      out.setLong(MIB - 8, 42);
      device.copyFromHostBuffer(out);
      in.copyFromDeviceBuffer(device);
      assertEquals(42, in.getLong(MIB - 8));
      assertEquals(2 * MIB, gauge("pinned.usedBytes"));
      assertEquals(MIB, gauge("device.usedBytes"));
    }
    assertThrows(OutOfMemoryError.class, () -> DeviceMemoryBuffer.allocate(65 * MIB));
  }

  @Test
  @RequiresGpu
  void theDevicePoolCanBeLeftOut() {
    assign("0");
    start("spark.pinion.device.enabled=false");
    assertTrue(PinnedMemoryPool.isCudaPinned());
    assertFalse(Rmm.isInitialized());
  }

  @Test
  void withNoGpuAssignedItTakesNone() {
    start("spark.pinion.pinned.size=8m", "spark.pinion.pageable.limit=1m");
    assertFalse(PinnedMemoryPool.isCudaPinned());
    assertFalse(Rmm.isInitialized());
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocate(MIB)) {
      assertEquals(8 * MIB, gauge("pinned.totalBytes"));
      assertEquals(buffer.getLength(), gauge("pinned.usedBytes"));
    }
    assertThrows(OutOfMemoryError.class, () -> HostMemoryBuffer.allocate(9 * MIB));
  }

  @Test
  void anUnusableGpuIsNamed() {
    assign("99");
    if (Cuda.isEnvCompatibleForTesting() && Cuda.getDeviceCount() == 1) {
      start();
      assertEquals(0, Cuda.getDevice(), "the only visible GPU is the assigned one");
    } else {
      String message = assertThrows(IllegalStateException.class, this::start).getMessage();
      assertTrue(message.contains("gpu [99]"), message);
    }
  }

  @Test
  void theApplicationsOwnPoolIsLeftAlone() {
    PinnedMemoryPool.initialize(MIB);
    try {
      start();
      plugin.shutdown();
      assertEquals(MIB, PinnedMemoryPool.getTotalPoolSizeBytes());
    } finally {
      PinnedMemoryPool.shutdown();
    }
  }

  @Test
  void networkSecurityKeepsUcxOff() {
    for (String key :
        List.of(
            "spark.authenticate",
            "spark.authenticate.enableSaslEncryption",
            "spark.network.crypto.enabled",
            "spark.ssl.rpc.enabled")) {
      assertEquals(key, new Settings(conf(key + "=TRUE ")).networkSecurity().orElseThrow());
    }
    assertTrue(new Settings(conf("spark.io.encryption.enabled=true")).networkSecurity().isEmpty());
  }

  @Test
  void sizesAreReadAsPeopleTypeThem() {
    for (String size : List.of("8g", "8G", " 8gb\r", "8 GiB", "8192m", "8589934592")) {
      assertEquals(8L << 30, new Settings(conf("spark.pinion.pinned.size=" + size)).pinnedSize);
    }
  }

  @Test
  void aBadSettingIsNamed() {
    for (String setting :
        List.of(
            "spark.pinion.pined.size=1g",
            "spark.Pinion.pinned.size=1g",
            "spark.pinion.pinned.size=lots",
            "spark.pinion.pinned.size=-1",
            "spark.pinion.pinned.size=",
            "spark.pinion.device.limit=1.5g",
            "spark.pinion.device.limit=99999999p",
            "spark.pinion.device.enabled=yes",
            "spark.pinion.shuffle.timeout=0")) {
      String message =
          assertThrows(IllegalArgumentException.class, () -> start(setting)).getMessage();
      assertTrue(message.contains(setting.split("=")[0]), message);
    }
  }
}
