package dev.pinion.benchmarks;

import dev.pinion.memory.Cuda;
import java.util.Optional;

/** What the benchmarks can use here. */
record Machine(boolean gpu, int cores) {
  static Machine here() {
    return new Machine(
        Cuda.isEnvCompatibleForTesting(), Runtime.getRuntime().availableProcessors());
  }

  Optional<String> lack(Contender contender) {
    if (contender.needsGpu() && !gpu) {
      return Optional.of("a GPU");
    }
    return contender.cores() > cores
        ? Optional.of(contender.cores() + " cores")
        : FabricBenchmarks.lack(contender);
  }

  /** Why a contender has no figure. */
  String whyNot(Contender contender) {
    return lack(contender).map(what -> "skipped: needs " + what).orElse("FAILED");
  }

  @Override
  public String toString() {
    return cores + " cores, " + (gpu ? "a GPU" : "no GPU");
  }
}
