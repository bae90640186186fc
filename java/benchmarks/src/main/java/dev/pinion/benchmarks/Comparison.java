package dev.pinion.benchmarks;

import dev.pinion.benchmarks.Benchmark.Goal;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/** Runs a benchmark's contenders, each in processes of its own, and reports each of its goals. */
record Comparison(Machine machine, Report report, int rounds) {
  private static final Comparator<Measurement> CHEAPEST_FIRST =
      Comparator.comparingDouble(Measurement::median);

  void run(Benchmark benchmark) {
    String name = benchmark.name();
    int java = Jdk.OWN.release();
    Map<Contender, Measurement> measured = measure(benchmark);
    Measurement pinion = measured.get(benchmark.pinion());
    if (pinion == null) {
      long targets = benchmark.goals().stream().filter(goal -> goal.target() > 0).count();
      report.skip(name, java, "", "", targets, machine.whyNot(benchmark.pinion()));
      return;
    }
    for (Goal goal : benchmark.goals()) {
      Measurement peer =
          goal.settings().stream()
              .map(measured::get)
              .filter(Objects::nonNull)
              .min(CHEAPEST_FIRST)
              .orElse(null);
      if (peer == null && !goal.settings().isEmpty()) {
        String cost = benchmark.unit().show(pinion.median());
        String why = machine.whyNot(goal.settings().get(0));
        report.skip(name, java, cost, goal.label(), goal.target() > 0 ? 1 : 0, why);
      } else if (peer != null && !peer.workload().equals(pinion.workload())) {
        throw new IllegalStateException(goal.label() + " ran another workload in " + name);
      } else {
        double peerCost = peer == null ? Double.NaN : peer.median();
        report.add(
            new Result(
                name,
                java,
                benchmark.unit(),
                pinion.median(),
                goal.label(),
                peerCost,
                goal.target()));
      }
    }
  }

  /** Runs the contenders in turn, so that a change in the machine's state touches them alike. */
  private Map<Contender, Measurement> measure(Benchmark benchmark) {
    Map<Contender, List<Measurement>> runs = new LinkedHashMap<>();
    Stream.concat(
            Stream.of(benchmark.pinion()),
            benchmark.goals().stream().flatMap(goal -> goal.settings().stream()))
        .filter(contender -> machine.lack(contender).isEmpty())
        .forEach(contender -> runs.put(contender, new ArrayList<>()));
    for (int round = 0; round < rounds; round++) {
      for (Contender contender : List.copyOf(runs.keySet())) {
        if (!runs.containsKey(benchmark.pinion())) {
          return Map.of();
        }
        try {
          Objects.requireNonNull(runs.get(contender)).add(Measurement.of(contender));
        } catch (IOException e) {
          runs.remove(contender);
          report.fail(e.toString());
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
}
