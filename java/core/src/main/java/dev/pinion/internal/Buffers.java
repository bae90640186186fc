package dev.pinion.internal;

import dev.pinion.memory.MemoryBuffer;
import java.lang.invoke.MethodHandles;

/** The native side of buffers, for the transports. Internal; any thread may use it. */
public final class Buffers {
  private static final Access ACCESS = access();

  private Buffers() {}

  /** What the memory package provides without making it public. */
  public interface Access {
    /** See {@link Buffers#handle}. */
    long handle(MemoryBuffer buffer);

    /** See {@link Buffers#offset}. */
    long offset(MemoryBuffer buffer);

    /** See {@link Buffers#adopt}. */
    MemoryBuffer adopt(long handle);
  }

  private static Access access() {
    try {
      return (Access)
          MethodHandles.privateLookupIn(MemoryBuffer.class, MethodHandles.lookup())
              .findStaticVarHandle(MemoryBuffer.class, "ACCESS", Access.class)
              .get();
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("MemoryBuffer has no ACCESS", e);
    }
  }

  /**
   * Returns the handle of the native buffer behind this one, or throws {@link
   * IllegalStateException} if it is closed. A slice has its parent's handle.
   */
  public static long handle(MemoryBuffer buffer) {
    return ACCESS.handle(buffer);
  }

  /** Returns where the buffer starts in the native buffer of its handle. */
  public static long offset(MemoryBuffer buffer) {
    return ACCESS.offset(buffer);
  }

  /** Returns a host or device buffer that owns a native buffer. */
  public static MemoryBuffer adopt(long handle) {
    return ACCESS.adopt(handle);
  }
}
