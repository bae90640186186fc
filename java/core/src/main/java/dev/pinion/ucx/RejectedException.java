package dev.pinion.ucx;

/** The listener rejected the connection (status -23). Immutable. */
public final class RejectedException extends UcxException {
  static final int STATUS = -23;
  private static final long serialVersionUID = 1L;

  RejectedException(String message) {
    super(STATUS, message);
  }
}
