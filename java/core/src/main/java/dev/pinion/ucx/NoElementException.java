package dev.pinion.ucx;

/** There is no such element, such as a setting that UCX does not know (status -12). Immutable. */
public final class NoElementException extends UcxException {
  static final int STATUS = -12;
  private static final long serialVersionUID = 1L;

  NoElementException(String message) {
    super(STATUS, message);
  }
}
