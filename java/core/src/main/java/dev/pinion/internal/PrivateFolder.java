package dev.pinion.internal;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryIteratorException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileAttribute;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Instant;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.Stream;
import org.slf4j.LoggerFactory;

/**
 * A temporary folder in which no other user can swap a file, and that does not outlive its process
 * for long.
 *
 * <p>Beside the folder lies a file that this process keeps locked. The kernel drops that lock
 * however the process ends, and whoever makes the next folder removes those that are unlocked.
 */
final class PrivateFolder implements AutoCloseable {
  private static final String PREFIX = "pinion-";
  private static final String LOCK_SUFFIX = ".lock";
  private static final int WRITABLE_BY_OTHERS = 0022;
  private static final int STICKY = 01000;
  private static final FileAttribute<?> OWNER_ONLY =
      PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------"));

  /**
   * Marks the files of every class loader in this process. They must not be opened, as closing any
   * descriptor of a file drops the process's lock on it. Containers reuse process ids, hence the
   * start time.
   */
  private static final String OWN_PREFIX =
      PREFIX
          + ProcessHandle.current().pid()
          + "-"
          + ProcessHandle.current().info().startInstant().orElse(Instant.EPOCH).toEpochMilli()
          + "-";

  private final Path lockFile;
  private final FileChannel lock;

  private PrivateFolder(Path lockFile, FileChannel lock) {
    this.lockFile = lockFile;
    this.lock = lock;
  }

  /** Makes a folder in {@code parent}, unless another user controls any step of the way there. */
  static PrivateFolder in(Path parent) throws IOException {
    Path real = parent.toRealPath();
    return create(real, Stream.iterate(real, step -> step != null, Path::getParent).toList());
  }

  /** Makes a folder in one that the user named, and so vouches for the way to. */
  static PrivateFolder inChosen(Path parent) throws IOException {
    if (!Files.isDirectory(parent)) {
      Files.createDirectories(parent, OWNER_ONLY);
    }
    Path real = parent.toRealPath();
    return create(real, List.of(real));
  }

  private static PrivateFolder create(Path parent, List<Path> guarded) throws IOException {
    PrivateFolder folder = lockNewName(parent);
    try {
      int user = owner(folder.lockFile);
      for (Path step : guarded) {
        requireSafe(step, user);
      }
      Files.createDirectory(folder.path(), OWNER_ONLY);
      removeAbandoned(parent, user);
      return folder;
    } catch (IOException e) {
      folder.close();
      throw e;
    }
  }

  private static PrivateFolder lockNewName(Path parent) throws IOException {
    // Until it is locked a new file looks abandoned, and another process may remove it.
    while (true) {
      // The name need not be secret, and starting SecureRandom takes longer than the unpacking.
      long number = ThreadLocalRandom.current().nextLong(Long.MAX_VALUE);
      Path file = parent.resolve(OWN_PREFIX + number + LOCK_SUFFIX);
      FileChannel channel;
      try {
        channel = FileChannel.open(file, Set.of(CREATE_NEW, WRITE), OWNER_ONLY);
      } catch (FileAlreadyExistsException taken) {
        continue;
      }
      PrivateFolder folder = new PrivateFolder(file, channel);
      boolean held = false;
      try {
        held = channel.tryLock() != null && Files.exists(file);
        if (held) {
          return folder;
        }
      } finally {
        if (!held) {
          folder.close();
        }
      }
    }
  }

  private static void requireSafe(Path folder, int user) throws IOException {
    int owner = owner(folder);
    // In a user namespace root's files show another id, which the root folder then has too.
    if (owner != user && owner != 0 && owner != owner(folder.getRoot())) {
      throw new IOException(folder + " belongs to another user, who could swap files in it");
    }
    int mode = (int) Files.getAttribute(folder, "unix:mode");
    if ((mode & WRITABLE_BY_OTHERS) != 0 && (mode & STICKY) == 0) {
      throw new IOException(
          "other users can swap files in " + folder + ", which has no sticky bit");
    }
  }

  private static void removeAbandoned(Path parent, int user) {
    try (DirectoryStream<Path> files =
        Files.newDirectoryStream(parent, PREFIX + "[0-9]*-*-*" + LOCK_SUFFIX)) {
      for (Path file : files) {
        if (!file.getFileName().toString().startsWith(OWN_PREFIX)) {
          removeIfAbandoned(file, user);
        }
      }
    } catch (IOException | DirectoryIteratorException e) {
      cannotRemove(parent, e);
    }
  }

  private static void removeIfAbandoned(Path file, int user) {
    try {
      if (owner(file) != user) {
        return;
      }
      // The JVM refuses overlapping locks, so class loaders take turns on an interned string.
      synchronized (LOCK_SUFFIX) {
        try (FileChannel channel = FileChannel.open(file, WRITE, NOFOLLOW_LINKS)) {
          if (channel.tryLock() != null) {
            new PrivateFolder(file, channel).close();
          }
        }
      }
    } catch (IOException e) {
      cannotRemove(file, e);
    }
  }

  Path path() {
    String name = lockFile.toString();
    return Path.of(name.substring(0, name.length() - LOCK_SUFFIX.length()));
  }

  /** Has the JVM remove what the folder holds now, after the application's shutdown hooks. */
  void deleteOnExit() throws IOException {
    lockFile.toFile().deleteOnExit();
    try (Stream<Path> files = Files.walk(path())) {
      files.forEach(file -> file.toFile().deleteOnExit());
    }
  }

  /** Removes the folder. What cannot be removed now is left to the next process. */
  @Override
  public void close() {
    try (lock) {
      if (Files.isDirectory(path(), NOFOLLOW_LINKS) && owner(path()) == owner(lockFile)) {
        try (Stream<Path> files = Files.walk(path())) {
          for (Path file : files.sorted(Comparator.reverseOrder()).toList()) {
            Files.delete(file);
          }
        }
      }
      Files.deleteIfExists(lockFile);
    } catch (IOException | UncheckedIOException e) {
      cannotRemove(path(), e);
    }
  }

  private static int owner(Path file) throws IOException {
    return (int) Files.getAttribute(file, "unix:uid", NOFOLLOW_LINKS);
  }

  private static void cannotRemove(Path path, Exception cause) {
    LoggerFactory.getLogger(PrivateFolder.class).debug("Cannot clean up {}", path, cause);
  }
}
