package dev.pinion.ucx;

import dev.pinion.internal.NativeLoader;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The one UCX of this process, which is loaded at its first use and stays. Any thread may use it. A
 * UCX that cannot be loaded is an {@link UnsupportedException} that says why.
 */
public final class Ucx {
  private static @Nullable Library library;

  private Ucx() {}

  /** Why a UCX was chosen. The first that applies wins. */
  public enum Source {
    /** The process had it loaded already. */
    PROCESS,
    /** The system property {@code pinion.ucx.home} names its prefix. */
    HOME_PROPERTY,
    /** It is the system's, and the machine has RDMA devices. */
    SYSTEM,
    /** It is the one in Pinion's jar. */
    BUNDLED
  }

  /**
   * A loaded UCX. Immutable.
   *
   * @param version such as {@code 1.22.0}
   * @param path the file of {@code libucp}
   * @param source why it was chosen
   */
  public record Library(String version, String path, Source source) {}

  /** How much UCX itself says. A release build of UCX has nothing past {@code DEBUG}. */
  public enum LogLevel {
    /** Only what aborts the process. */
    FATAL,
    /** Errors. */
    ERROR,
    /** Warnings; the default. */
    WARN,
    /** Diagnostics, logged at SLF4J's INFO. */
    DIAG,
    /** Information, such as the transports of each endpoint. */
    INFO,
    /** Debugging. */
    DEBUG,
    /** Tracing. */
    TRACE
  }

  /** Loads UCX if need be, and describes it. */
  public static synchronized Library library() {
    if (library == null) {
      String home = System.getProperty("pinion.ucx.home", "").strip();
      synchronized (NativeLoader.PROCESS_LOCK) {
        String[] found = NativeUcx.find(home.isEmpty() ? null : home);
        if (found == null) {
          found = NativeUcx.loadBundled(NativeLoader.bundledUcx().toString());
        }
        library = new Library(found[0], found[1], Source.values()[Integer.parseInt(found[2])]);
      }
    }
    return library;
  }

  /** Sets which of UCX's own messages reach SLF4J, as {@code UCX_LOG_LEVEL} does. */
  public static void setLogLevel(LogLevel level) {
    library();
    NativeUcx.setLogLevel(level.name().toLowerCase(Locale.ROOT));
  }
}
