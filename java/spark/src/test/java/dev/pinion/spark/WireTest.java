package dev.pinion.spark;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Random;
import java.util.UUID;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.apache.spark.storage.ShuffleBlockBatchId;
import org.apache.spark.storage.ShuffleBlockChunkId;
import org.apache.spark.storage.ShuffleBlockId;
import org.apache.spark.storage.ShuffleDataBlockId;
import org.junit.jupiter.api.Test;

/** The parsers, on seeded random input. */
class WireTest {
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
    fuzz(bytes -> Wire.Ask.decode(ByteBuffer.wrap(bytes)).encode());
    fuzz(bytes -> Wire.Reply.decode(ByteBuffer.wrap(bytes)).encode());
  }

  private void fuzz(UnaryOperator<byte[]> roundTrip) {
    int read = 0;
    for (int round = 0; round < 20_000; round++) {
      byte[] bytes = new byte[random.nextInt(120)];
      for (int i = 0; i < bytes.length; i++) {
        bytes[i] = (byte) (random.nextInt(5) - 1);
      }
      try {
        assertArrayEquals(bytes, roundTrip.apply(bytes));
        read++;
      } catch (IllegalArgumentException refused) {
        assertTrue(refused.getMessage().startsWith("a shuffle message has"), refused::toString);
      }
    }
    assertTrue(read > 100, "too few inputs were valid");
  }
}
