package dev.pinion.internal;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Loads the native code that the jar carries. Any thread may call it.
 *
 * <p>Each class loader unpacks a copy of its own, because the JVM binds a library file to one
 * loader. Failures are {@link UnsatisfiedLinkError}s that list each place tried.
 */
public final class NativeLoader {
  /** The system property that names the folder to unpack into. */
  public static final String FOLDER_PROPERTY = "pinion.tmpdir";

  /** The system property that names an installed {@code libpinion.so} to load instead. */
  public static final String LIBRARY_PROPERTY = "pinion.library";

  /**
   * A monitor that the copies of Pinion in all class loaders share, as the JVM interns literals. It
   * is held while a library that the process must have only once is looked for and opened.
   */
  public static final Object PROCESS_LOCK = "dev.pinion process lock";

  private static final String LIBRARY = "libpinion.so";
  private static final List<String> UCX_FILES =
      List.of(
          "ucx/etc/ucx/ucx.conf",
          "ucx/lib/libucm.so.0",
          "ucx/lib/libucs.so.0",
          "ucx/lib/libuct.so.0",
          "ucx/lib/libucp.so.0",
          "ucx/lib/ucx/libuct_cma.so.0",
          "ucx/lib/ucx/libuct_cuda.so.0");

  private static boolean loaded;
  private static @Nullable String failure;
  private static @Nullable PrivateFolder ucx;

  private NativeLoader() {}

  /**
   * Loads Pinion's library, once. After a failure every call fails in the same way.
   *
   * @throws UnsatisfiedLinkError if the library cannot be loaded
   */
  public static synchronized void load() {
    if (failure != null) {
      throw new UnsatisfiedLinkError(failure);
    }
    if (loaded) {
      return;
    }
    try {
      String installed = setting(LIBRARY_PROPERTY);
      if (installed.isEmpty()) {
        // The mapping outlives the file, so nothing stays on disk.
        unpack(LIBRARY, NativeLoader::loadInto).close();
      } else {
        loadInstalled(installed);
      }
      loaded = true;
    } catch (UnsatisfiedLinkError e) {
      failure = e.getMessage();
      throw e;
    }
  }

  /**
   * Unpacks the jar's UCX on the first call. It stays until the JVM ends, as UCX opens its modules
   * when it first needs them.
   *
   * @return the prefix that holds {@code lib/libucp.so.0} and {@code etc/ucx/ucx.conf}
   * @throws UnsatisfiedLinkError if no folder can take it
   */
  public static synchronized Path bundledUcx() {
    if (ucx == null) {
      ucx =
          unpack(
              "UCX",
              folder -> {
                for (String name : UCX_FILES) {
                  copy(name, folder);
                }
                folder.deleteOnExit();
              });
    }
    return ucx.path().resolve("ucx");
  }

  private static void loadInto(PrivateFolder folder) throws IOException {
    System.load(copy(LIBRARY, folder).toString());
  }

  private static void loadInstalled(String file) {
    try {
      System.load(Path.of(file).toAbsolutePath().toString());
    } catch (UnsatisfiedLinkError | InvalidPathException e) {
      throw new UnsatisfiedLinkError(
          "Pinion cannot load -D%s=%s: %s. Without that setting it uses the library in its jar."
              .formatted(LIBRARY_PROPERTY, file, e.getMessage()));
    }
  }

  private interface Filler {
    void fill(PrivateFolder folder) throws IOException;
  }

  private static PrivateFolder unpack(String what, Filler filler) {
    if (NativeLoader.class.getResource(platform() + "/" + LIBRARY) == null) {
      throw new UnsatisfiedLinkError(
          "This Pinion jar has no native code for " + platform() + "; it supports linux-amd64.");
    }
    String chosen = setting(FOLDER_PROPERTY);
    List<String> places =
        chosen.isEmpty()
            ? Stream.of(setting("java.io.tmpdir"), "/tmp").distinct().toList()
            : List.of(chosen);
    List<String> tried = new ArrayList<>();
    for (String place : places) {
      PrivateFolder folder = null;
      try {
        Path parent = Path.of(place);
        folder = chosen.isEmpty() ? PrivateFolder.in(parent) : PrivateFolder.inChosen(parent);
        filler.fill(folder);
        return folder;
      } catch (IOException | InvalidPathException | UnsatisfiedLinkError e) {
        tried.add(place + ": " + (e.getClass() == IOException.class ? e.getMessage() : e));
        if (folder != null) {
          folder.close();
        }
      }
    }
    throw new UnsatisfiedLinkError(
        """
        Pinion cannot unpack and load %s. It tried:
          %s
        Set -D%s to a folder that this user alone can write to and that is not mounted noexec.\
        """
            .formatted(what, String.join("\n  ", tried), FOLDER_PROPERTY));
  }

  private static Path copy(String name, PrivateFolder folder) throws IOException {
    try (InputStream in = NativeLoader.class.getResourceAsStream(platform() + "/" + name)) {
      if (in == null) {
        throw new IOException("the jar lacks " + name);
      }
      Path file = folder.path().resolve(name);
      Files.createDirectories(file.getParent());
      Files.copy(in, file);
      if (!file.toFile().setExecutable(true) || !Files.isExecutable(file)) {
        throw new IOException("its file system is mounted noexec");
      }
      return file;
    }
  }

  private static String platform() {
    String os = setting("os.name");
    return (os.equals("Linux") ? "linux" : os) + "-" + setting("os.arch");
  }

  private static String setting(String name) {
    return System.getProperty(name, "").strip();
  }
}
