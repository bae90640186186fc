package dev.pinion.benchmarks;

import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;

/** The {@code key=value} arguments of a case, which the C++ peers read too. */
final class Options {
  private final Map<String, String> values = new HashMap<>();

  Options(String... arguments) {
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      values.put(pair[0], pair[1]);
    }
  }

  boolean has(String key) {
    return values.containsKey(key);
  }

  boolean is(String key, String value) {
    return value.equals(values.get(key));
  }

  String text(String key) {
    return Objects.requireNonNull(values.get(key), key);
  }

  /** Returns a value as an enum would spell it. */
  String constant(String key) {
    return text(key).toUpperCase(Locale.ROOT);
  }

  long size(String key) {
    return Long.parseLong(text(key));
  }

  int number(String key, int otherwise) {
    return has(key) ? Integer.parseInt(text(key)) : otherwise;
  }
}
