package dev.pinion.ucx;

import dev.pinion.internal.Bridge;
import java.lang.ref.Cleaner;
import org.jspecify.annotations.Nullable;

/** The native library, contexts and memory handles. */
final class NativeUcx {
  /** Frees the native half of what the user drops without closing. */
  static final Cleaner CLEANER = Cleaner.create();

  static {
    Bridge.bind(NativeUcx.class);
  }

  private NativeUcx() {}

  static native String @Nullable [] find(@Nullable String home);

  static native String[] loadBundled(String prefix);

  static native void setLogLevel(String level);

  static native long createContext(
      String[] keys, String[] values, String[] interfaces, boolean ipv6, int features);

  static native String[] config(long context);

  static native String info(long context);

  static native String[] transports(long context);

  static native boolean hasCuda(long context);

  static native int registeredPools(long context);

  static native void closeContext(long context);

  static native long register(long context, long buffer, long offset, long length);

  static native long allocate(long context, long length);

  static native long memoryAddress(long memory);

  static native long memoryBuffer(long memory);

  static native byte[] key(long memory);

  static native long closeMemory(long memory);

  static native void checkAddress(byte[] address);

  static native long[] checkKey(byte[] key);

  static native long allocateMessage(long length, boolean device);
}
