package dev.pinion.memory;

/** What Pinion's own resources share: a native handle, and how it is shown and closed. */
abstract class NativeResource implements RmmDeviceMemoryResource {
  private final NativeHandle handle;
  private final long pointer;

  @SuppressWarnings("this-escape")
  NativeResource(long resource) {
    pointer = NativeResources.pointerOf(resource);
    handle = NativeHandle.own(this, "memory resource", resource, NativeResources::close);
  }

  /** For a subclass from outside, which has no native part. */
  NativeResource() {
    pointer = 0;
    handle = NativeHandle.own(this, "memory resource", -1, none -> {});
  }

  /** Returns the native handle of any resource, also of one that only passes another's on. */
  static long handleOf(RmmDeviceMemoryResource resource) {
    if (resource instanceof NativeResource own && own.pointer != 0) {
      return own.handle.value;
    }
    return NativeResources.handleOf(resource.getHandle());
  }

  final long handle() {
    return handle.value;
  }

  final void noWarnLeakExpected() {
    handle.noWarnLeakExpected();
  }

  /** Returns the text that follows the handle in {@link #toString}. */
  abstract String describe();

  @Override
  public long getHandle() {
    return handle.isClean() ? 0 : pointer;
  }

  @Override
  public void close() {
    handle.clean(false);
  }

  @Override
  public String toString() {
    return Long.toHexString(getHandle()) + "/" + describe();
  }
}
