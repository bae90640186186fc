package dev.pinion.spark;

import org.jspecify.annotations.Nullable;

/** The partitions {@code [start, end)} of one map output. It can name nothing but shuffle data. */
record Block(int shuffle, long map, int start, int end) {
  private static final String PREFIX = "shuffle_";

  /** Reads the name of a {@code ShuffleBlockId} or a {@code ShuffleBlockBatchId}; else null. */
  static @Nullable Block parse(String name) {
    if (!name.startsWith(PREFIX)) {
      return null;
    }
    String[] parts = name.split("_", -1);
    if (parts.length != 4 && parts.length != 5) {
      return null;
    }
    try {
      int start = Integer.parseInt(parts[3]);
      int end = parts.length == 5 ? Integer.parseInt(parts[4]) : start + 1;
      return new Block(Integer.parseInt(parts[1]), Long.parseLong(parts[2]), start, end);
    } catch (NumberFormatException e) {
      return null;
    }
  }
}
