package dev.pinion.memory;

import dev.pinion.internal.Bridge;
import org.jspecify.annotations.Nullable;

/** The functions of {@code src/bridge/resources.rs}. */
final class NativeResources {
  static {
    Bridge.bind(NativeResources.class);
  }

  private NativeResources() {}

  static native long newDirect(boolean managed);

  static native long newCarved(long inner, long initial, long maximum, boolean dump);

  static native long newLimiter(long inner, long limit, long alignment);

  static native long newLogger(long inner, @Nullable String path, boolean toError, boolean flush);

  static native long newTracker(long inner);

  static native long newEvents(
      long inner,
      long tracker,
      Object listener,
      long[] allocThresholds,
      long[] deallocThresholds,
      boolean debug);

  static native void close(long resource);

  static native void setCurrent(long resource);

  static native long liveBuffers();

  static native long pointerOf(long resource);

  static native long handleOf(long pointer);

  static native long trackedTotal(long tracker);

  static native long trackedPeak(long tracker);

  static native long trackedScopedPeak(long tracker);

  static native void restartScope(long tracker, long start);
}
