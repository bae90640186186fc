package dev.pinion.spark;

import dev.pinion.memory.HostMemoryBuffer;
import io.netty.buffer.Unpooled;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.network.buffer.ManagedBuffer;

/**
 * A fetched block, as ranges of the messages that brought it. It starts with one reference, and
 * holds those messages until the last is released.
 */
final class PooledBlock extends ManagedBuffer {
  private final List<Part> parts = new ArrayList<>(1);
  private final AtomicInteger references = new AtomicInteger(1);
  private long size;

  private record Part(HostMemoryBuffer payload, long offset, int length) {}

  void add(HostMemoryBuffer payload, long offset, int length) {
    if (length > 0) {
      payload.incRefCount();
      parts.add(new Part(payload, offset, length));
      size += length;
    }
  }

  @Override
  public long size() {
    return size;
  }

  /** Returns a copy. Spark's reader uses only the stream. */
  @Override
  public ByteBuffer nioByteBuffer() {
    byte[] bytes = new byte[Math.toIntExact(size)];
    Reader reader = new Reader();
    for (int at = 0; at < bytes.length; ) {
      at += reader.read(bytes, at, bytes.length - at);
    }
    return ByteBuffer.wrap(bytes);
  }

  @Override
  public InputStream createInputStream() {
    return new Reader();
  }

  @Override
  public ManagedBuffer retain() {
    if (references.getAndUpdate(count -> count > 0 ? count + 1 : 0) == 0) {
      throw new IllegalStateException("the block has been released");
    }
    return this;
  }

  @Override
  public ManagedBuffer release() {
    if (references.getAndUpdate(count -> Math.max(0, count - 1)) == 1) {
      parts.forEach(part -> part.payload.close());
    }
    return this;
  }

  @Override
  public Object convertToNetty() {
    return Unpooled.wrappedBuffer(nioByteBuffer());
  }

  /** Overrides a method that only Spark 4 has. */
  public Object convertToNettyForSsl() {
    return convertToNetty();
  }

  private final class Reader extends InputStream {
    private int index;
    private int offset;
    private long left = size;

    @Override
    public int read() {
      if (left == 0) {
        return -1;
      }
      Part part = parts.get(index);
      int value = part.payload.getByte(part.offset + offset) & 0xff;
      advance(part, 1);
      return value;
    }

    /** Fills the range across parts, as a read of a file or of Netty's buffer would. */
    @Override
    public int read(byte[] into, int start, int length) {
      Objects.checkFromIndexSize(start, length, into.length);
      if (left == 0 && length > 0) {
        return -1;
      }
      int done = 0;
      while (done < length && left > 0) {
        Part part = parts.get(index);
        int count = Math.min(length - done, part.length - offset);
        part.payload.getBytes(into, start + done, part.offset + offset, count);
        advance(part, count);
        done += count;
      }
      return done;
    }

    private void advance(Part part, int count) {
      left -= count;
      offset += count;
      if (offset == part.length) {
        index++;
        offset = 0;
      }
    }

    @Override
    public int available() {
      return (int) Math.min(left, Integer.MAX_VALUE);
    }
  }
}
