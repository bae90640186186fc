package dev.pinion.spark;

import dev.pinion.testing.Child;
import java.nio.file.Path;
import java.time.Duration;

/** Runs the Spark applications of src/apps against the jars of build/dist. */
final class Applications {
  private Applications() {}

  static Child.Result run(Path home, Class<?> main, String... args) throws Exception {
    Submit submit = Submit.of(home, path("sparkHome"), path("dist"), path("apps"), main, args);
    Child.Builder driver = Child.program(submit.command().toArray(String[]::new));
    submit.environment().forEach(driver::env);
    Child.Result result =
        driver
            .env("JAVA_TOOL_OPTIONS", "-XX:+UseSerialGC -XX:TieredStopAtLevel=1")
            .deadline(Duration.ofMinutes(9))
            .run();
    System.out.println(result.output());
    return result;
  }

  private static Path path(String name) {
    return Path.of(System.getProperty("pinion.test." + name));
  }
}
