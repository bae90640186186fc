package dev.pinion.benchmarks;

import dev.pinion.benchmarks.Benchmark.Goal;
import dev.pinion.benchmarks.sweep.Row;
import java.util.ArrayList;
import java.util.List;

/** The memory layer's workloads and targets. */
final class MemoryBenchmarks {
  private static final long KIB = 1 << 10;
  private static final long MIB = 1 << 20;
  private static final long GIB = 1 << 30;

  /** A long-running JVM has touched its heap; a new one would spend the run on page faults. */
  static final String[] WARM_HEAP = {"-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch"};

  private static final String SMALL = " min=256 max=" + MIB + " pool=" + 2 * GIB;
  private static final String LARGE = " min=" + MIB + " max=" + 256 * MIB + " pool=" + 4 * GIB;

  /**
   * A way to allocate, and the ratios to RMM's pinned pool and async resource that it must reach.
   */
  private record Shape(String name, String description, String arguments, int pinned, int async) {}

  private static final List<Shape> SHAPES =
      List.of(
          new Shape("64", "256 B to 1 MiB, 64 live", "case=churn threads=1 live=64" + SMALL, 5, 5),
          new Shape(
              "4096",
              "256 B to 1 MiB, 4,096 live",
              "case=churn threads=1 live=4096" + SMALL,
              20,
              5),
          new Shape(
              "threads",
              "16 threads with 64 live each",
              "case=churn threads=16 live=64" + SMALL,
              20,
              20),
          new Shape("large", "1 to 256 MiB, 16 live", "case=churn threads=1 live=16" + LARGE, 2, 2),
          new Shape(
              "handoff",
              "one thread allocates, another closes",
              "case=handoff live=256" + SMALL,
              2,
              2));

  private MemoryBenchmarks() {}

  static List<Benchmark> all() {
    List<Benchmark> all = new ArrayList<>();
    SHAPES.forEach(shape -> all.add(pinned(shape)));
    String holes = "resource=pinned " + SHAPES.get(0).arguments() + " holes=";
    all.add(
        new Benchmark(
            "pinned-holes",
            "allocate and close among 65,536 holes",
            Unit.NANOS,
            Contender.java(holes + 65536, WARM_HEAP),
            new Goal("Pinion with 64 holes", Contender.java(holes + 64, WARM_HEAP), 0.5)));
    SHAPES.forEach(shape -> all.add(async(shape)));
    String pin = "case=pin resource=pinned pool=" + 8 * GIB;
    all.add(
        new Benchmark(
            "initialize",
            "an 8 GiB pinned pool, until it is usable",
            Unit.MILLIS,
            Contender.java(pin).onGpu(),
            new Goal("cudaHostAlloc", rmm(pin), 7)));
    all.add(copy("pinned", "device", 256 * MIB, 0.97));
    all.add(copy("device", "pinned", 256 * MIB, 0.97));
    for (long size : new long[] {64 * MIB, GIB}) {
      all.add(copy("pageable", "device", size, 2.5));
      all.add(copy("device", "pageable", size, 1.5));
    }
    for (long size : new long[] {777, 300 * KIB, 5 * MIB + 1}) {
      for (String host : List.of("pinned", "pageable")) {
        all.add(copy(host, "device", size, 0));
        all.add(copy("device", host, size, 0));
      }
    }
    all.add(gather("pinned"));
    all.add(gather("device"));
    all.add(bookkeeping("pinned"));
    all.add(bookkeeping("pool"));
    all.add(bookkeeping("async"));
    return all;
  }

  private static Contender rmm(String arguments) {
    return Contender.peer("bin/rmm_bench", arguments).onGpu();
  }

  private static Benchmark pinned(Shape shape) {
    String pinned = "resource=pinned " + shape.arguments();
    Contender freeList = Contender.peer("bin/rmm_bench", "resource=free-list " + shape.arguments());
    return new Benchmark(
        "pinned-" + shape.name(),
        "allocate and close: " + shape.description(),
        Unit.NANOS,
        Contender.java(pinned, WARM_HEAP),
        new Goal("RMM pinned pool", rmm(pinned), shape.pinned()),
        new Goal("RMM's free list, no CUDA calls", freeList, 0));
  }

  private static Benchmark async(Shape shape) {
    String async = "resource=async " + shape.arguments();
    return new Benchmark(
        "async-" + shape.name(),
        "allocate and close: " + shape.description(),
        Unit.NANOS,
        Contender.java(async, WARM_HEAP).onGpu(),
        new Goal("RMM async", rmm(async), shape.async()),
        new Goal("RMM pool", rmm("resource=pool " + shape.arguments()), 2),
        new Goal("RMM arena", rmm("resource=arena " + shape.arguments()), 2));
  }

  private static Benchmark copy(String from, String to, long size, double target) {
    String arguments = "case=copy count=1 from=%s to=%s size=%s".formatted(from, to, size);
    String amount = Row.amount((int) size);
    return new Benchmark(
        (to.equals("device") ? "copy-from-" + from : "copy-to-" + to) + "-" + amount,
        amount + " bytes from " + from + " to " + to + " memory",
        Unit.bandwidth(size),
        Contender.java(arguments).onGpu(),
        new Goal("cudaMemcpyAsync", rmm(arguments), target));
  }

  private static Benchmark gather(String from) {
    String arguments = "case=copy count=10000 from=" + from + " to=device size=" + 4 * KIB;
    return new Benchmark(
        "copy-many-" + from,
        "multiBufferCopyAsync of 10,000 x 4 KiB from " + from + " to device memory",
        Unit.MILLIS,
        Contender.java(arguments).onGpu(),
        new Goal("a loop of cudaMemcpyAsync", rmm(arguments), 8));
  }

  private static Benchmark bookkeeping(String resource) {
    Contender pinion =
        Contender.java(
            "case=bookkeeping live=1000000 resource=" + resource + " pool=" + GIB,
            "-XX:+UseSerialGC",
            "-Xms768m",
            "-Xmx768m",
            "-XX:+AlwaysPreTouch");
    return new Benchmark(
        "bookkeeping-" + resource,
        "heap and native bytes per live buffer",
        Unit.BYTES,
        resource.equals("pinned") ? pinion : pinion.onGpu(),
        Goal.under(200));
  }
}
