package dev.pinion.testing;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.HexFormat;
import java.util.Random;
import java.util.function.Predicate;

/**
 * The short, seeded form of fuzzing. A check returns whether its parser took the input, and throws
 * if it finds a fault. A test class also hands its checks to Jazzer, in {@code fuzzerTestOneInput}.
 */
public final class Fuzz {
  private static final int ROUNDS = 5000;
  private static final byte[] EDGES = {0, 1, -1, Byte.MIN_VALUE, Byte.MAX_VALUE, '0', '9', '-'};

  private Fuzz() {}

  /** Checks a valid input and damaged copies of it, some of which the parser must refuse. */
  public static void around(byte[] valid, Predicate<byte[]> check) {
    assertTrue(check.test(valid), "the valid input was refused");
    Random random = new Random(Soak.seed());
    boolean refused = false;
    for (int round = 0; round < ROUNDS; round++) {
      int length = random.nextInt(4) == 0 ? random.nextInt(2 * valid.length) : valid.length;
      byte[] input = Arrays.copyOf(valid, length);
      for (int edits = random.nextInt(5); edits > 0 && length > 0; edits--) {
        input[random.nextInt(length)] =
            random.nextBoolean() ? EDGES[random.nextInt(EDGES.length)] : (byte) random.nextInt();
      }
      try {
        refused |= !check.test(input);
      } catch (RuntimeException | AssertionError e) {
        throw new AssertionError("with the input " + HexFormat.of().formatHex(input), e);
      }
    }
    assertTrue(refused, "no damaged input was refused");
  }
}
