package dev.pinion.memory;

/**
 * Refuses requests past a limit. Ownership, threads and failures are as for {@link
 * RmmWrappingDeviceMemoryResource}.
 *
 * @param <C> the wrapped resource's type
 */
public class RmmLimitingResourceAdaptor<C extends RmmDeviceMemoryResource>
    extends RmmWrappingDeviceMemoryResource<C> {
  private final long limit;
  private final long alignment;

  /** Charges each request rounded up to {@code alignment}, a power of two. */
  public RmmLimitingResourceAdaptor(C wrapped, long limit, long alignment) {
    super(wrapped, NativeResources.newLimiter(handleOf(wrapped), limit, alignment));
    this.limit = limit;
    this.alignment = alignment;
  }

  @Override
  String describe() {
    return "LIMIT(" + wrapped + ", " + limit + ", " + alignment + ")";
  }
}
