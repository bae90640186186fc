package dev.pinion.benchmarks.sweep;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

/** What it adds to a bare JVM's start to load Pinion from its jar and use it once. */
final class StartRows {
  private static final double MOST_NANOS = 300e6;

  private StartRows() {}

  static void addTo(Table table) {
    table.under(MOST_NANOS);
    for (String part : List.of("memory", "ucx", "fabric")) {
      Loop loop = times -> times * (launch(part) - launch("nothing"));
      table.add(part, Table.UNSIZED, scope -> loop, null);
    }
  }

  /** Returns the nanoseconds from starting {@link FirstUse} until it says that it is done. */
  private static double launch(String part) throws IOException, InterruptedException {
    ProcessBuilder command =
        new ProcessBuilder(
            Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "--enable-native-access=ALL-UNNAMED",
            "-cp",
            System.getProperty("java.class.path"),
            FirstUse.class.getName(),
            part);
    long start = System.nanoTime();
    Process child = command.redirectErrorStream(true).start();
    try (BufferedReader output = child.inputReader()) {
      String line = output.readLine();
      long end = System.nanoTime();
      List<String> rest = output.lines().toList();
      if (child.waitFor() != 0 || !FirstUse.DONE.equals(line)) {
        throw new IOException("the first use failed: " + line + "\n" + String.join("\n", rest));
      }
      return end - start;
    }
  }
}
