package dev.pinion.internal;

import java.nio.ByteBuffer;

/** The native engine under a {@link ProgressLoop}. */
final class NativeProgress {
  /** A bit of {@link #poll}'s result: something advanced. */
  static final int ADVANCED = 1;

  /** A bit of {@link #poll}'s result: a transfer is under way. */
  static final int TRANSFERRING = 2;

  static {
    Bridge.bind(NativeProgress.class);
  }

  private NativeProgress() {}

  static native int poll(long engine, int passes);

  static native boolean arm(long engine);

  static native void sleep(long engine, long nanos);

  static native void wake(long engine);

  static native ByteBuffer ring(long engine);

  static native void refill(long engine);

  static native void close(long engine);
}
