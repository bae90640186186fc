package dev.pinion.memory;

import java.util.Arrays;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Runs an {@link RmmEventHandler}. Ownership, threads and failures are as for {@link
 * RmmWrappingDeviceMemoryResource}.
 *
 * @param <C> the wrapped resource's type
 */
public class RmmEventHandlerResourceAdaptor<C extends RmmDeviceMemoryResource>
    extends RmmWrappingDeviceMemoryResource<C> {
  private final Listener listener;

  /** Reports failures of the wrapped resource, and the thresholds of a tracker under it. */
  public RmmEventHandlerResourceAdaptor(
      C wrapped, RmmTrackingResourceAdaptor<?> tracker, RmmEventHandler handler, boolean debug) {
    this(wrapped, tracker, new Listener(handler, debug));
  }

  private RmmEventHandlerResourceAdaptor(
      C wrapped, RmmTrackingResourceAdaptor<?> tracker, Listener listener) {
    super(wrapped, listener.open(handleOf(wrapped), handleOf(tracker)));
    this.listener = listener;
  }

  private static final class Listener {
    private final RmmEventHandler handler;
    private final boolean debug;
    private final long @Nullable [] up;
    private final long @Nullable [] down;

    Listener(RmmEventHandler handler, boolean debug) {
      this.handler = Objects.requireNonNull(handler, "handler");
      this.debug = debug;
      up = sorted(handler.getAllocThresholds());
      down = sorted(handler.getDeallocThresholds());
    }

    private static long @Nullable [] sorted(long @Nullable [] thresholds) {
      return thresholds != null ? Arrays.stream(thresholds).sorted().toArray() : null;
    }

    long open(long inner, long tracker) {
      long[] none = {};
      return NativeResources.newEvents(
          inner, tracker, this, up != null ? up : none, down != null ? down : none, debug);
    }

    /** Called by native code with a number of the Rust enum Notice. */
    @SuppressWarnings("unused")
    private boolean notify(int notice, long bytes, int retries) {
      switch (notice) {
        case 1 -> handler.onAllocThreshold(bytes);
        case 2 -> handler.onDeallocThreshold(bytes);
        case 3 -> handler.onAllocated(bytes);
        case 4 -> handler.onDeallocated(bytes);
        default -> {
          return handler.onAllocFailure(bytes, retries);
        }
      }
      return false;
    }
  }

  @Override
  String describe() {
    return String.format(
        "EVENT(%s, %b, %s, %s)",
        wrapped, listener.debug, Arrays.toString(listener.up), Arrays.toString(listener.down));
  }
}
