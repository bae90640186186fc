package dev.pinion.memory;

import dev.pinion.internal.Bridge;
import java.io.IOException;

/** The functions of {@code src/bridge/pools.rs}. */
final class NativePools {
  static {
    Bridge.bind(NativePools.class);
  }

  private NativePools() {}

  static native long create(
      int gpu, long initialSize, long releaseThreshold, long maximumSize, int handleType);

  static native long adopt(long raw);

  static native long rawPool(long pool);

  static native void trimTo(long pool, long keep);

  static native long getAttribute(long pool, int attribute);

  static native void setAttribute(long pool, int attribute, long value);

  static native int exportDescriptor(long pool);

  static native long importDescriptor(int descriptor);

  static native byte[] exportFabric(long pool);

  static native long importFabric(byte[] handle);

  static native long openOffer(long pool, String path) throws IOException;

  static native boolean tryServeOffer(long offer) throws IOException;

  static native void closeOffer(long offer);

  static native long tryAcceptOffer(String path) throws IOException;

  static native byte[] exportBuffer(long pool, long buffer, long offset, long size);

  static native long importBuffer(long pool, byte[] exported, long stream);
}
