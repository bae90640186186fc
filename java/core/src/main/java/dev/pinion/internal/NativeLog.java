package dev.pinion.internal;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Hands native log events to SLF4J. The level of the logger {@code dev.pinion} decides which are
 * produced, and is read again every second.
 */
final class NativeLog {
  private static final long LEVEL_REFRESH_MILLIS = 1000;

  private NativeLog() {}

  static void start() {
    Logger root = LoggerFactory.getLogger("dev.pinion");
    setLevel(levelOf(root));
    Daemons.onExit("pinion-log-flush", () -> forward(0));
    Daemons.start(
        "pinion-log",
        () -> {
          while (true) {
            forward(LEVEL_REFRESH_MILLIS);
            setLevel(levelOf(root));
          }
        });
  }

  private static int levelOf(Logger log) {
    if (log.isDebugEnabled()) {
      return log.isTraceEnabled() ? 4 : 3;
    }
    return log.isInfoEnabled() ? 2 : 1;
  }

  private static void forward(long waitMillis) {
    String[] events = take(waitMillis);
    for (int i = 0; i < events.length; i += 3) {
      Logger log = LoggerFactory.getLogger("dev." + events[i + 1].replace("::", "."));
      // A peer's or user's text must not be able to forge a log line.
      String text = events[i + 2].replace("\n", "\\n").replace("\r", "\\r");
      switch (events[i]) {
        case "ERROR" -> log.error(text);
        case "WARN" -> log.warn(text);
        case "INFO" -> log.info(text);
        case "DEBUG" -> log.debug(text);
        default -> log.trace(text);
      }
    }
  }

  private static native void setLevel(int level);

  private static native String[] take(long waitMillis);
}
