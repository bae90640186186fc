package dev.pinion.testing;

/**
 * Sizes and seeds the tests of package {@code dev.pinion.soak}. They run in a short form with all
 * other tests, and in full under {@code ./dev soak}.
 */
public final class Soak {
  private Soak() {}

  /** Returns {@code full} under {@code ./dev soak}, and else {@code brief}. */
  public static long size(long brief, long full) {
    return Boolean.getBoolean("pinion.soak") ? full : brief;
  }

  /** Returns the seed of this run, which is fixed in the short form. */
  public static long seed() {
    return Long.getLong("pinion.soak.seed", 1);
  }
}
