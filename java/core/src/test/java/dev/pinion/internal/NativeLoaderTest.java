package dev.pinion.internal;

import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Child;
import org.junit.jupiter.api.Test;

class NativeLoaderTest {
  @Test
  void loadsPinionAndUcx() throws Exception {
    assertTrue(Child.jvm(Load.class).run().assertSuccess().contains("loaded"));
  }

  static final class Load {
    public static void main(String[] args) {
      NativeLoader.load();
      System.load(NativeLoader.bundledUcx().resolve("lib/libucp.so.0").toString());
      System.out.println("loaded");
    }
  }
}
