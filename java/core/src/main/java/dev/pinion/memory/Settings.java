package dev.pinion.memory;

import java.util.Locale;
import org.slf4j.LoggerFactory;

/** The system properties of this package, read once. */
final class Settings {
  static final boolean PREFER_PINNED =
      flag("dev.pinion.memory.prefer-pinned", flag("ai.rapids.cudf.prefer-pinned", true));
  static final boolean DEBUG_COUNTS =
      flag("pinion.refcount.debug", flag("ai.rapids.refcount.debug", false));
  static final boolean LEGACY_DEFAULT_STREAM =
      choice("pinion.default-stream", "legacy", "per-thread", false);

  private Settings() {}

  private static boolean flag(String name, boolean unset) {
    return choice(name, "true", "false", unset);
  }

  private static boolean choice(String name, String yes, String no, boolean unset) {
    String value = System.getProperty(name, "").strip().toLowerCase(Locale.ROOT).replace('_', '-');
    if (value.equals(yes) || value.equals(no)) {
      return value.equals(yes);
    }
    if (!value.isEmpty()) {
      LoggerFactory.getLogger(Settings.class)
          .warn("Ignoring -D{}={}: it must be {} or {}", name, value, yes, no);
    }
    return unset;
  }
}
