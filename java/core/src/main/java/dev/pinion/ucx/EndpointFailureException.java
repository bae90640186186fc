package dev.pinion.ucx;

/** The endpoint failed in a way that has no status of its own (statuses -60 to -89). Immutable. */
public final class EndpointFailureException extends UcxException {
  private static final long serialVersionUID = 1L;

  EndpointFailureException(int status, String message) {
    super(status, message);
  }
}
