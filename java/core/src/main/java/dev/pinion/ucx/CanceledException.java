package dev.pinion.ucx;

/** The request was cancelled, or its endpoint or worker was closed (status -16). Immutable. */
public final class CanceledException extends UcxException {
  static final int STATUS = -16;
  private static final long serialVersionUID = 1L;

  CanceledException(String message) {
    super(STATUS, message);
  }
}
