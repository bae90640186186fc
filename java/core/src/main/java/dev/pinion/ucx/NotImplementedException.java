package dev.pinion.ucx;

/** This UCX does not implement the operation (status -8). Immutable. */
public final class NotImplementedException extends UcxException {
  static final int STATUS = -8;
  private static final long serialVersionUID = 1L;

  NotImplementedException(String message) {
    super(STATUS, message);
  }
}
