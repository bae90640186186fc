package dev.pinion.tools;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

/** The command line of the demo and the doctor. */
public final class Main {
  private Main() {}

  /** Runs {@code demo [FILE]} or {@code doctor}. A failure is one line and a non-zero exit code. */
  public static void main(String[] args) throws InterruptedException {
    try {
      if (List.of(args).equals(List.of("doctor"))) {
        System.exit(Doctor.run() ? 0 : 1);
      } else if (List.of(args).equals(List.of("demo"))) {
        Sender.run(Path.of(System.getProperty("java.home"), "lib", "modules"));
      } else if (args.length == 2 && args[0].equals("demo")) {
        Sender.run(Path.of(args[1]));
      } else {
        System.err.println("Usage: demo [FILE] | doctor");
        System.exit(2);
      }
    } catch (IOException | RuntimeException | LinkageError e) {
      System.err.println(args[0] + ": " + Text.describe(e));
      System.exit(1);
    }
  }
}
