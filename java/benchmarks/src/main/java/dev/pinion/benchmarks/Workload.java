package dev.pinion.benchmarks;

/**
 * A seeded, repeating sequence of log-uniform sizes, each with the live buffer that it replaces.
 * {@code rmm_bench.cpp} makes the same one, and the harness compares their checksums.
 */
final class Workload {
  private static final int LENGTH = 1 << 14;

  private final long[] requests = new long[LENGTH];
  private long state;
  private int position;

  Workload(Options options, long seed) {
    state = seed;
    double min = (double) options.size("min");
    double max = (double) options.size("max");
    for (int i = 0; i < LENGTH; i++) {
      long slot = random() % options.size("live");
      requests[i] = slot << 32 | (long) (min * Math.pow(max / min, random() / 0x1p31));
    }
  }

  private long random() {
    state = state * 6364136223846793005L + 1442695040888963407L;
    return state >>> 33;
  }

  long next() {
    return requests[position++ & (LENGTH - 1)];
  }

  static int slot(long request) {
    return (int) (request >>> 32);
  }

  static int size(long request) {
    return (int) request;
  }

  void printChecksum() {
    long sum = 0;
    for (long request : requests) {
      sum = (sum * 31 + slot(request) + size(request)) % 1_000_000_007;
    }
    System.out.println("workload " + sum);
  }
}
