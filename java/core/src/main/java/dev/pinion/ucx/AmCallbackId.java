package dev.pinion.ucx;

import java.nio.charset.StandardCharsets;

/**
 * Names a receiver's callback for active messages. Immutable.
 *
 * @param owner the application or library, in at most 63 bytes of UTF-8
 * @param id any number that the owner picks
 */
public record AmCallbackId(String owner, long id) {
  private static final int MAX_OWNER_BYTES = 63;

  /** Throws {@link IllegalArgumentException} if the owner is too long or has a zero character. */
  public AmCallbackId {
    if (owner.getBytes(StandardCharsets.UTF_8).length > MAX_OWNER_BYTES || owner.indexOf(0) >= 0) {
      throw new IllegalArgumentException(
          "a callback's owner must be at most 63 bytes, none of them zero");
    }
  }

  /** Returns the name with these parts. */
  public static AmCallbackId of(String owner, long id) {
    return new AmCallbackId(owner, id);
  }
}
