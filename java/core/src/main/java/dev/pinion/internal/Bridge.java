package dev.pinion.internal;

/**
 * Connects Java classes to the native library. Internal; any thread may use it.
 *
 * <p>A library that cannot be loaded is an {@link UnsatisfiedLinkError} that says why.
 */
public final class Bridge {
  private static boolean started;

  private Bridge() {}

  /** Loads the library and registers the static native methods of a class that is initialising. */
  public static synchronized void bind(Class<?> owner) {
    NativeLoader.load();
    if (!started) {
      register(NativeLog.class, "NativeLog");
      NativeLog.start();
      started = true;
    }
    register(owner, owner.getSimpleName());
  }

  private static native void register(Class<?> owner, String name);

  /** Called by native code that is about to return with a failure. */
  static void raise(int kind, int code, String message) throws Throwable {
    throw Errors.create(kind, code, message);
  }
}
