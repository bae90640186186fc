package dev.pinion.benchmarks.sweep;

/**
 * One operation at one size, or at size 0 if it has none. Immutable.
 *
 * @param peer what it is held against, or empty
 * @param target the least ratio of the peer's time to Pinion's or, with no peer, the most
 *     nanoseconds; 0 is none
 */
public record Row(String operation, int size, String peer, double target, Duel duel) {
  /** Such as {@code tag-777}, {@code tag-9k} and {@code tag-5m+1}. */
  public String name() {
    return size == 0 ? operation : operation + "-" + amount(size);
  }

  /** A size as the names spell it. */
  public static String amount(int size) {
    if (size >= 1 << 20) {
      int rest = size % (1 << 20);
      return (size >> 20) + "m" + (rest == 0 ? "" : "+" + rest);
    }
    return size % 1024 == 0 ? size / 1024 + "k" : Integer.toString(size);
  }
}
