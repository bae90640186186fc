package dev.pinion.memory;

/** A memory resource or device cannot be set up as asked. Immutable. */
public class CudfException extends RuntimeException {
  static final String NO_STACKTRACE = "No native stacktrace is available.";
  private static final long serialVersionUID = 1;

  /** Creates one with a message that names the cause. */
  public CudfException(String message) {
    super(message);
  }

  /** Returns a fixed text: the message names what failed. */
  public final String getNativeStacktrace() {
    return NO_STACKTRACE;
  }
}
