package dev.pinion.benchmarks;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/** Prints the rows as they come, and at the end the gaps, worst first. */
final class Report {
  private static final String ROW = "%-38s %4s %11s  %-32s %11s %8s %8s  %s";

  private final List<Result> results = new ArrayList<>();
  private int skipped;
  private int failed;

  Report(Machine machine) {
    System.out.printf("%s. Medians; a ratio above 1 means that Pinion is ahead.%n%n", machine);
    print("Benchmark", "Java", "Pinion", "Peer", "Peer's", "Ratio", "Target", "");
  }

  void add(Result result) {
    results.add(result);
    print(result, result.target() == 0 ? "" : result.gap() <= 1 ? "met" : "MISSED");
  }

  /** Prints a row that lacks Pinion's figure or its peer's, and with that so many targets. */
  void skip(String name, int java, String cost, String peer, long targets, String why) {
    skipped += (int) targets;
    print(name, java, cost, peer, "", "", "", why);
  }

  void fail(String output) {
    failed++;
    System.err.println(output);
  }

  /** Returns the exit code. */
  int finish() {
    List<Result> gaps =
        results.stream()
            .filter(result -> result.gap() > 1)
            .sorted(Comparator.comparingDouble(Result::gap).reversed())
            .toList();
    List<Result> missed = gaps.stream().filter(result -> result.target() > 0).toList();
    rank("Behind a limit, with no target", gaps.stream().filter(r -> r.target() == 0).toList());
    rank("Missed targets", missed);
    long targets = results.stream().filter(result -> result.target() > 0).count();
    System.out.printf(
        "%nTargets: %d met, %d missed, %d skipped. Failed runs: %d.%n",
        targets - missed.size(), missed.size(), skipped, failed);
    return failed == 0 ? 0 : 1;
  }

  private static void rank(String title, List<Result> gaps) {
    if (!gaps.isEmpty()) {
      System.out.printf("%n%s, worst first:%n", title);
      gaps.forEach(result -> print(result, "gap " + Unit.round(result.gap()) + "x"));
    }
  }

  private static void print(Result result, String remark) {
    print(
        result.name(),
        result.java(),
        result.unit().show(result.cost()),
        result.peer(),
        result.hasPeer() ? result.unit().show(result.peerCost()) : "",
        result.hasPeer() ? Unit.round(result.ratio()) + "x" : "",
        result.shownTarget(),
        remark);
  }

  private static void print(Object... cells) {
    System.out.println(ROW.formatted(cells).stripTrailing());
  }
}
