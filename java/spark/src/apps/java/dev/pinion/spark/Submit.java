package dev.pinion.spark;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.spark.launcher.JavaModuleOptions;

/** How to run an application through Spark's own submit program, on loopback alone. */
record Submit(List<String> command, Map<String, String> environment) {
  static boolean isSpark3() {
    return org.apache.spark.package$.MODULE$.SPARK_VERSION().startsWith("3.");
  }

  /** A JVM with the options that Spark's scripts give it. */
  static List<String> java(String classPath) {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(List.of(JavaModuleOptions.defaultModuleOptions().split(" ")));
    ManagementFactory.getRuntimeMXBean().getInputArguments().stream()
        .filter(option -> option.matches("-D(spark|pinion\\.library).*"))
        .forEach(command::add);
    command.addAll(List.of("-cp", classPath));
    return command;
  }

  /**
   * Makes a Spark home in an empty folder. Pinion's jars reach Spark 4 by {@code --jars}, and Spark
   * 3.5, which looks for its shuffle manager earlier, on the class path.
   */
  static Submit of(Path home, Path spark, Path pinion, Path apps, Class<?> main, String... args)
      throws IOException {
    Files.createSymbolicLink(home.resolve("jars"), spark.resolve("jars").toAbsolutePath());
    Path conf = Files.createDirectory(home.resolve("conf"));
    try (InputStream logging = Submit.class.getResourceAsStream("/log4j2.properties")) {
      Files.copy(logging, conf.resolve("log4j2.properties"));
    }
    List<String> jars;
    try (Stream<Path> files = Files.list(pinion)) {
      jars = files.map(Path::toString).toList();
    }
    boolean early = isSpark3();
    String extra = String.join(File.pathSeparator, jars) + File.pathSeparator + apps;
    List<String> command = java(conf + ":" + home + "/jars/*" + (early ? ":" + extra : ""));
    command.addAll(
        List.of(
            "-Xmx1g",
            "-Djava.io.tmpdir=" + home,
            "org.apache.spark.deploy.SparkSubmit",
            "--conf=spark.ui.enabled=false",
            "--conf=spark.sql.warehouse.dir=" + home.resolve("warehouse"),
            early
                ? "--conf=spark.executor.extraClassPath=" + extra
                : "--jars=" + String.join(",", jars),
            "--class=" + main.getName(),
            apps.toString()));
    command.addAll(List.of(args));
    return new Submit(
        command,
        Map.of(
            "SPARK_HOME",
            home.toString(),
            "SPARK_SCALA_VERSION",
            early ? "2.12" : "2.13",
            "SPARK_LOCAL_IP",
            "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME",
            "127.0.0.1"));
  }
}
