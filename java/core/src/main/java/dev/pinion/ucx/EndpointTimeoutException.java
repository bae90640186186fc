package dev.pinion.ucx;

/** The peer stopped answering (status -80). Immutable. */
public final class EndpointTimeoutException extends UcxException {
  static final int STATUS = -80;
  private static final long serialVersionUID = 1L;

  EndpointTimeoutException(String message) {
    super(STATUS, message);
  }
}
