package dev.pinion.benchmarks;

import java.util.List;

/** One workload: Pinion's way to run it, and what that is held against. */
record Benchmark(String name, String description, Unit unit, Contender pinion, List<Goal> goals) {
  Benchmark(String name, String description, Unit unit, Contender pinion, Goal... goals) {
    this(name, description, unit, pinion, List.of(goals));
  }

  /**
   * A peer and the least ratio of its cost to Pinion's, or, with no peer, the most that Pinion may
   * cost. Of a peer's several settings the fastest counts. A target of 0 only reports the ratio.
   */
  record Goal(String label, List<Contender> settings, double target) {
    Goal(String label, Contender peer, double target) {
      this(label, List.of(peer), target);
    }

    static Goal under(double ceiling) {
      return new Goal("", List.of(), ceiling);
    }
  }
}
