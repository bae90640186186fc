package dev.pinion.benchmarks;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

/** A drawing with no background, in colours that can be read on a light page and a dark one. */
final class Svg {
  static final String GREY = "#7d8590";
  static final String BLUE = "#2f81f7";
  static final String ORANGE = "#db6d28";

  private final StringBuilder elements = new StringBuilder();

  /** A place on the page. */
  record At(double x, double y) {}

  /** Maps values onto a stretch of the page, by their logarithms. */
  record Axis(double least, double most, double from, double to) {
    double place(double value) {
      double share = Math.log(value / least) / Math.log(most / least);
      return from + (to - from) * Math.max(0, Math.min(1, share));
    }
  }

  /** {@code anchor} is start, middle or end. */
  void text(double x, double y, String anchor, String colour, String text) {
    add("<text x='%.0f' y='%.0f' text-anchor='%s' fill='%s'>%s</text>", x, y, anchor, colour, text);
  }

  void heading(double x, double y, String text) {
    add("<text x='%.0f' y='%.0f' fill='%s' font-weight='bold'>%s</text>", x, y, GREY, text);
  }

  void rule(At from, At to, double opacity) {
    add(
        "<path d='M%.0f %.0fL%.0f %.0f' stroke='%s' opacity='%s'/>",
        from.x, from.y, to.x, to.y, GREY, opacity);
  }

  void dot(At at, double radius, String colour) {
    add("<circle cx='%.1f' cy='%.1f' r='%.1f' fill='%s'/>", at.x, at.y, radius, colour);
  }

  void curve(List<At> points, String colour) {
    String path =
        points.stream()
            .map(at -> String.format(Locale.ROOT, "%.1f,%.1f", at.x, at.y))
            .collect(Collectors.joining(" "));
    add("<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>", path, colour);
    points.forEach(at -> dot(at, 3, colour));
  }

  private void add(String format, Object... values) {
    elements.append(String.format(Locale.ROOT, format, values)).append('\n');
  }

  void write(Path file, int width, int height) throws IOException {
    Files.writeString(
        file,
        """
        <svg xmlns='http://www.w3.org/2000/svg' width='%1$s' height='%2$s' viewBox='0 0 %1$s %2$s' \
        font-family='sans-serif' font-size='12'>
        %3$s</svg>
        """
            .formatted(width, height, elements));
  }
}
