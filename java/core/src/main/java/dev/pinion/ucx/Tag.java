package dev.pinion.ucx;

/**
 * The 64 bits by which a message finds its receive. Immutable.
 *
 * @param value any bit pattern
 */
public record Tag(long value) {
  /** Returns the tag with these bits. */
  public static Tag of(long value) {
    return new Tag(value);
  }

  @Override
  public String toString() {
    return "Tag[0x" + Long.toHexString(value) + "]";
  }
}
