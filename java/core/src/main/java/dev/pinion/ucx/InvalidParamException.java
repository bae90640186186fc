package dev.pinion.ucx;

/** A setting, a key or a peer's header is not valid (status -5). Immutable. */
public final class InvalidParamException extends UcxException {
  static final int STATUS = -5;
  private static final long serialVersionUID = 1L;

  InvalidParamException(String message) {
    super(STATUS, message);
  }
}
