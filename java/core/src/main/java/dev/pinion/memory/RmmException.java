package dev.pinion.memory;

/** {@link Rmm} is not in a state for the call. Immutable. */
public class RmmException extends RuntimeException {
  private static final long serialVersionUID = 1;

  RmmException(String message) {
    super(message);
  }
}
