package dev.pinion.fabric;

import static dev.pinion.testing.Checks.loopback;

import java.util.Map;

/** What the tests run on. */
public enum Provider {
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

  /** Opens a member on loopback, with no others. */
  public Fabric open(int id) {
    return open(id, 0);
  }

  Fabric open(int id, int port) {
    return Fabric.open(label, "lo", id, Map.of(id, loopback(port)), basicRegistration);
  }
}
