package dev.pinion.benchmarks.sweep;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;

/** Frees a direct or mapped {@link ByteBuffer} at once, as Spark and Netty do. */
final class Unmapper {
  private static final MethodHandle CLEAN = find();

  private Unmapper() {}

  private static MethodHandle find() {
    try {
      Field unsafe = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
      unsafe.setAccessible(true);
      MethodType type = MethodType.methodType(void.class, ByteBuffer.class);
      return MethodHandles.lookup().bind(unsafe.get(null), "invokeCleaner", type);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
  }

  static void free(ByteBuffer buffer) {
    try {
      CLEAN.invokeExact(buffer);
    } catch (Throwable e) {
      throw new IllegalStateException(e);
    }
  }
}
