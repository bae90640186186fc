package dev.pinion.spark;

import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;
import scala.Tuple2;

/** The {@code spark.pinion.*} settings, checked. Sizes are in bytes. */
final class Settings {
  private static final String PREFIX = "spark.pinion.";
  private static final String UCX_PREFIX = PREFIX + "ucx.";

  final long pinnedSize;
  final long pageableLimit;
  final boolean devicePool;
  final long deviceInitialSize;
  final long deviceReleaseThreshold;
  final long deviceLimit;
  final String gpuResource;
  final Duration timeout;
  final Map<String, String> ucx = new TreeMap<>();

  private final SparkConf conf;
  private final Set<String> known = new TreeSet<>();

  /** Throws an {@link IllegalArgumentException} that names a bad or unknown setting. */
  Settings(SparkConf conf) {
    this.conf = conf;
    pinnedSize = size("pinned.size", "128m");
    pageableLimit = size("pageable.limit", "0");
    devicePool = read("device.enabled", "true", "true or false", Settings::parseFlag);
    deviceInitialSize = size("device.initialSize", "0");
    deviceReleaseThreshold = size("device.releaseThreshold", "1g");
    deviceLimit = size("device.limit", "0");
    gpuResource = read("device.resourceName", "gpu", "a name", Function.identity());
    timeout = read("shuffle.timeout", "30s", "a time of 1s or more", Settings::parseTime);
    if (deviceLimit > 0 && deviceInitialSize > deviceLimit) {
      throw new IllegalArgumentException(
          PREFIX + "device.initialSize is larger than " + PREFIX + "device.limit");
    }
    for (Tuple2<String, String> entry : conf.getAll()) {
      String key = entry._1();
      if (key.startsWith(UCX_PREFIX)) {
        ucx.put(key.substring(UCX_PREFIX.length()), entry._2());
      } else if (key.toLowerCase(Locale.ROOT).startsWith(PREFIX) && !known.contains(key)) {
        throw new IllegalArgumentException(
            "Unknown setting %s. Pinion has %s and %s*"
                .formatted(key, String.join(", ", known), UCX_PREFIX));
      }
    }
  }

  boolean usesShuffle() {
    return conf.get("spark.shuffle.manager", "").equals("dev.pinion.spark.PinionShuffleManager");
  }

  /** By default Spark reads the files of other executors on its host, and fetches none of them. */
  boolean fetchesFromThisHost() {
    return !conf.getBoolean("spark.shuffle.readHostLocalDisk", true);
  }

  /** Returns a setting that asks for authentication or encryption, which UCX does not have. */
  Optional<String> networkSecurity() {
    return Stream.of(
            "spark.authenticate",
            "spark.authenticate.enableSaslEncryption",
            "spark.network.crypto.enabled",
            "spark.ssl.rpc.enabled")
        .filter(key -> conf.get(key, "").strip().equalsIgnoreCase("true"))
        .findFirst();
  }

  private long size(String name, String otherwise) {
    return read(name, otherwise, "a size such as 512m or 8g", Settings::parseSize);
  }

  private <T> T read(String name, String otherwise, String expected, Function<String, T> parser) {
    String key = PREFIX + name;
    known.add(key);
    String text = conf.get(key, otherwise).strip();
    try {
      return parser.apply(text);
    } catch (IllegalArgumentException | ArithmeticException e) {
      throw new IllegalArgumentException("%s must be %s, not '%s'".formatted(key, expected, text));
    }
  }

  /** Spark's syntax, and also {@code 8 GiB}. */
  private static long parseSize(String text) {
    return JavaUtils.byteStringAsBytes(joinUnit(text).replaceFirst("(?i)(?<=[kmgtp])ib$", "b"));
  }

  private static Duration parseTime(String text) {
    long seconds = JavaUtils.timeStringAsSec(joinUnit(text));
    if (seconds < 1) {
      throw new IllegalArgumentException();
    }
    return Duration.ofNanos(Math.multiplyExact(seconds, 1_000_000_000L));
  }

  private static String joinUnit(String text) {
    return text.replaceFirst("(?<=\\d)\\s+(?=\\p{Alpha})", "");
  }

  private static boolean parseFlag(String text) {
    return switch (text.toLowerCase(Locale.ROOT)) {
      case "true" -> true;
      case "false" -> false;
      default -> throw new IllegalArgumentException();
    };
  }
}
