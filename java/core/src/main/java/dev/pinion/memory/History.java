package dev.pinion.memory;

import java.time.Instant;
import java.util.ArrayDeque;
import java.util.Deque;
import org.jspecify.annotations.Nullable;

/** What a leak report knows of an object: in debug mode, where its count changed. */
final class History {
  /** The creation and this many later changes are kept. */
  private static final int LATEST = 64;

  private static final Deque<Throwable> UNUSED = new ArrayDeque<>(0);

  private final @Nullable Throwable creation = Settings.DEBUG_COUNTS ? change("created") : null;
  private final Deque<Throwable> changes = Settings.DEBUG_COUNTS ? new ArrayDeque<>() : UNUSED;
  private volatile boolean leakExpected;

  private static Throwable change(String action) {
    return new Throwable(
        action + " at " + Instant.now() + " by " + Thread.currentThread().getName());
  }

  void record(String action) {
    if (Settings.DEBUG_COUNTS) {
      synchronized (this) {
        if (changes.size() == LATEST) {
          changes.removeFirst();
        }
        changes.add(change(action));
      }
    }
  }

  void expectLeak() {
    leakExpected = true;
  }

  boolean isLeakExpected() {
    return leakExpected;
  }

  /** Returns the recorded stacks as text to follow a message. */
  @Override
  public synchronized String toString() {
    if (creation == null) {
      return " Run with -Dpinion.refcount.debug=true to see where.";
    }
    StringBuilder text = new StringBuilder();
    append(text, creation);
    changes.forEach(change -> append(text, change));
    return text.toString();
  }

  private static void append(StringBuilder text, Throwable change) {
    text.append(System.lineSeparator()).append(change.getMessage());
    for (StackTraceElement frame : change.getStackTrace()) {
      text.append(System.lineSeparator()).append("\tat ").append(frame);
    }
  }
}
