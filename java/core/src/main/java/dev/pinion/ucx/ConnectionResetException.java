package dev.pinion.ucx;

/** The peer closed the connection or died (status -25). Immutable. */
public final class ConnectionResetException extends UcxException {
  static final int STATUS = -25;
  private static final long serialVersionUID = 1L;

  ConnectionResetException(String message) {
    super(STATUS, message);
  }
}
