package dev.pinion.manual;

import static dev.pinion.manual.Checkout.find;
import static dev.pinion.manual.Checkout.text;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Set;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** The settings page lists what the sources read, and nothing else. */
@Tag("checkout")
class SettingsTest {
  private final String page = text("docs/settings.md");

  @Test
  void systemProperties() {
    String name = "((?:pinion|dev\\.pinion\\.memory|ai\\.rapids)\\.[a-z.-]+)";
    assertEquals(
        find('"' + name + '"', text("java/core/src/main/java")), find('`' + name + '`', page));
  }

  @Test
  void ucxDefaults() {
    String presetOrCall = "\\(\\s*\"([A-Z_]+)\",\\s*\"([^\"]*)\"(?:,\\s*\\d+,|\\)\\?)";
    String variable = "push\\(\\(\"UCX_(\\w+)\", \"(\\w+)\"";
    Set<String> applied = find(presetOrCall, text("src/ucx/config.rs"));
    applied.addAll(find(variable, text("src/ucx/library.rs")));
    String table = String.join("\n", find("^\\| (`[A-Z_]+=.*?) \\|", page));
    assertEquals(applied, find("`([A-Z_]+)=([^`]*)`", table));
  }

  @Test
  void sparkKeysAndTheirDefaults() {
    assertEquals(
        find(
            "(?:size|read)\\(\\s*\"([\\w.]+)\",\\s*\"([^\"]*)\"",
            text("java/spark/src/main/java/dev/pinion/spark/Settings.java")),
        find("^\\| `spark\\.pinion\\.([\\w.]+)` \\| `([^`]*)`", page));
  }
}
