package dev.pinion.ucx;

/** A shared memory segment cannot be made or attached (status -17). Immutable. */
public final class ShmemSegmentException extends UcxException {
  static final int STATUS = -17;
  private static final long serialVersionUID = 1L;

  ShmemSegmentException(String message) {
    super(STATUS, message);
  }
}
