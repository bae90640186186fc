package dev.pinion.memory;

import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.CudaAsyncMemoryPool.HandleType;
import dev.pinion.memory.CudaAsyncMemoryPool.Properties;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.testing.Peers;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What needs a JVM of its own: leaks, settings and unusual drivers. */
class ProcessTest {
  /** Leaks a buffer and a slice, and waits for the backstop. */
  static final class Leaker {
    public static void main(String[] args) throws Exception {
      PinnedMemoryPool.initialize(4096);
      leakHere();
      HostMemoryBuffer.allocate(777).noWarnLeakExpected();
      awaitBackstop();
    }

    static void awaitBackstop() {
      eventually(
          () -> {
            System.gc();
            return PinnedMemoryPool.getStatistics().usedBytes() == 0;
          });
    }

    static void leakHere() {
      HostMemoryBuffer.allocate(1234);
      try (HostMemoryBuffer parent = HostMemoryBuffer.allocate(512)) {
        parent.slice(0, 8);
      }
    }
  }

  @Test
  void leaksAreFreedAndReportedWithTheirSite() throws InterruptedException {
    String plain = Child.jvm(Leaker.class).run().assertSuccess();
    assertTrue(
        plain.contains("A pinned buffer of 1234 bytes")
            && !plain.contains("of 777 bytes")
            && !plain.contains("leakHere"),
        plain);
    String debug =
        Child.jvm(Leaker.class).options("-Dpinion.refcount.debug= True ").run().assertSuccess();
    assertTrue(debug.matches("(?s).*1234 bytes[^\n]*\ncreated.*leakHere.*"), debug);
  }

  /** Has a leak found while the heap is full, and another afterwards. */
  static final class Hoarder {
    static Object[] hoard;

    public static void main(String[] args) {
      PinnedMemoryPool.initialize(4096);
      // A class that first loads on a full heap is lost for good.
      Leaker.leakHere();
      Leaker.awaitBackstop();
      LockSupport.parkNanos(1);
      Object[] held = {HostMemoryBuffer.allocate(1)};
      hoard = held;
      try {
        while (true) {
          hoard = new Object[] {hoard};
        }
      } catch (OutOfMemoryError full) {
        held[0] = null;
        System.gc();
        LockSupport.parkNanos(300_000_000);
      }
      hoard = null;
      Leaker.leakHere();
      Leaker.awaitBackstop();
    }
  }

  @Test
  void theBackstopOutlivesAFullHeap() throws InterruptedException {
    Child.jvm(Hoarder.class).options("-Xmx16m", "-XX:+UseSerialGC").run().assertSuccess();
  }

  @Test
  void onlyAVirtualThreadUsesTheLegacyStream() throws Exception {
    assertEquals(2, Cuda.DEFAULT_STREAM.getStream());
    if (Runtime.version().feature() >= 21) {
      FutureTask<Long> stream = new FutureTask<>(Cuda.DEFAULT_STREAM::getStream);
      Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, stream);
      assertEquals(1, stream.get());
    }
  }

  /** Prints what the settings came to. */
  static final class Configured {
    public static void main(String[] args) {
      boolean first = PinnedMemoryPool.configureDefaultCudfPinnedPoolSize(0);
      boolean second = PinnedMemoryPool.configureDefaultCudfPinnedPoolSize(0);
      PinnedMemoryPool.initialize(256);
      try (HostMemoryBuffer buffer = HostMemoryBuffer.allocate(1)) {
        System.out.println(
            List.of(first, second, buffer.isPinned(), Cuda.DEFAULT_STREAM.getStream()));
      }
    }
  }

  @Test
  void settingsAreReadAsTypedOrNamed() throws InterruptedException {
    String set =
        Child.jvm(Configured.class)
            .options("-Dpinion.default-stream=Legacy", "-Dai.rapids.cudf.prefer-pinned=FALSE")
            .run()
            .assertSuccess();
    assertTrue(set.contains("[true, false, false, 1]"), set);
    String wrong =
        Child.jvm(Configured.class).options("-Dpinion.default-stream=old").run().assertSuccess();
    assertTrue(
        wrong.contains("[true, false, true, 2]") && wrong.contains("legacy or per-thread"), wrong);
  }

  /** Prints how each of several calls ends. */
  static final class Asker {
    public static void main(String[] args) {
      report("count", Cuda::getDeviceCount);
      report("plain", () -> closed(new RmmCudaAsyncMemoryResource(0, 0)));
      report("fabric", () -> closed(new RmmCudaAsyncMemoryResource(0, 0, true)));
      report(
          "fd",
          () ->
              closed(
                  new CudaAsyncMemoryPool(
                      0, Properties.DEFAULT.withHandleType(HandleType.POSIX_FILE_DESCRIPTOR))));
      report("event", Cuda.Event::new);
      report("host", Asker::copyOnTheHost);
    }

    static byte copyOnTheHost() {
      try (HostMemoryBuffer source = Bytes.host(new byte[] {7});
          HostMemoryBuffer target = Bytes.host(new byte[1])) {
        target.copyFromMemoryBuffer(0, source, 0, 1, Cuda.DEFAULT_STREAM);
        return target.getByte(0);
      }
    }

    static String closed(RmmDeviceMemoryResource resource) {
      resource.close();
      return "works";
    }

    static void report(String name, Supplier<Object> call) {
      try {
        System.out.println(name + ": " + call.get());
      } catch (CudaException | CudfException e) {
        System.out.println(name + ": " + e);
      }
    }
  }

  private static void assertLines(String output, String... patterns) {
    for (String pattern : patterns) {
      assertTrue(output.lines().anyMatch(line -> line.matches(pattern)), pattern + " in " + output);
    }
  }

  @Test
  void withoutAGpuOnlyDeviceClassesFail() throws InterruptedException {
    String output = Child.jvm(Asker.class).env("CUDA_VISIBLE_DEVICES", "").run().assertSuccess();
    assertLines(
        output,
        "count: .*CudaException: No usable GPU: .+",
        "plain: .*CudaException: No usable GPU: .+",
        "host: 7");
  }

  /** Starts JVMs in which a library of {@code tests/peers} stands in for the CUDA driver. */
  private static Supplier<Child.Builder> onDriver(String library, Path folder, Class<?> main)
      throws IOException {
    for (String name : List.of("libcuda.so", "libcuda.so.1")) {
      Files.createSymbolicLink(folder.resolve(name), Path.of(Peers.path(library)));
    }
    return () -> Child.jvm(main).env("LD_LIBRARY_PATH", folder.toString());
  }

  @Test
  void aPoorDriverLosesOnlyWhatItLacks(@TempDir Path folder) throws Exception {
    Supplier<Child.Builder> asker = onDriver("libpoordriver.so", folder, Asker.class);
    assertLines(
        asker.get().run().assertSuccess(),
        "count: 1",
        "plain: .*not support CUDA memory pools; use RmmAllocationMode.POOL.*",
        "event: .*too old.*lacks cuEventCreate");
    assertLines(
        asker.get().env("POOR_DRIVER_POOLS", "1").run().assertSuccess(),
        "plain: works",
        "fabric: .*CudfException.*handle type Fabric",
        "fd: .*handle type PosixFileDescriptor");
  }

  /** Exits with RMM in use, and with one resource that RMM no longer uses. */
  static final class Quitter {
    static RmmDeviceMemoryResource replaced;

    public static void main(String[] args) {
      Rmm.initialize(RmmAllocationMode.CUDA_DEFAULT, null, 0);
      replaced = Rmm.setCurrentDeviceResource(null, null, true);
      Rmm.initialize(RmmAllocationMode.POOL, Rmm.logToStdout(), 1024);
    }
  }

  @Test
  void resourcesInUseAreNoLeakAtExit(@TempDir Path folder) throws Exception {
    Child.Builder quitter = onDriver("libbusydriver.so", folder, Quitter.class).get();
    String output = quitter.options("-Dpinion.refcount.debug=true").run().assertSuccess();
    // The replaced tracker and the resource under it.
    assertEquals(2, output.lines().filter(line -> line.contains("was leaked")).count(), output);
  }

  /** Allocates and frees on a stream of native code, in a roomy pool and in a full one. */
  static final class Churner {
    static final int ROUNDS = 500;

    /** Returns the driver calls that asked about an event or waited for one, or -1. */
    static native int churn(long resource, int rounds);

    public static void main(String[] args) {
      System.load(System.getenv("LD_LIBRARY_PATH") + "/libcuda.so");
      for (int size : new int[] {256 * ROUNDS, 256}) {
        Rmm.initialize(RmmAllocationMode.POOL, null, size);
        int calls = churn(Rmm.getCurrentDeviceResource().getHandle(), ROUNDS);
        assertTrue(calls > 0 && calls <= 4 * ROUNDS, calls + " calls in a pool of " + size);
        Rmm.shutdown();
      }
    }
  }

  @Test
  void aBusyStreamsFreesCostAFewEventCallsEach(@TempDir Path folder) throws Exception {
    onDriver("libbusydriver.so", folder, Churner.class).get().run().assertSuccess();
  }
}
