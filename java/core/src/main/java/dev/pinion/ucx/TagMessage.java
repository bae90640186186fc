package dev.pinion.ucx;

import dev.pinion.memory.MemoryBuffer;
import java.nio.ByteBuffer;

/**
 * A message that {@link Worker#tagReserve} has set aside, so that no other receive can match it.
 * The caller receives it once, or closes it. Any thread may use it; a second receive throws {@link
 * IllegalStateException}.
 */
public final class TagMessage implements AutoCloseable {
  private final WorkerLoop loop;
  private final long id;
  private final TagInfo info;

  TagMessage(WorkerLoop loop, long id, TagInfo info) {
    this.loop = loop;
    this.id = id;
    this.info = info;
  }

  /** Returns the message's tag and length. */
  public TagInfo info() {
    return info;
  }

  /** Receives the message. A buffer that is too small is refused, and the message stays. */
  public Request<TagInfo> receive(MemoryBuffer buffer) {
    return loop.receive(
        new Transfer.Tagged(loop, 0), NativeWorker.TAG_TAKE, buffer, 0, buffer.getLength(), id, 0);
  }

  /** Receives the message between a buffer's position and limit, which stay as they are. */
  public Request<TagInfo> receive(ByteBuffer buffer) {
    return loop.receive(new Transfer.Tagged(loop, 0), NativeWorker.TAG_TAKE, buffer, id, 0);
  }

  /** Receives the message into an array. */
  public Request<TagInfo> receive(byte[] bytes) {
    return receive(ByteBuffer.wrap(bytes));
  }

  /** Discards the message, unless it has been received. */
  @Override
  public void close() {
    loop.ifOpen(worker -> NativeWorker.tagDiscard(worker, id));
  }

  @Override
  public String toString() {
    return "TagMessage[" + info.senderTag() + ", " + info.length() + " bytes]";
  }
}
