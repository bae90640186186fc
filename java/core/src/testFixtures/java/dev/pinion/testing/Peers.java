package dev.pinion.testing;

import java.nio.file.Path;

/** Finds what the build makes of {@code tests/peers}. */
public final class Peers {
  private Peers() {}

  /** Returns the path of a program, such as {@code ucxx_test}, or of a {@code libNAME.so}. */
  public static String path(String name) {
    return Path.of(System.getProperty("pinion.peers"), "bin", name).toString();
  }
}
