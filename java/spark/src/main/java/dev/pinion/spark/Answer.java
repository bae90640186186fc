package dev.pinion.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.spark.MapOutputs.Segment;
import dev.pinion.spark.Wire.Status;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Cuts the blocks of one ask into messages. One thread at a time uses it. */
final class Answer {
  /** Smaller blocks share a message, and larger ones span several. */
  static final int MESSAGE_BYTES = 1 << 20;

  final Wire.Ask ask;
  private final MapOutputs outputs;
  private int next;
  private long offset;
  private long sent;

  /** A reply and its payload, which the caller closes. */
  record Message(Wire.Reply reply, HostMemoryBuffer payload, boolean last) {}

  Answer(Wire.Ask ask, MapOutputs outputs) {
    this.ask = ask;
    this.outputs = outputs;
    offset = ask.offset();
  }

  /** Reads the next message. If that fails, the message says why, and is the last. */
  Message next(long number) {
    List<Segment> segments = new ArrayList<>();
    try {
      long start = offset;
      HostMemoryBuffer payload = read(segments);
      sent += payload.getLength();
      boolean done = next == ask.blocks().size();
      Status status = !done && sent >= ask.budget() ? Status.PAUSED : Status.DATA;
      long[] sizes = segments.stream().mapToLong(Segment::size).toArray();
      return new Message(
          new Wire.Reply(number, ask.fetch(), status, start, sizes),
          payload,
          done || status == Status.PAUSED);
    } catch (IOException | RuntimeException | OutOfMemoryError e) {
      byte[] reason = e.toString().getBytes(UTF_8);
      HostMemoryBuffer payload = HostMemoryBuffer.allocate(reason.length, true);
      payload.setBytes(0, reason, 0, reason.length);
      return new Message(
          new Wire.Reply(number, ask.fetch(), Status.FAILED, 0, new long[0]), payload, true);
    } finally {
      segments.forEach(Segment::close);
    }
  }

  /**
   * Copies the next bytes into pooled memory. That costs less than mapping the file, and the pool
   * is registered with UCX already.
   */
  private HostMemoryBuffer read(List<Segment> segments) throws IOException {
    long available = -offset;
    int most = Math.min(ask.blocks().size() - next, Wire.MAX_REPLY_BLOCKS);
    while (segments.size() < most && available < MESSAGE_BYTES) {
      Segment segment = outputs.locate(ask.blocks().get(next + segments.size()));
      segments.add(segment);
      available += segment.size();
    }
    Wire.check(offset == 0 || offset < segments.get(0).size(), "an offset past its block");
    HostMemoryBuffer payload = HostMemoryBuffer.allocate(Math.min(available, MESSAGE_BYTES), true);
    try {
      long at = 0;
      for (Segment segment : segments) {
        int length = (int) Math.min(segment.size() - offset, payload.getLength() - at);
        segment.read(offset, payload.asByteBuffer(at, length));
        at += length;
        offset += length;
        if (offset == segment.size()) {
          offset = 0;
          next++;
        }
      }
      return payload;
    } catch (IOException | RuntimeException e) {
      payload.close();
      throw e;
    }
  }
}
