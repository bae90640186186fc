package dev.pinion.interop;

import java.time.Duration;

/** What the interoperation tests expect back, and how soon. */
final class Payloads {
  static final Duration WAIT = Duration.ofSeconds(30);

  private Payloads() {}

  static byte[] inverted(byte[] bytes) {
    byte[] result = new byte[bytes.length];
    for (int i = 0; i < bytes.length; i++) {
      result[i] = (byte) ~bytes[i];
    }
    return result;
  }
}
