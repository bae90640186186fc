package dev.pinion.spark;

import dev.pinion.ucx.AmCallbackId;
import dev.pinion.ucx.AmOptions;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/**
 * The shuffle's active messages. A client sends an {@link Ask}, and the server answers with the
 * blocks' bytes in order, cut into messages that each have a {@link Reply} header. Malformed bytes
 * are an {@link IllegalArgumentException}.
 *
 * <p>On one host the client copies straight from the server's memory, and cannot tell whether the
 * server has given up on the send and reused it. So it uses a reply only after the server's
 * confirmation that the send has ended well.
 */
final class Wire {
  static final AmCallbackId ASK = AmCallbackId.of("pinion-spark", 1);
  static final AmCallbackId REPLY = AmCallbackId.of("pinion-spark", 2);
  static final AmCallbackId CONFIRM = AmCallbackId.of("pinion-spark", 3);
  static final int MAX_ASK_BLOCKS = 1 << 19;
  static final int MAX_MESSAGE_BYTES = 16 << 20;
  static final int MAX_REPLY_BLOCKS = 500;

  private Wire() {}

  /**
   * Asks for blocks, from {@code offset} into the first. The server pauses once it has sent {@code
   * budget} bytes, and the client then asks for the rest. An ask for no blocks cancels its fetch.
   */
  record Ask(UUID token, long fetch, long offset, long budget, List<Block> blocks) {
    private static final int FIXED_BYTES = 40;
    private static final int BLOCK_BYTES = 20;

    byte[] encode() {
      ByteBuffer out = ByteBuffer.allocate(FIXED_BYTES + BLOCK_BYTES * blocks.size());
      out.putLong(token.getMostSignificantBits()).putLong(token.getLeastSignificantBits());
      out.putLong(fetch).putLong(offset).putLong(budget);
      for (Block block : blocks) {
        out.putInt(block.shuffle()).putLong(block.map()).putInt(block.start()).putInt(block.end());
      }
      return out.array();
    }

    static Ask decode(ByteBuffer in) {
      int count = count(in, FIXED_BYTES, BLOCK_BYTES, MAX_ASK_BLOCKS);
      UUID token = new UUID(in.getLong(), in.getLong());
      Ask ask = new Ask(token, in.getLong(), in.getLong(), in.getLong(), new ArrayList<>(count));
      check(ask.offset >= 0 && ask.budget > 0, "a negative offset or no budget");
      while (in.hasRemaining()) {
        ask.blocks.add(new Block(in.getInt(), in.getLong(), in.getInt(), in.getInt()));
      }
      return ask;
    }
  }

  /** What a reply says about its fetch. */
  enum Status {
    DATA,
    /** Data that has used up the budget. */
    PAUSED,
    /** The payload is the reason, and nothing follows. */
    FAILED
  }

  /**
   * Describes a payload that starts at {@code offset} in its fetch's next block, and touches blocks
   * of these whole sizes. A connection's replies are numbered from 0, so that a lost one is
   * noticed.
   */
  record Reply(long number, long fetch, Status status, long offset, long[] sizes) {
    private static final int FIXED_BYTES = 25;

    byte[] encode() {
      ByteBuffer out = ByteBuffer.allocate(FIXED_BYTES + Long.BYTES * sizes.length);
      out.putLong(number).putLong(fetch).put((byte) status.ordinal()).putLong(offset);
      out.asLongBuffer().put(sizes);
      return out.array();
    }

    AmOptions options() {
      return AmOptions.DEFAULT.withCallback(REPLY).withHeader(encode());
    }

    static Reply decode(ByteBuffer in) {
      long[] sizes = new long[count(in, FIXED_BYTES, Long.BYTES, MAX_REPLY_BLOCKS)];
      long number = in.getLong();
      long fetch = in.getLong();
      int status = in.get();
      check(status >= 0 && status < Status.values().length, "an unknown status");
      long offset = in.getLong();
      in.asLongBuffer().get(sizes);
      return new Reply(number, fetch, Status.values()[status], offset, sizes);
    }
  }

  /** Confirms the first {@code replies} replies of a connection. */
  static AmOptions confirmation(long replies) {
    byte[] header = ByteBuffer.allocate(Long.BYTES).putLong(replies).array();
    return AmOptions.DEFAULT.withCallback(CONFIRM).withHeader(header);
  }

  static long confirmedReplies(byte[] header) {
    check(header.length == Long.BYTES, "a wrong length");
    return ByteBuffer.wrap(header).getLong();
  }

  private static int count(ByteBuffer in, int fixed, int each, int most) {
    int rest = in.remaining() - fixed;
    check(rest >= 0 && rest % each == 0 && rest / each <= most, "a wrong length");
    return rest / each;
  }

  static void check(boolean good, String fault) {
    if (!good) {
      throw new IllegalArgumentException("a shuffle message has " + fault);
    }
  }
}
