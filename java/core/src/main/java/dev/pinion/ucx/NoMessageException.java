package dev.pinion.ucx;

/** There is no pending message (status -1). Immutable. */
public final class NoMessageException extends UcxException {
  static final int STATUS = -1;
  private static final long serialVersionUID = 1L;

  NoMessageException(String message) {
    super(STATUS, message);
  }
}
