package dev.pinion.ucx;

/** The settings leave no usable device or transport (status -14). Immutable. */
public final class NoDeviceException extends UcxException {
  static final int STATUS = -14;
  private static final long serialVersionUID = 1L;

  NoDeviceException(String message) {
    super(STATUS, message);
  }
}
