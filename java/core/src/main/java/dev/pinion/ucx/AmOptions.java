package dev.pinion.ucx;

import java.nio.charset.StandardCharsets;
import org.jspecify.annotations.Nullable;

/** What goes with an active message besides its payload. Immutable. */
public final class AmOptions {
  /** The longest header. */
  public static final int MAX_HEADER_BYTES = 4096;

  /** No header and no callback. */
  public static final AmOptions DEFAULT = new AmOptions(new byte[0], null, 0, false);

  final byte[] header;
  final byte @Nullable [] owner;
  final long callback;
  final boolean strict;

  private AmOptions(byte[] header, byte @Nullable [] owner, long callback, boolean strict) {
    this.header = header;
    this.owner = owner;
    this.callback = callback;
    this.strict = strict;
  }

  /**
   * Returns these options with a copy of {@code bytes} as the header.
   *
   * @throws IllegalArgumentException if it is longer than {@link #MAX_HEADER_BYTES}
   */
  public AmOptions withHeader(byte[] bytes) {
    if (bytes.length > MAX_HEADER_BYTES) {
      throw new IllegalArgumentException(
          "the header has " + bytes.length + " bytes; the limit is " + MAX_HEADER_BYTES);
    }
    return new AmOptions(bytes.clone(), owner, callback, strict);
  }

  /** Returns these options for a message that goes to a callback, and not to {@code amRecv}. */
  public AmOptions withCallback(AmCallbackId id) {
    return new AmOptions(header, id.owner().getBytes(StandardCharsets.UTF_8), id.id(), strict);
  }

  /**
   * Returns these options for a message whose receive fails, if it is from device memory and the
   * receiver has none. By default a small one arrives in host memory; UCX cannot do that for a
   * large one.
   */
  public AmOptions withoutHostFallback() {
    return new AmOptions(header, owner, callback, true);
  }
}
