package dev.pinion.fabric;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;

/** What the tests run on. */
enum Provider {
  TCP("tcp", false),
  /** With virtual addresses and the provider's keys, as on verbs. */
  TCP_AS_HARDWARE("tcp", true),
  NET("net", false);

  final String label;
  private final boolean basicRegistration;

  Provider(String label, boolean basicRegistration) {
    this.label = label;
    this.basicRegistration = basicRegistration;
  }

  static InetSocketAddress loopback(int port) {
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
  }

  Fabric open(int id) {
    return open(id, 0);
  }

  Fabric open(int id, int port) {
    return Fabric.open(label, "lo", id, Map.of(id, loopback(port)), basicRegistration);
  }
}
