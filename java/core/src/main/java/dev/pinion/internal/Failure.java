package dev.pinion.internal;

import java.nio.charset.StandardCharsets;

/**
 * Why an operation failed. It becomes an exception on the thread that asks, so that the stack trace
 * is that thread's. Internal and immutable.
 *
 * @param kind a number of the Rust enum Kind
 * @param code the transport's status
 * @param message the text for the user
 */
public record Failure(int kind, int code, String message) {
  /** Reads what {@code Events::push_error} wrote. */
  public static Failure of(long kind, long code, byte[] message) {
    return new Failure((int) kind, (int) code, new String(message, StandardCharsets.UTF_8));
  }

  /** Returns a new throwable for this failure. */
  public Throwable toThrowable() {
    return Errors.create(kind, code, message);
  }

  /** Throws this failure. The result is only there to be named in a {@code throw}. */
  public RuntimeException raise() {
    Throwable thrown = toThrowable();
    if (thrown instanceof Error error) {
      throw error;
    }
    throw thrown instanceof RuntimeException unchecked ? unchecked : new RuntimeException(thrown);
  }
}
