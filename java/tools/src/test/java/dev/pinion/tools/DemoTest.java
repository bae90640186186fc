package dev.pinion.tools;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.Cuda;
import dev.pinion.testing.Child;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DemoTest {
  @TempDir Path temp;

  @ParameterizedTest
  @ValueSource(longs = {0, 1, Pipeline.CHUNK, Pipeline.POOL + Pipeline.CHUNK + 1})
  void theReceiverGetsTheFile(long size) throws Exception {
    byte[] content = new byte[(int) size];
    new Random(size).nextBytes(content);
    Path file = Files.write(temp.resolve("a file"), content);
    String output = Child.jvm(Main.class, "demo", file.toString()).run().assertSuccess();
    assertTrue(output.contains(sha256(content)), output);
    assertTrue(output.matches("(?s).*Transport +UCX over [^\n]*(sysv|posix).*"), output);
    assertEquals(Cuda.isEnvCompatibleForTesting(), output.contains("device buffers"), output);
    assertEquals(size > 0, output.contains("Progress"), output);
    assertTrue(output.lines().noneMatch(line -> line.matches(".*(WARN|ERROR).*")), output);
  }

  @Test
  void picksAFileItself() throws Exception {
    byte[] modules = Files.readAllBytes(Path.of(System.getProperty("java.home"), "lib/modules"));
    String output = Child.jvm(Main.class, "demo").run().assertSuccess();
    assertTrue(output.contains(sha256(modules)), output);
  }

  @Test
  void readsAPipe() throws Exception {
    Child.Builder demo = Child.jvm(Main.class, "demo", "/dev/stdin");
    String output = demo.under("sh", "-c", "printf piped | \"$@\"", "sh").run().assertSuccess();
    assertTrue(output.contains(sha256("piped".getBytes(UTF_8))), output);
  }

  @Test
  void aMissingFileOrAFolderIsOneLine() throws Exception {
    assertEquals(
        new Child.Result(1, "demo: " + temp + "/not there: no such file\n"),
        Child.jvm(Main.class, "demo", temp + "/not\nthere").run());
    assertEquals(
        new Child.Result(1, "demo: " + temp + " is a folder, not a file\n"),
        Child.jvm(Main.class, "demo", temp.toString()).run());
  }

  @Test
  void eitherSideEndsWhenTheOtherIsKilled() throws Exception {
    try (Child demo = Child.jvm(Main.class, "demo", "/dev/zero").start()) {
      receiverOf(demo).destroyForcibly();
      demo.awaitLine("demo: ");
      assertEquals(1, demo.await().exitCode());
    }
    try (Child demo = Child.jvm(Main.class, "demo", "/dev/zero").start()) {
      ProcessHandle receiver = receiverOf(demo);
      try {
        demo.signal("KILL");
        receiver.onExit().get(30, TimeUnit.SECONDS);
      } finally {
        receiver.destroyForcibly();
      }
    }
  }

  private static ProcessHandle receiverOf(Child demo) throws InterruptedException {
    long pid = Long.parseLong(demo.awaitLine("Receiver").replaceAll(".*JVM (\\d+).*", "$1"));
    return ProcessHandle.of(pid).orElseThrow();
  }

  private static String sha256(byte[] content) {
    return HexFormat.of().formatHex(Pipeline.sha256().digest(content));
  }
}
