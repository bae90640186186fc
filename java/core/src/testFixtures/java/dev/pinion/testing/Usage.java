package dev.pinion.testing;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What this process holds of the system. */
public record Usage(long residentBytes, int descriptors, int threads) {
  /** The libraries' pools grow by MiBs at each new peak, and a short run still meets new peaks. */
  private static final long SLACK_BYTES = Soak.size(12, 2) * Bytes.MIB;

  /** A part of the work, which closes all that it opens. */
  public interface Round {
    void run() throws Exception;
  }

  /**
   * Prepares a JVM that calls {@link #assertLevelsOff}. Its heap is resident from the start, and it
   * has no optimizing compiler and no arenas for new threads, whose memory comes and goes.
   */
  public static Child.Builder jvm(Class<?> main, String... args) {
    return Child.jvm(main, args)
        .options("-Xms128m", "-Xmx128m", "-XX:+AlwaysPreTouch", "-XX:TieredStopAtLevel=1")
        .options("-Dpinion.soak=" + Boolean.getBoolean("pinion.soak"))
        .env("MALLOC_ARENA_MAX", "1")
        .env("MALLOC_MMAP_THRESHOLD_", "131072");
  }

  /** Returns the figures of this moment. */
  public static Usage now() {
    try {
      String status = Files.readString(Path.of("/proc/self/status"));
      return new Usage(
          figure(status, "VmRSS") << 10,
          Objects.requireNonNull(new File("/proc/self/fd").list()).length,
          (int) figure(status, "Threads"));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static long figure(String status, String name) {
    Matcher line = Pattern.compile(name + ":\\s*(\\d+)").matcher(status);
    assertTrue(line.find(), status);
    return Long.parseLong(line.group(1));
  }

  /**
   * Runs a round so many times, and fails if the second half ends with more than the first half
   * ever had after a round. Returns the figures of both.
   */
  public static String assertLevelsOff(int rounds, Round round) throws Exception {
    Usage most = new Usage(0, 0, 0);
    for (int i = 0; i < rounds; i++) {
      round.run();
      most = i < rounds / 2 ? most.max(now()) : most;
    }
    Usage limit = most;
    try {
      // Threads end a moment after what they serve.
      Checks.eventually(() -> now().isWithin(limit));
    } catch (AssertionError e) {
      throw new AssertionError("the process grew from " + limit + " to " + now(), e);
    }
    return "%s at halfway, %s at the end".formatted(limit, now());
  }

  private Usage max(Usage other) {
    return new Usage(
        Math.max(residentBytes, other.residentBytes),
        Math.max(descriptors, other.descriptors),
        Math.max(threads, other.threads));
  }

  private boolean isWithin(Usage limit) {
    return residentBytes <= limit.residentBytes + SLACK_BYTES
        && descriptors <= limit.descriptors
        && threads <= limit.threads;
  }

  @Override
  public String toString() {
    return "%.1f MiB, %d descriptors and %d threads"
        .formatted(residentBytes / (double) Bytes.MIB, descriptors, threads);
  }
}
