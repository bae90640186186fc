package dev.pinion.ucx;

/** An index is out of range (status -19). Immutable. */
public final class OutOfRangeException extends UcxException {
  static final int STATUS = -19;
  private static final long serialVersionUID = 1L;

  OutOfRangeException(String message) {
    super(STATUS, message);
  }
}
