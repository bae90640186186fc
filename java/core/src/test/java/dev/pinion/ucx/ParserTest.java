package dev.pinion.ucx;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.RemoteMemoryRegion;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Fuzz;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.junit.jupiter.api.Test;

/** What the core parses in Java is read exactly, or refused with the documented exception. */
public class ParserTest {
  public static void fuzzerTestOneInput(byte[] input) {
    region(input);
    greeting(input);
    objectLength(input);
  }

  @Test
  void remoteRegions() {
    Fuzz.around(new RemoteMemoryRegion(3, -1L << 20, 4096, 9).toBytes(), ParserTest::region);
  }

  @Test
  void pythonsGreetings() {
    Fuzz.around(PythonEndpoint.greeting(-5).array(), ParserTest::greeting);
  }

  @Test
  void pythonsObjectLengths() {
    Fuzz.around(new byte[Long.BYTES], ParserTest::objectLength);
  }

  private static boolean region(byte[] input) {
    RemoteMemoryRegion region;
    try {
      region = RemoteMemoryRegion.fromBytes(input);
    } catch (IllegalArgumentException refused) {
      return false;
    }
    assertArrayEquals(input, region.toBytes());
    BigInteger base = new BigInteger(Long.toUnsignedString(region.base()));
    assertTrue(region.size() > 0 && base.add(BigInteger.valueOf(region.size())).bitLength() <= 64);
    return true;
  }

  private static boolean greeting(byte[] input) {
    ByteBuffer received = received(input, 2 * Long.BYTES);
    try {
      assertEquals(received, PythonEndpoint.greeting(PythonEndpoint.tagIn(received)));
      return true;
    } catch (InvalidParamException refused) {
      return false;
    }
  }

  private static boolean objectLength(byte[] input) {
    try {
      long length = PythonEndpoint.lengthIn(received(input, Long.BYTES), Bytes.GIB);
      assertTrue(length >= 0 && length <= Bytes.GIB);
      return true;
    } catch (ExceedsLimitException refused) {
      return false;
    }
  }

  private static ByteBuffer received(byte[] input, int length) {
    return ByteBuffer.wrap(Arrays.copyOf(input, length)).order(ByteOrder.LITTLE_ENDIAN);
  }
}
