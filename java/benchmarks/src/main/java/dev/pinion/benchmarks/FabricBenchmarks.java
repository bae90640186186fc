package dev.pinion.benchmarks;

import dev.pinion.benchmarks.Benchmark.Goal;
import dev.pinion.benchmarks.Contender.Shape;
import dev.pinion.fabric.FabricException;
import dev.pinion.fabric.Libfabric;
import java.util.List;
import java.util.Optional;

/** The libfabric layer's workloads, on the tcp provider. {@code fi_pingpong} is the limit. */
final class FabricBenchmarks {
  private static final long MIB = 1 << 20;

  private FabricBenchmarks() {}

  static List<Benchmark> all() {
    Contender small = peer("size=8 rounds=30000");
    Contender large = peer("size=" + MIB + " rounds=800");
    return List.of(
        new Benchmark(
            "fabric-latency",
            "8 B one way, from handler to handler",
            Unit.MICROS,
            pinion("op=pingpong size=8"),
            new Goal("fi_pingpong", small, 1 / 1.15)),
        new Benchmark(
            "fabric-bandwidth",
            "1 MiB back and forth",
            Unit.bandwidth(MIB),
            pinion("op=pingpong size=" + MIB),
            new Goal("fi_pingpong", large, 0.9)),
        new Benchmark(
            "fabric-rate",
            "8 B in windows of 64",
            Unit.RATE,
            pinion("op=send size=8 window=64"),
            new Goal("fi_pingpong, one at a time", small, 0)),
        new Benchmark(
            "fabric-write",
            "1 MiB writes, 4 in flight, counted once they have landed",
            Unit.bandwidth(MIB),
            pinion("op=write size=" + MIB + " window=4"),
            new Goal("fi_pingpong, which sends", large, 0)));
  }

  /** What this machine lacks for one of these contenders. */
  static Optional<String> lack(Contender contender) {
    try {
      if (contender.command().contains("provider=tcp")) {
        Libfabric.version();
      }
      return Optional.empty();
    } catch (FabricException e) {
      return Optional.of("libfabric");
    }
  }

  private static Contender pinion(String arguments) {
    return Contender.java("case=fabric provider=tcp " + arguments).as(Shape.PAIR);
  }

  private static Contender peer(String arguments) {
    return Contender.java("case=fi_pingpong provider=tcp " + arguments);
  }
}
