package dev.pinion.spark;

import java.net.InetSocketAddress;
import java.util.UUID;

/**
 * Where an executor serves blocks. The token is random, and only this application's driver hands it
 * out, so another application that comes to the same port gets nothing.
 */
record Peer(InetSocketAddress address, UUID token) {
  static Peer decode(String text) {
    String[] parts = text.split(" ");
    return new Peer(
        new InetSocketAddress(parts[0], Integer.parseInt(parts[1])), UUID.fromString(parts[2]));
  }

  String encode() {
    return address.getAddress().getHostAddress() + " " + address.getPort() + " " + token;
  }

  /** Keeps the token out of logs. */
  @Override
  public String toString() {
    return address.toString();
  }
}
