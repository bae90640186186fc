package dev.pinion.benchmarks;

import dev.pinion.benchmarks.Benchmark.Goal;
import dev.pinion.memory.Cuda;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Runs the benchmarks and prints Pinion's figures beside its peers'. */
public final class Main {
  private static final String ROW = "%-24s %11s  %-34s %11s %8s %8s  %s";
  private static final Comparator<Measurement> CHEAPEST_FIRST =
      Comparator.comparingDouble(Measurement::median);

  private final boolean gpu = Cuda.isEnvCompatibleForTesting();
  private final int cores = Runtime.getRuntime().availableProcessors();
  private final int rounds;
  private int met;
  private int missed;
  private int skipped;
  private int failed;

  private Main(int rounds) {
    this.rounds = rounds;
  }

  /**
   * Runs the benchmarks whose names start with an argument, or all. {@code --list} names them,
   * {@code --thorough} takes the median of three runs, and {@code --commands} shows how Pinion's
   * side is started, for a profiler. The exit code is 1 if a contender failed; a missed target is
   * only reported.
   */
  public static void main(String[] args) {
    List<String> names = new ArrayList<>(List.of(args));
    boolean list = names.remove("--list");
    boolean thorough = names.remove("--thorough");
    boolean commands = names.remove("--commands");
    List<Benchmark> chosen = new ArrayList<>(MemoryBenchmarks.all());
    chosen.addAll(UcxBenchmarks.all());
    chosen.addAll(FabricBenchmarks.all());
    chosen.addAll(SparkBenchmarks.all());
    for (String name : names) {
      if (chosen.stream().noneMatch(benchmark -> benchmark.name().startsWith(name))) {
        System.err.println("bench: no name starts with '" + name + "'; --list shows them");
        System.exit(2);
      }
    }
    chosen.removeIf(b -> !names.isEmpty() && names.stream().noneMatch(b.name()::startsWith));
    if (list) {
      chosen.forEach(b -> System.out.printf("%-24s %s%n", b.name(), b.description()));
    } else if (commands) {
      chosen.forEach(b -> System.out.println(String.join(" ", b.pinion().command())));
    } else {
      System.exit(new Main(thorough ? 3 : 1).run(chosen));
    }
  }

  private int run(List<Benchmark> benchmarks) {
    System.out.printf(
        "%d cores, %s, Java %s. Medians; a ratio above 1 means that Pinion is ahead.%n%n",
        cores, gpu ? "a GPU" : "no GPU", Runtime.version());
    row("Benchmark", "Pinion", "Peer", "Peer's", "Ratio", "Target", "");
    benchmarks.forEach(this::run);
    System.out.printf(
        "%nTargets: %d met, %d missed, %d skipped. Failed runs: %d.%n",
        met, missed, skipped, failed);
    return failed == 0 ? 0 : 1;
  }

  private void run(Benchmark benchmark) {
    Map<Contender, Measurement> measured = measure(benchmark);
    Measurement pinion = measured.get(benchmark.pinion());
    if (pinion == null) {
      skipped += (int) benchmark.goals().stream().filter(goal -> goal.target() > 0).count();
      row(benchmark.name(), "", "", "", "", "", whyNot(benchmark.pinion()));
      return;
    }
    for (Goal goal : benchmark.goals()) {
      compare(
          benchmark,
          pinion,
          goal,
          goal.settings().stream()
              .map(measured::get)
              .filter(Objects::nonNull)
              .min(CHEAPEST_FIRST)
              .orElse(null));
    }
  }

  private void compare(
      Benchmark benchmark, Measurement pinion, Goal goal, @Nullable Measurement peer) {
    Unit unit = benchmark.unit();
    String ours = unit.show(pinion.median());
    if (goal.settings().isEmpty()) {
      String verdict = verdict(pinion.median() < goal.target());
      row(benchmark.name(), ours, "", "", "", "<" + unit.show(goal.target()), verdict);
      return;
    }
    String target = goal.target() > 0 ? Unit.round(goal.target()) + "x" : "";
    if (peer == null) {
      skipped += goal.target() > 0 ? 1 : 0;
      row(benchmark.name(), ours, goal.label(), "", "", target, whyNot(goal.settings().get(0)));
      return;
    }
    if (!peer.workload().equals(pinion.workload())) {
      throw new IllegalStateException(
          goal.label() + " ran another workload in " + benchmark.name());
    }
    double ratio = peer.median() / pinion.median();
    String verdict = goal.target() > 0 ? verdict(ratio >= goal.target()) : "";
    row(
        benchmark.name(),
        ours,
        goal.label(),
        unit.show(peer.median()),
        Unit.round(ratio) + "x",
        target,
        verdict);
  }

  private String verdict(boolean good) {
    met += good ? 1 : 0;
    missed += good ? 0 : 1;
    return good ? "met" : "MISSED";
  }

  private Optional<String> lack(Contender contender) {
    if (contender.needsGpu() && !gpu) {
      return Optional.of("a GPU");
    }
    return contender.cores() > cores
        ? Optional.of(contender.cores() + " cores")
        : FabricBenchmarks.lack(contender);
  }

  private String whyNot(Contender contender) {
    return lack(contender).map(what -> "skipped: needs " + what).orElse("FAILED");
  }

  /** Runs the contenders in turn, so that a change in the machine's state touches them alike. */
  private Map<Contender, Measurement> measure(Benchmark benchmark) {
    Map<Contender, List<Measurement>> runs = new LinkedHashMap<>();
    Stream.concat(
            Stream.of(benchmark.pinion()),
            benchmark.goals().stream().flatMap(goal -> goal.settings().stream()))
        .filter(contender -> lack(contender).isEmpty())
        .forEach(contender -> runs.put(contender, new ArrayList<>()));
    for (int round = 0; round < rounds; round++) {
      for (Contender contender : List.copyOf(runs.keySet())) {
        if (!runs.containsKey(benchmark.pinion())) {
          return Map.of();
        }
        try {
          Objects.requireNonNull(runs.get(contender)).add(Measurement.of(contender));
        } catch (IOException e) {
          failed++;
          runs.remove(contender);
          System.err.println(e.getMessage());
        }
      }
    }
    Map<Contender, Measurement> medians = new HashMap<>();
    runs.forEach(
        (contender, all) -> {
          all.sort(CHEAPEST_FIRST);
          medians.put(contender, all.get(all.size() / 2));
        });
    return medians;
  }

  private static void row(Object... cells) {
    System.out.println(ROW.formatted(cells).stripTrailing());
  }
}
