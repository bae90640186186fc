package dev.pinion.ucx;

/** A wait ran out of time, or a close was forced at its deadline (status -20). Immutable. */
public final class TimedOutException extends UcxException {
  static final int STATUS = -20;
  private static final long serialVersionUID = 1L;

  TimedOutException(String message) {
    super(STATUS, message);
  }
}
