package dev.pinion.memory;

import dev.pinion.internal.Bridge;

/** The functions of {@code src/bridge/pinned.rs}. */
final class NativePinned {
  static {
    Bridge.bind(NativePinned.class);
  }

  private NativePinned() {}

  static native long create(long size, int gpu, int threads, int numaNode);

  static native void close(long pool);

  static native long[] describe(long pool);

  static native long[] statistics(long pool);

  static native long tryAllocate(long pool, long size);

  static native long allocateOrWait(long pool, long size, long nanos);

  static native void share(long pool);

  static native boolean configureOwn(long size);

  static native long allocateOwn(long size);

  static native void freeOwn(long address);

  static native long anchor(long pool);
}
