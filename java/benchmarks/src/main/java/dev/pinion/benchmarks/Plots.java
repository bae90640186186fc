package dev.pinion.benchmarks;

import static dev.pinion.benchmarks.Svg.BLUE;
import static dev.pinion.benchmarks.Svg.GREY;
import static dev.pinion.benchmarks.Svg.ORANGE;

import dev.pinion.benchmarks.Svg.At;
import dev.pinion.benchmarks.Svg.Axis;
import dev.pinion.benchmarks.Sweep.Point;
import dev.pinion.benchmarks.sweep.Row;
import dev.pinion.benchmarks.sweep.Suite;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.ToDoubleFunction;
import java.util.stream.Collectors;

/** Draws the sweep's results. A plot of which nothing was measured is left as it is. */
final class Plots {
  private static final int WIDTH = 720;
  private static final int LINE = 18;
  private static final Axis RATIO = new Axis(1 / 8.0, 8, 200, WIDTH - 20);

  private Plots() {}

  static void draw(List<Point> points, Path folder) throws IOException {
    Files.createDirectories(folder);
    ratios(points, folder.resolve("memory.svg"), Suite.HOST, Suite.POOL);
    ratios(points, folder.resolve("transport.svg"), Suite.UCX, Suite.FABRIC);
    List<Point> ucx = curve(points, Suite.UCX, "tag");
    List<Point> fabric = curve(points, Suite.FABRIC, "send");
    if (!ucx.isEmpty() && !fabric.isEmpty()) {
      Svg svg = new Svg();
      bySize(svg, 0, "UCX tag message, one way", ucx);
      bySize(svg, WIDTH / 2, "libfabric message over TCP, one way", fabric);
      svg.write(folder.resolve("sizes.svg"), WIDTH, 270);
    }
  }

  /** A line for each operation, with a dot for each size and Java release. */
  private static void ratios(List<Point> all, Path file, Suite... suites) throws IOException {
    List<Point> points =
        all.stream()
            .filter(p -> List.of(suites).contains(p.suite()) && p.result().hasPeer())
            .toList();
    if (points.isEmpty()) {
      return;
    }
    Svg svg = new Svg();
    int oldest = points.stream().mapToInt(p -> p.result().java()).min().orElseThrow();
    svg.text(4, 14, "start", GREY, "Pinion's speed over the peer's. Larger dots are larger sizes.");
    int x = WIDTH - 130;
    for (int java : group(points, p -> p.result().java()).keySet()) {
      svg.text(x, 14, "start", java == oldest ? BLUE : ORANGE, "Java " + java);
      x += 60;
    }
    int top = 44;
    int y = top - 4;
    for (var peer : group(points, p -> p.row().peer()).entrySet()) {
      svg.heading(4, y += LINE + 2, peer.getKey());
      for (var operation : group(peer.getValue(), p -> p.row().operation()).entrySet()) {
        svg.text(RATIO.from() - 12, y += LINE, "end", GREY, operation.getKey());
        svg.rule(new At(RATIO.from(), y - 4), new At(RATIO.to(), y - 4), 0.15);
        for (Point point : operation.getValue()) {
          boolean first = point.result().java() == oldest;
          At at = new At(RATIO.place(point.result().ratio()), y - (first ? 7 : 1));
          svg.dot(at, 2 + Math.log1p(point.row().size()) / 10, first ? BLUE : ORANGE);
        }
      }
    }
    for (double ratio = RATIO.least(); ratio <= RATIO.most(); ratio *= 2) {
      double at = RATIO.place(ratio);
      String end = ratio == RATIO.least() ? "≤" : ratio == RATIO.most() ? "≥" : "";
      String label = ratio < 1 ? "1/" + Unit.round(1 / ratio) : Unit.round(ratio) + "x";
      svg.text(at, top - 6, "middle", GREY, end + label);
      svg.rule(new At(at, top), new At(at, y + 6), ratio == 1 ? 1 : 0.25);
    }
    svg.write(file, WIDTH, y + 12);
  }

  private static <K> Map<K, List<Point>> group(List<Point> points, Function<Point, K> key) {
    return points.stream()
        .collect(Collectors.groupingBy(key, LinkedHashMap::new, Collectors.toList()));
  }

  /** One operation's sizes, on the Java release that runs the harness. */
  private static List<Point> curve(List<Point> points, Suite suite, String operation) {
    return points.stream()
        .filter(p -> p.suite() == suite && p.row().operation().equals(operation))
        .filter(p -> p.result().java() == Jdk.OWN.release())
        .toList();
  }

  private static void bySize(Svg svg, int left, String title, List<Point> points) {
    Axis size = new Axis(1, 16 << 20, left + 56, left + WIDTH / 2.0 - 24);
    Axis time = new Axis(100, 1e7, 230, 34);
    svg.heading(left + 4, 14, title + ", Java " + Jdk.OWN.release());
    for (double nanos = time.least(); nanos <= time.most(); nanos *= 10) {
      double y = time.place(nanos);
      svg.text(
          size.from() - 6, y + 4, "end", GREY, Unit.time(nanos).show(nanos).replace("us", "µs"));
      svg.rule(new At(size.from(), y), new At(size.to(), y), 0.25);
    }
    for (int bytes = 1; bytes <= size.most(); bytes *= 64) {
      svg.text(size.place(bytes), 248, "middle", GREY, Row.amount(bytes));
    }
    svg.text((size.from() + size.to()) / 2, 265, "middle", GREY, "bytes");
    Function<ToDoubleFunction<Result>, List<At>> places =
        cost ->
            points.stream()
                .map(
                    p ->
                        new At(
                            size.place(p.row().size()), time.place(cost.applyAsDouble(p.result()))))
                .toList();
    svg.curve(places.apply(Result::peerCost), GREY);
    svg.curve(places.apply(Result::cost), BLUE);
    svg.text(size.from() + 8, 50, "start", BLUE, "Pinion");
    svg.text(size.from() + 8, 66, "start", GREY, points.get(0).row().peer());
  }
}
