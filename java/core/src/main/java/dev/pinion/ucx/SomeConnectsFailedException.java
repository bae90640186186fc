package dev.pinion.ucx;

/** Some of the requested connections failed (status -13). Immutable. */
public final class SomeConnectsFailedException extends UcxException {
  static final int STATUS = -13;
  private static final long serialVersionUID = 1L;

  SomeConnectsFailedException(String message) {
    super(STATUS, message);
  }
}
