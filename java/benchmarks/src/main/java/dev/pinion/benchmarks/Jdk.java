package dev.pinion.benchmarks;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** A Java run time, by its feature release and its {@code java} program. */
record Jdk(int release, Path program) {
  static final Jdk OWN =
      new Jdk(Runtime.version().feature(), Path.of(System.getProperty("java.home"), "bin", "java"));

  /** This one, and those that Gradle found and listed as {@code RELEASE PROGRAM}. */
  static List<Jdk> installed() {
    Map<Integer, Jdk> found = new TreeMap<>(Map.of(OWN.release, OWN));
    Path list = Contender.PEERS.resolveSibling("jdks");
    try {
      for (String line : Files.exists(list) ? Files.readAllLines(list) : List.<String>of()) {
        String[] words = line.split(" ", 2);
        found.computeIfAbsent(Integer.valueOf(words[0]), key -> new Jdk(key, Path.of(words[1])));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return new ArrayList<>(found.values());
  }
}
