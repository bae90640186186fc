package dev.pinion.ucx;

/** The transport has no room for the operation just now (status -2). Immutable. */
public final class NoResourceException extends UcxException {
  static final int STATUS = -2;
  private static final long serialVersionUID = 1L;

  NoResourceException(String message) {
    super(STATUS, message);
  }
}
