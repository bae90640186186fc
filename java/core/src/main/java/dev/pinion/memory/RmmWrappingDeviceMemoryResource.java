package dev.pinion.memory;

import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A resource on top of another, which it owns: closing it closes both. Otherwise it behaves as
 * {@link RmmDeviceMemoryResource} says.
 *
 * @param <C> the wrapped resource's type
 */
public abstract class RmmWrappingDeviceMemoryResource<C extends RmmDeviceMemoryResource>
    extends NativeResource {
  /** Null once closed or released. */
  protected @Nullable C wrapped;

  /** For a subclass whose {@link #getHandle} passes on that of a Pinion resource. */
  public RmmWrappingDeviceMemoryResource(C wrapped) {
    this.wrapped = Objects.requireNonNull(wrapped, "wrapped");
  }

  RmmWrappingDeviceMemoryResource(C wrapped, long resource) {
    super(resource);
    this.wrapped = wrapped;
  }

  /** Returns the wrapped resource, or null once closed. */
  public synchronized @Nullable C getWrapped() {
    return wrapped;
  }

  /** Closes only this wrapper, and hands the wrapped resource to the caller. */
  public @Nullable C releaseWrapped() {
    C released = takeWrapped();
    close();
    return released;
  }

  private synchronized @Nullable C takeWrapped() {
    C taken = wrapped;
    wrapped = null;
    return taken;
  }

  @Override
  String describe() {
    return "WRAP(" + wrapped + ")";
  }

  @Override
  public void close() {
    super.close();
    C inner = takeWrapped();
    if (inner != null) {
      inner.close();
    }
  }
}
