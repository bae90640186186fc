package dev.pinion.ucx;

/** The element exists already (status -18). Immutable. */
public final class AlreadyExistsException extends UcxException {
  static final int STATUS = -18;
  private static final long serialVersionUID = 1L;

  AlreadyExistsException(String message) {
    super(STATUS, message);
  }
}
