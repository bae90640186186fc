package dev.pinion.ucx;

/** A size or a count is past its limit (status -21). Immutable. */
public final class ExceedsLimitException extends UcxException {
  static final int STATUS = -21;
  private static final long serialVersionUID = 1L;

  ExceedsLimitException(String message) {
    super(STATUS, message);
  }
}
