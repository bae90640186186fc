package dev.pinion.ucx;

/**
 * The connection was never made, as when nothing listens at the address (status -24). Immutable.
 */
public final class NotConnectedException extends UcxException {
  static final int STATUS = -24;
  private static final long serialVersionUID = 1L;

  NotConnectedException(String message) {
    super(STATUS, message);
  }
}
