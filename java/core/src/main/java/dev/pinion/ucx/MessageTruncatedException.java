package dev.pinion.ucx;

/** The message was longer than the buffer that it matched (status -9). Immutable. */
public final class MessageTruncatedException extends UcxException {
  static final int STATUS = -9;
  private static final long serialVersionUID = 1L;

  MessageTruncatedException(String message) {
    super(STATUS, message);
  }
}
