package dev.pinion.fabric;

import dev.pinion.internal.NativeLoader;
import java.util.List;
import java.util.stream.IntStream;

/**
 * The one libfabric of this process, which is loaded at its first use and stays. It is the
 * system's, or the file that the property {@code pinion.fabric.library} names. Any thread may use
 * it. A library that cannot be loaded is a {@link FabricException} that says what to install.
 */
public final class Libfabric {
  private Libfabric() {}

  /**
   * What a {@link Fabric} can be opened on. Immutable.
   *
   * @param provider such as {@code tcp} or {@code verbs}
   * @param name such as {@code eth0} or {@code mlx5_0}
   */
  public record Domain(String provider, String name) {
    @Override
    public String toString() {
      return provider + " on " + name;
    }
  }

  /** Returns the library's version, such as {@code 1.17}. */
  public static String version() {
    String path = System.getProperty("pinion.fabric.library", "").strip();
    synchronized (NativeLoader.PROCESS_LOCK) {
      return NativeFabric.load(path.isEmpty() ? null : path);
    }
  }

  /** Returns the domains that have all that Pinion needs, in libfabric's order of preference. */
  public static List<Domain> domains() {
    version();
    String[] names = NativeFabric.usable();
    return IntStream.range(0, names.length / 2)
        .mapToObj(i -> new Domain(names[2 * i], names[2 * i + 1]))
        .toList();
  }
}
