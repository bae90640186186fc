package dev.pinion.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.pinion.testing.Child;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class NativeLoaderTest {
  private static final int NOBODY = 65534;

  @TempDir Path temp;

  @Test
  void leavesNothingAfterAnExit() throws Exception {
    assertTrue(prefixFrom(jvm(Load.class)).startsWith(temp));
    assertEquals(List.of(), entries());
  }

  @Test
  void unpacksUcxOnlyOnDemandAndOnlyForItsUser() throws Exception {
    try (Child child = jvm(Load.class, "pause").start()) {
      child.awaitLine("loaded");
      assertEquals(List.of(), entries());
      child.send("");
      Path folder = Path.of(child.awaitLine("ucx ")).getParent();
      assertEquals(
          "rwx------", PosixFilePermissions.toString(Files.getPosixFilePermissions(folder)));
    }
  }

  @Test
  void jvmsThatStartTogetherKeepTheirFilesAndKilledOnesLoseThem() throws Exception {
    List<Child> children = new ArrayList<>();
    try {
      for (int i = 0; i < 8; i++) {
        children.add(jvm(Load.class, "stay").start());
      }
      List<Path> prefixes = new ArrayList<>();
      for (Child child : children) {
        prefixes.add(Path.of(child.awaitLine("ucx ")));
      }
      prefixFrom(jvm(Load.class));
      for (Path prefix : prefixes) {
        assertTrue(Files.exists(prefix.resolve("lib/ucx/libuct_cma.so.0")), prefix::toString);
      }
    } finally {
      children.forEach(Child::kill);
    }
    assertEquals(2 * children.size(), entries().size());
    prefixFrom(jvm(Load.class));
    assertEquals(List.of(), entries());
  }

  @Test
  void classLoadersEachLoadACopyAndKeepEachOthersLocks() throws Exception {
    try (Child child = jvm(Isolated.class).start()) {
      Path first = Path.of(child.awaitLine("ucx "));
      Path second = Path.of(child.awaitLine("ucx "));
      assertNotEquals(first, second);
      prefixFrom(jvm(Load.class));
      assertTrue(Files.exists(first) && Files.exists(second));
      child.send("");
      child.await().assertSuccess();
    }
    assertEquals(List.of(), entries());
  }

  @Test
  void cleaningUpFollowsNoLink(@TempDir Path other) throws Exception {
    Path precious = Files.createFile(other.resolve("precious"));
    Files.createFile(temp.resolve("pinion-1-1-1.lock"));
    Files.createSymbolicLink(temp.resolve("pinion-1-1-1"), other);
    Files.createFile(temp.resolve("pinion-1-1-2.lock"));
    Files.createSymbolicLink(
        Files.createDirectory(temp.resolve("pinion-1-1-2")).resolve("a"), other);
    prefixFrom(jvm(Load.class));
    assertTrue(Files.exists(precious));
    assertEquals(List.of("pinion-1-1-1"), entries());
  }

  @Test
  void avoidsAFolderThatOthersCanRenameThingsIn() throws Exception {
    Files.setAttribute(temp, "unix:mode", 0777);
    Path inner = Files.createDirectory(temp.resolve("inner"));
    assertFalse(prefixFrom(jvm(Load.class).options("-Djava.io.tmpdir=" + inner)).startsWith(temp));
    assertRefused(jvm(Load.class).options("-Dpinion.tmpdir=" + temp), "no sticky bit");

    Files.setAttribute(temp, "unix:mode", 01777);
    assertTrue(prefixFrom(jvm(Load.class)).startsWith(temp));
  }

  @Test
  void avoidsAnotherUsersFolder() throws Exception {
    assumeTrue(Files.getAttribute(temp, "unix:uid").equals(0), "needs root, to give a folder away");
    Files.setAttribute(temp, "unix:uid", NOBODY);
    assertRefused(jvm(Load.class).options("-Dpinion.tmpdir=" + temp), "belongs to another user");
  }

  @Test
  void theSettingNamesAFolderThatNeedNotExist() throws Exception {
    Path chosen = temp.resolve("new folder/below");
    assertTrue(
        prefixFrom(jvm(Load.class).options("-Dpinion.tmpdir=" + chosen + " ")).startsWith(chosen));
  }

  @ParameterizedTest
  @CsvSource({"noexec, mounted noexec", "ro, Read-only file system", "size=16k, No space left"})
  void anUnusableTempFolderIsExplained(String mountOption, String cause) throws Exception {
    String[] wrapper = {
      "unshare",
      "--map-root-user",
      "--mount",
      "sh",
      "-c",
      "mount -t tmpfs -o \"$1\" none \"$2\" && shift 2 && exec \"$@\"",
      "sh",
      mountOption,
      temp.toString()
    };
    assumeTrue(
        Child.program("true").under(wrapper).run().exitCode() == 0, "needs mount namespaces");
    assertFalse(prefixFrom(jvm(Load.class).under(wrapper)).startsWith(temp));
    assertRefused(jvm(Load.class).options("-Dpinion.tmpdir=" + temp).under(wrapper), cause);
  }

  @Test
  void loadsAnInstalledLibrary() throws Exception {
    Path library = temp.resolve("libpinion.so");
    Child.Builder jvm = jvm(Load.class).options("-Dpinion.library=" + library);
    assertTrue(jvm.run().output().contains("cannot load -Dpinion.library=" + library));

    try (InputStream in = NativeLoader.class.getResourceAsStream("linux-amd64/libpinion.so")) {
      Files.copy(in, library);
    }
    try (Child child = jvm(Load.class, "stay").options("-Dpinion.library=" + library).start()) {
      child.awaitLine("loaded");
      assertTrue(
          Files.readString(Path.of("/proc/" + child.pid() + "/maps")).contains(library + "\n"));
    }
  }

  @Test
  void namesAnUnsupportedPlatform() throws Exception {
    String output = jvm(Load.class).options("-Dos.arch=riscv64").run().output();
    assertTrue(output.contains("no native code for linux-riscv64"), output);
  }

  private Child.Builder jvm(Class<?> main, String... args) {
    return Child.jvm(main, args).options("-XX:TieredStopAtLevel=1", "-Djava.io.tmpdir=" + temp);
  }

  private static Path prefixFrom(Child.Builder jvm) throws InterruptedException {
    try (Child child = jvm.start()) {
      Path prefix = Path.of(child.awaitLine("ucx "));
      child.await().assertSuccess();
      return prefix;
    }
  }

  private void assertRefused(Child.Builder jvm, String cause) throws InterruptedException {
    String output = jvm.run().output();
    assertTrue(
        output.lines().anyMatch(l -> l.startsWith("  " + temp) && l.contains(cause)), output);
    assertTrue(output.contains("Set -Dpinion.tmpdir"), output);
    assertTrue(output.contains("same failure: true"), output);
  }

  private List<String> entries() throws IOException {
    try (Stream<Path> files = Files.list(temp)) {
      return files.map(file -> file.getFileName().toString()).toList();
    }
  }

  static final class Load {
    public static void main(String[] args) throws IOException {
      // A task that is being cancelled must not spoil the load for the whole JVM.
      Thread.currentThread().interrupt();
      try {
        NativeLoader.load();
      } catch (UnsatisfiedLinkError first) {
        System.clearProperty(NativeLoader.FOLDER_PROPERTY);
        try {
          NativeLoader.load();
        } catch (UnsatisfiedLinkError second) {
          System.out.println("same failure: " + first.getMessage().equals(second.getMessage()));
        }
        throw first;
      }
      NativeLoader.load();
      System.out.println("loaded");
      if (List.of(args).contains("pause")) {
        System.in.read();
      }
      System.load(NativeLoader.bundledUcx().resolve("lib/libucp.so.0").toString());
      System.out.println("ucx " + NativeLoader.bundledUcx());
      if (args.length > 0) {
        System.in.read();
      }
    }
  }

  static final class Isolated {
    private static final List<ClassLoader> LOADERS = new ArrayList<>();

    public static void main(String[] args) throws Exception {
      List<URL> classPath = new ArrayList<>();
      for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
        classPath.add(Path.of(entry).toUri().toURL());
      }
      for (int i = 0; i < 2; i++) {
        ClassLoader loader =
            new URLClassLoader(classPath.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
        LOADERS.add(loader);
        Class<?> nativeLoader = loader.loadClass(NativeLoader.class.getName());
        nativeLoader.getMethod("load").invoke(null);
        System.out.println("ucx " + nativeLoader.getMethod("bundledUcx").invoke(null));
      }
      System.in.read();
    }
  }
}
