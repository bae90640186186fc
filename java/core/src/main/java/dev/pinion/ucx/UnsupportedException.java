package dev.pinion.ucx;

/** UCX is missing, or it or the context does not support the operation (status -22). Immutable. */
public final class UnsupportedException extends UcxException {
  static final int STATUS = -22;
  private static final long serialVersionUID = 1L;

  UnsupportedException(String message) {
    super(STATUS, message);
  }
}
