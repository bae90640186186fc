package dev.pinion.manual;

import static dev.pinion.manual.Checkout.find;
import static dev.pinion.manual.Checkout.matches;
import static dev.pinion.manual.Checkout.read;
import static dev.pinion.manual.Checkout.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** What the pages refer to exists. */
@Tag("checkout")
class PagesTest {
  private static final String LINK = "]\\((?!https?:)([^)\\s]+)\\)";

  private static List<Path> pages() {
    return Checkout.files("README.md", "THIRD-PARTY-NOTICES.md", "docs").stream()
        .filter(file -> file.toString().endsWith(".md"))
        .toList();
  }

  private static String prose(Path page) {
    return read(page).replaceAll("(?ms)^```.*?^```", "");
  }

  private static boolean resolves(Path page, String link) {
    String[] parts = link.split("#");
    Path target = parts[0].isEmpty() ? page : page.resolveSibling(parts[0]);
    if (parts.length == 1 || !Files.exists(target)) {
      return Files.exists(target);
    }
    return matches("^#+ (.+)", prose(target)).stream()
        .map(title -> title.toLowerCase(Locale.ROOT).replaceAll("[^\\w -]", "").replace(' ', '-'))
        .anyMatch(parts[1]::equals);
  }

  @Test
  void linksResolve() {
    List<String> broken = new ArrayList<>();
    for (Path page : pages()) {
      for (String link : matches(LINK, prose(page))) {
        if (!resolves(page, link)) {
          broken.add(page.getFileName() + ": " + link);
        }
      }
    }
    assertEquals(List.of(), broken);
  }

  @Test
  void theReadmeLinksToEveryPage() {
    Set<String> linked = find(LINK, text("README.md"));
    for (Path page : pages()) {
      String name = Checkout.path("").relativize(page).toString();
      assertTrue(name.equals("README.md") || linked.contains(name), name);
    }
  }

  @Test
  void theCommandsAreThoseOfDev() {
    Set<String> offered = find("^  ([a-z-]+)(?: [A-Z.\\[\\]]+)*  +\\w", text("dev"));
    assertEquals(offered, find("^\\| `\\./dev ([a-z-]+)", text("docs/building.md")));
    for (Path page : pages()) {
      Set<String> named = matches("\\./dev ([a-z-]+)", read(page));
      assertTrue(offered.containsAll(named), page + " names " + named);
    }
  }

  @Test
  void theDependencyHasThisVersion() {
    assertEquals(
        find("^version = \"(.+)\"", text("Cargo.toml")),
        find("dev\\.pinion:pinion-core:([\\w.-]+)", text("README.md")));
  }

  @Test
  void theSparkJavadocHasThePropertiesThatTheClusterTestsRunWith() {
    String property = "^(?: \\* )?(spark\\.[\\w.]+)=(\\S+)$";
    assertEquals(
        find(property, text("docs/spark.md")),
        find(property, text("java/spark/src/main/java/dev/pinion/spark/package-info.java")));
  }
}
