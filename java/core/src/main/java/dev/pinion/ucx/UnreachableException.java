package dev.pinion.ucx;

/** No transport of this context reaches the peer (status -6). Immutable. */
public final class UnreachableException extends UcxException {
  static final int STATUS = -6;
  private static final long serialVersionUID = 1L;

  UnreachableException(String message) {
    super(STATUS, message);
  }
}
