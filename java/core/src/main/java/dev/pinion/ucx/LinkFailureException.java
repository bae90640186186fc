package dev.pinion.ucx;

/** A link failed (statuses -40 to -59). Immutable. */
public final class LinkFailureException extends UcxException {
  private static final long serialVersionUID = 1L;

  LinkFailureException(int status, String message) {
    super(status, message);
  }
}
