package dev.pinion.ucx;

/** A resource, such as a port, is in use (status -15). Immutable. */
public final class BusyException extends UcxException {
  static final int STATUS = -15;
  private static final long serialVersionUID = 1L;

  BusyException(String message) {
    super(STATUS, message);
  }
}
