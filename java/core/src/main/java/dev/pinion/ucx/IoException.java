package dev.pinion.ucx;

/** The system or a device reported an input or output error (status -3). Immutable. */
public final class IoException extends UcxException {
  static final int STATUS = -3;
  private static final long serialVersionUID = 1L;

  IoException(String message) {
    super(STATUS, message);
  }
}
