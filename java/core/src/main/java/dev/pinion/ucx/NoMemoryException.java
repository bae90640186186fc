package dev.pinion.ucx;

/** UCX ran out of memory (status -4). Immutable. */
public final class NoMemoryException extends UcxException {
  static final int STATUS = -4;
  private static final long serialVersionUID = 1L;

  NoMemoryException(String message) {
    super(STATUS, message);
  }
}
