package dev.pinion.ucx;

/**
 * The waiting thread was interrupted. Its interrupt flag stays set, and the request is still
 * pending (status 1). Immutable.
 */
public final class WaitInterruptedException extends UcxException {
  private static final long serialVersionUID = 1L;

  WaitInterruptedException() {
    super(1, "interrupted while waiting for a request, which is still pending");
  }
}
