package dev.pinion.manual;

import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Reads the repository's files. */
final class Checkout {
  private Checkout() {}

  static Path path(String name) {
    return Path.of(System.getProperty("pinion.test.root"), name);
  }

  static List<Path> files(String... names) {
    return Stream.of(names).flatMap(name -> under(path(name)).stream()).toList();
  }

  private static List<Path> under(Path start) {
    try (Stream<Path> all = Files.walk(start)) {
      return all.filter(Files::isRegularFile).sorted().toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static String read(Path file) {
    try {
      return Files.readString(file);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** The text of these files, and of all in these folders. */
  static String text(String... names) {
    return files(names).stream().map(Checkout::read).collect(Collectors.joining("\n"));
  }

  /** Each match's groups, joined by "=". */
  static Set<String> matches(String regex, String text) {
    return Pattern.compile(regex, Pattern.MULTILINE)
        .matcher(text)
        .results()
        .map(match -> match.group(1) + (match.groupCount() > 1 ? "=" + match.group(2) : ""))
        .collect(Collectors.toCollection(TreeSet::new));
  }

  /** Like {@link #matches}, and fails if there are none, which would make a comparison empty. */
  static Set<String> find(String regex, String text) {
    Set<String> found = matches(regex, text);
    assertFalse(found.isEmpty(), "nothing matches " + regex);
    return found;
  }
}
