package dev.pinion.memory;

import dev.pinion.internal.Bridge;

/** The functions of {@code src/bridge/cuda.rs}. */
final class NativeCuda {
  static {
    Bridge.bind(NativeCuda.class);
    useLegacyDefault(Settings.LEGACY_DEFAULT_STREAM);
  }

  private NativeCuda() {}

  static native void useLegacyDefault(boolean legacy);

  static native boolean isAvailable();

  static native int deviceCount();

  static native int bind();

  static native void selectDevice(int ordinal);

  static native void fixDevice();

  static native void releaseDevice();

  static native int driverVersion();

  static native int apiVersion();

  static native long[] deviceFacts();

  static native String deviceName(int ordinal);

  static native byte[] deviceUuid();

  static native long[] memoryInfo();

  static native void synchronizeDevice();

  static native void profile(boolean on);

  static native void fill(long address, int value, long size, long stream, boolean wait);

  static native void copyMany(long[] to, long[] from, long[] sizes, long stream);

  static native long createStream(boolean nonBlocking);

  static native void closeStream(long stream);

  static native long rawStream(long stream);

  static native void synchronizeStream(long stream);

  static native boolean isStreamIdle(long stream);

  static native void waitForEvent(long stream, long event);

  static native long createEvent(boolean timing, boolean blocking);

  static native void closeEvent(long event);

  static native long rawEvent(long event);

  static native void recordEvent(long event, long stream);

  static native void synchronizeEvent(long event);

  static native boolean isEventDone(long event);
}
