package dev.pinion.benchmarks;

import dev.pinion.benchmarks.sweep.Row;
import dev.pinion.benchmarks.sweep.Suite;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;

/** Some rows of one suite, which run in one JVM for each Java release. */
record Sweep(Suite suite, List<Row> rows) {
  /** One row's result on one Java release. */
  record Point(Suite suite, Row row, Result result) {}

  Contender contender(Jdk jdk) {
    String names = rows.stream().map(Row::name).collect(Collectors.joining(","));
    String arguments = "case=sweep suite=" + suite + " rows=" + names;
    return switch (suite) {
      case CUDA -> Contender.java(jdk, arguments, MemoryBenchmarks.WARM_HEAP).onGpu();
      case FABRIC -> Contender.java(jdk, arguments + " provider=tcp", MemoryBenchmarks.WARM_HEAP);
      default -> Contender.java(jdk, arguments, MemoryBenchmarks.WARM_HEAP);
    };
  }

  List<Point> run(Jdk jdk, Machine machine, Report report) {
    Contender contender = contender(jdk);
    List<String> lines = List.of();
    try {
      lines = machine.lack(contender).isEmpty() ? Measurement.output(contender) : lines;
    } catch (IOException e) {
      report.fail(e.toString());
    }
    List<Point> points = new ArrayList<>();
    for (Row row : rows) {
      List<String> figures = Measurement.after("row " + row.name() + " ", lines);
      String name = suite.nameOf(row);
      if (figures.isEmpty()) {
        int targets = row.target() > 0 ? 1 : 0;
        report.skip(name, jdk.release(), "", row.peer(), targets, machine.whyNot(contender));
        continue;
      }
      String[] nanos = figures.get(0).split(" ");
      double cost = Double.parseDouble(nanos[0]);
      double peerCost = row.peer().isEmpty() ? Double.NaN : Double.parseDouble(nanos[1]);
      Result result =
          new Result(
              name, jdk.release(), Unit.time(cost), cost, row.peer(), peerCost, row.target());
      report.add(result);
      points.add(new Point(suite, row, result));
    }
    return points;
  }
}
