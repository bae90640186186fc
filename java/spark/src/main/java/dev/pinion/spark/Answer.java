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
  /** A block of this size is mapped and sent without a copy; smaller ones are packed. */
  static final int MAPPED_BYTES = 256 << 10;

  static final int PACK_BYTES = 1 << 20;
  static final int PIECE_BYTES = 4 << 20;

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

  private HostMemoryBuffer read(List<Segment> segments) throws IOException {
    Segment first = outputs.locate(ask.blocks().get(next));
    segments.add(first);
    if (first.size() >= MAPPED_BYTES || offset > 0) {
      return piece(first);
    }
    int total = (int) first.size();
    for (next++;
        next < ask.blocks().size() && total < PACK_BYTES && segments.size() < Wire.MAX_REPLY_BLOCKS;
        next++) {
      Segment segment = outputs.locate(ask.blocks().get(next));
      if (segment.size() >= MAPPED_BYTES) {
        segment.close();
        break;
      }
      segments.add(segment);
      total += (int) segment.size();
    }
    return pack(segments, total);
  }

  private HostMemoryBuffer piece(Segment segment) throws IOException {
    Wire.check(offset < segment.size(), "an offset past its block");
    long length = Math.min(segment.size() - offset, PIECE_BYTES);
    HostMemoryBuffer piece = segment.map(offset, length);
    offset += length;
    if (offset == segment.size()) {
      offset = 0;
      next++;
    }
    return piece;
  }

  private static HostMemoryBuffer pack(List<Segment> segments, int total) throws IOException {
    HostMemoryBuffer pack = HostMemoryBuffer.allocate(total, true);
    try {
      long at = 0;
      for (Segment segment : segments) {
        segment.read(0, pack.asByteBuffer(at, (int) segment.size()));
        at += segment.size();
      }
      return pack;
    } catch (IOException | RuntimeException e) {
      pack.close();
      throw e;
    }
  }
}
