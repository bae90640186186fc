package dev.pinion.ucx;

/** An address is not valid, or a host name does not resolve (status -7). Immutable. */
public final class InvalidAddressException extends UcxException {
  static final int STATUS = -7;
  private static final long serialVersionUID = 1L;

  InvalidAddressException(String message) {
    super(STATUS, message);
  }
}
