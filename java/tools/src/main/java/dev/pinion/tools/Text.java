package dev.pinion.tools;

import java.util.Locale;
import java.util.Objects;

/** Turns values into text for a terminal. */
final class Text {
  private static final String[] UNITS = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};

  private Text() {}

  static String bytes(long count) {
    if (count < 1024) {
      return count + " B";
    }
    int power = (63 - Long.numberOfLeadingZeros(count)) / 10;
    return String.format(Locale.ROOT, "%.1f %s", count / Math.pow(1024, power), UNITS[power - 1]);
  }

  /** Keeps a file name or a message on one line, and free of terminal escapes. */
  static String line(Object text) {
    return text.toString().replaceAll("\\p{Cc}+ *", " ");
  }

  static String describe(Throwable failure) {
    return line(Objects.requireNonNullElse(failure.getMessage(), failure));
  }
}
