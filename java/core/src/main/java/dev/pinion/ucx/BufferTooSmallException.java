package dev.pinion.ucx;

/** A buffer is too small for what UCX has to put in it (status -11). Immutable. */
public final class BufferTooSmallException extends UcxException {
  static final int STATUS = -11;
  private static final long serialVersionUID = 1L;

  BufferTooSmallException(String message) {
    super(STATUS, message);
  }
}
