package dev.pinion.benchmarks;

import dev.pinion.benchmarks.sweep.Row;
import dev.pinion.benchmarks.sweep.Suite;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Runs the benchmarks and prints Pinion's figures beside its peers'. */
public final class Main {
  private final List<Benchmark> benchmarks = new ArrayList<>();
  private final List<Sweep> sweeps = new ArrayList<>();

  private Main(Predicate<String> wanted) {
    Stream.of(
            MemoryBenchmarks.all(),
            UcxBenchmarks.all(),
            FabricBenchmarks.all(),
            SparkBenchmarks.all())
        .flatMap(List::stream)
        .filter(benchmark -> wanted.test(benchmark.name()))
        .forEach(benchmarks::add);
    for (Suite suite : Suite.values()) {
      List<Row> rows = suite.rows().stream().filter(r -> wanted.test(suite.nameOf(r))).toList();
      if (!rows.isEmpty()) {
        sweeps.add(new Sweep(suite, rows));
      }
    }
  }

  /**
   * Runs the benchmarks whose names start with an argument, or all. {@code --list} names them,
   * {@code --thorough} takes the median of three runs outside the sweep, {@code --plots=DIR} draws
   * the sweep, and {@code --commands} shows how Pinion's side is started, for a profiler. The exit
   * code is 1 if a contender failed; a missed target is only reported.
   */
  public static void main(String[] args) throws IOException {
    List<String> names = new ArrayList<>(List.of(args));
    boolean list = names.remove("--list");
    boolean thorough = names.remove("--thorough");
    boolean commands = names.remove("--commands");
    Path plots =
        Measurement.after("--plots=", names).stream().findFirst().map(Path::of).orElse(null);
    names.removeIf(name -> name.startsWith("--plots="));
    for (String name : names) {
      Main matching = new Main(candidate -> candidate.startsWith(name));
      if (matching.benchmarks.isEmpty() && matching.sweeps.isEmpty()) {
        System.err.println("bench: no name starts with '" + name + "'; --list shows them");
        System.exit(2);
      }
    }
    Main chosen = new Main(name -> names.isEmpty() || names.stream().anyMatch(name::startsWith));
    if (list) {
      chosen.list();
    } else if (commands) {
      Stream.concat(
              chosen.benchmarks.stream().map(Benchmark::pinion),
              chosen.sweeps.stream().map(sweep -> sweep.contender(Jdk.OWN)))
          .forEach(contender -> System.out.println(String.join(" ", contender.command())));
    } else {
      System.exit(chosen.run(thorough ? 3 : 1, plots));
    }
  }

  private void list() {
    String line = "%-38s %s%n";
    benchmarks.forEach(b -> System.out.printf(line, b.name(), b.description()));
    for (Sweep sweep : sweeps) {
      for (Row row : sweep.rows()) {
        String beside = row.peer().isEmpty() ? "no peer" : "beside " + row.peer();
        System.out.printf(line, sweep.suite().nameOf(row), beside);
      }
    }
  }

  private int run(int rounds, @Nullable Path plots) throws IOException {
    Machine machine = Machine.here();
    Report report = new Report(machine);
    benchmarks.forEach(new Comparison(machine, report, rounds)::run);
    List<Sweep.Point> points = new ArrayList<>();
    for (Sweep sweep : sweeps) {
      for (Jdk jdk : Jdk.installed()) {
        points.addAll(sweep.run(jdk, machine, report));
      }
    }
    int exitCode = report.finish();
    if (plots != null) {
      Plots.draw(points, plots);
    }
    return exitCode;
  }
}
