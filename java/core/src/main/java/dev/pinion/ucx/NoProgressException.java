package dev.pinion.ucx;

/** The operation made no progress (status -10). Immutable. */
public final class NoProgressException extends UcxException {
  static final int STATUS = -10;
  private static final long serialVersionUID = 1L;

  NoProgressException(String message) {
    super(STATUS, message);
  }
}
