package dev.pinion.ucx;

import java.util.Arrays;

/** A worker's address, which a peer can connect to without a listener. Immutable. */
public final class Address {
  final byte[] bytes;

  Address(byte[] bytes) {
    this.bytes = bytes;
  }

  /**
   * Reads what {@link #toBytes} or UCXX gave.
   *
   * @throws InvalidAddressException if the bytes are truncated or not shaped like an address
   */
  public static Address fromBytes(byte[] bytes) {
    byte[] copy = bytes.clone();
    NativeUcx.checkAddress(copy);
    return new Address(copy);
  }

  /** Returns a copy of UCX's own bytes, with nothing added. */
  public byte[] toBytes() {
    return bytes.clone();
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Address address && Arrays.equals(bytes, address.bytes);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(bytes);
  }

  @Override
  public String toString() {
    return "Address[" + bytes.length + " bytes]";
  }
}
