package dev.pinion.spark;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Fuzz;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Random;
import java.util.UUID;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.storage.ShuffleBlockBatchId;
import org.apache.spark.storage.ShuffleBlockChunkId;
import org.apache.spark.storage.ShuffleBlockId;
import org.apache.spark.storage.ShuffleDataBlockId;
import org.junit.jupiter.api.Test;

/** The parsers, on seeded random input. */
public class WireTest {
  private final Random random = new Random(6);

  @Test
  void onlyShuffleBlocksHaveNumbers() {
    assertEquals(
        new Block(1, 1L << 40, 3, 4), Block.parse(new ShuffleBlockId(1, 1L << 40, 3).name()));
    assertEquals(new Block(1, 2, 3, 9), Block.parse(new ShuffleBlockBatchId(1, 2, 3, 9).name()));
    assertNull(Block.parse(new ShuffleDataBlockId(1, 2, 0).name()));
    assertNull(Block.parse(new ShuffleBlockChunkId(1, 2, 3, 4).name()));
    Stream.of("rdd_1_2", "broadcast_0", "shuffle_", "shuffle_1_2_../x", "")
        .forEach(name -> assertNull(Block.parse(name)));
  }

  @Test
  void asksSurviveTheWire() {
    for (int round = 0; round < 1000; round++) {
      List<Block> blocks =
          Stream.generate(
                  () ->
                      new Block(
                          random.nextInt(), random.nextLong(), random.nextInt(), random.nextInt()))
              .limit(random.nextInt(20))
              .toList();
      UUID token = new UUID(random.nextLong(), random.nextLong());
      Wire.Ask ask = new Wire.Ask(token, random.nextLong(), round, round + 1, blocks);
      assertEquals(ask, Wire.Ask.decode(ByteBuffer.wrap(ask.encode())));
    }
  }

  @Test
  void anyBytesAreReadExactlyOrRefused() {
    List<Block> blocks = List.of(new Block(1, 2, 3, 4));
    Fuzz.around(new Wire.Ask(new UUID(1, 2), 3, 4, 5, blocks).encode(), WireTest::ask);
    Fuzz.around(new Wire.Reply(1, 2, Wire.Status.DATA, 3, new long[2]).encode(), WireTest::reply);
    Fuzz.around(new byte[Long.BYTES], WireTest::confirmation);
  }

  @Test
  void anyTextIsReadOrRefused() {
    Fuzz.around("shuffle_1_22_333_4444".getBytes(ISO_8859_1), WireTest::blockName);
    Fuzz.around("8191 PiB".getBytes(ISO_8859_1), WireTest::size);
    Fuzz.around("99999 d".getBytes(ISO_8859_1), WireTest::time);
  }

  @Test
  void anExecutorsEntryIsReadExactlyOrRefused() throws Exception {
    for (String host : List.of("127.0.0.1", "::1", "fe80::1%3")) {
      Peer peer = new Peer(new InetSocketAddress(InetAddress.getByName(host), 4), new UUID(-1, 2));
      assertEquals(peer.toString(), Peer.decode(peer.encode()).toString());
      Fuzz.around(peer.encode().getBytes(ISO_8859_1), WireTest::peer);
    }
  }

  public static void fuzzerTestOneInput(byte[] input) {
    ask(input);
    reply(input);
    confirmation(input);
    blockName(input);
    peer(input);
    size(input);
    time(input);
  }

  private static boolean ask(byte[] input) {
    return readExactly(input, bytes -> Wire.Ask.decode(ByteBuffer.wrap(bytes)).encode());
  }

  private static boolean reply(byte[] input) {
    return readExactly(input, bytes -> Wire.Reply.decode(ByteBuffer.wrap(bytes)).encode());
  }

  private static boolean confirmation(byte[] input) {
    return readExactly(
        input,
        bytes -> ByteBuffer.allocate(Long.BYTES).putLong(Wire.confirmedReplies(bytes)).array());
  }

  private static boolean readExactly(byte[] input, UnaryOperator<byte[]> roundTrip) {
    return passes("a shuffle message has", () -> assertArrayEquals(input, roundTrip.apply(input)));
  }

  private static boolean blockName(byte[] input) {
    String name = new String(input, ISO_8859_1);
    Block block = Block.parse(name);
    assertTrue(block == null || name.matches("shuffle(_[-+]?\\d+){3,4}"), name);
    return block != null;
  }

  private static boolean peer(byte[] input) {
    String text = new String(input, ISO_8859_1);
    return passes("an executor's entry", () -> assertEquals(text, Peer.decode(text).encode()));
  }

  private static boolean size(byte[] input) {
    return setting("spark.pinion.pinned.size", input, read -> read.pinnedSize >= 0);
  }

  private static boolean time(byte[] input) {
    return setting("spark.pinion.shuffle.timeout", input, read -> read.timeout.toNanos() >= 1e9);
  }

  private static boolean setting(String key, byte[] input, Predicate<Settings> sound) {
    SparkConf conf = new SparkConf(false).set(key, new String(input, ISO_8859_1));
    return passes(key + " must be", () -> assertTrue(sound.test(new Settings(conf))));
  }

  private static boolean passes(String refusal, Runnable check) {
    try {
      check.run();
      return true;
    } catch (IllegalArgumentException refused) {
      assertTrue(refused.getMessage().startsWith(refusal), refused::toString);
      return false;
    }
  }
}
