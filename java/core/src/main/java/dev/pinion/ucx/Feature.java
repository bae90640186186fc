package dev.pinion.ucx;

/**
 * What a {@link Context} can do. Using a feature that it lacks is an {@link UnsupportedException}.
 */
public enum Feature {
  /** Tagged and multi-frame messages. */
  TAG(1),
  /** Puts and gets. */
  RMA(2),
  /** Makes UCX set up 32-bit atomics, for a peer that uses them. Off by default. */
  AMO32(4),
  /** Makes UCX set up 64-bit atomics, for a peer that uses them. Off by default. */
  AMO64(8),
  /** Sleeping until an event. Always on. */
  WAKEUP(16),
  /** Streams. */
  STREAM(32),
  /** Active messages. */
  AM(64);

  final int bit;

  Feature(int bit) {
    this.bit = bit;
  }
}
