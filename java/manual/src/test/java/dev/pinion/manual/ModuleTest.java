package dev.pinion.manual;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Child;
import dev.pinion.ucx.Context;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.spi.ToolProvider;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The jar works on the module path, where an application names no module but Pinion's. */
@Tag("checkout")
class ModuleTest {
  @Test
  void theReadmeAsAModule(@TempDir Path folder) throws Exception {
    String sample =
        Checkout.find("(?s)^```java\n(.*?)^```", Checkout.text("README.md")).iterator().next();
    Path main = Files.writeString(folder.resolve("Hello.java"), "package app; " + sample);
    Path module =
        Files.writeString(
            folder.resolve("module-info.java"), "module app { requires dev.pinion; }");
    String path = String.join(":", jarOf(Context.class), jarOf(Class.forName("org.slf4j.Logger")));
    String out = folder.resolve("out").toString();
    assertEquals(
        0,
        ToolProvider.findFirst("javac")
            .orElseThrow()
            .run(
                System.out, System.err, "-p", path, "-d", out, module.toString(), main.toString()));
    String java = ProcessHandle.current().info().command().orElseThrow();
    String output =
        Child.program(java, "-p", path + ":" + out, "-m", "app/app.Hello").run().assertSuccess();
    assertTrue(output.lines().anyMatch("42"::equals), output);
  }

  private static String jarOf(Class<?> type) throws URISyntaxException {
    return Path.of(type.getProtectionDomain().getCodeSource().getLocation().toURI()).toString();
  }
}
