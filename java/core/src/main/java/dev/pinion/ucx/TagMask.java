package dev.pinion.ucx;

/**
 * The bits of a {@link Tag} that must be equal for a message to match. Immutable.
 *
 * @param value any bit pattern
 */
public record TagMask(long value) {
  /** Matches one tag. */
  public static final TagMask FULL = new TagMask(-1);

  /** Matches every tag. */
  public static final TagMask ANY = new TagMask(0);

  /** Returns the mask with these bits. */
  public static TagMask of(long value) {
    return new TagMask(value);
  }
}
