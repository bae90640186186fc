package dev.pinion.ucx;

import dev.pinion.internal.Failure;
import dev.pinion.memory.HostMemoryBuffer;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** A request that the native worker ends. */
abstract class Transfer<T> extends Request<T> {
  private @Nullable Staged staged;

  /** Heap memory moves, so a receive into it goes through a native buffer. */
  private record Staged(HostMemoryBuffer from, ByteBuffer to) {}

  Transfer(WorkerLoop worker, long endpoint) {
    super(worker, endpoint);
  }

  /** Takes over {@code from}, whose contents go to the heap buffer {@code to} on success. */
  final void copyAtEnd(HostMemoryBuffer from, ByteBuffer to) {
    staged = new Staged(from, to.slice());
  }

  /** Returns how many bytes a successful receive wrote to a buffer with this much room. */
  long received(long room) {
    return room;
  }

  @Override
  protected final void release(@Nullable Failure failure) {
    Staged copy = staged;
    if (copy != null) {
      staged = null;
      try (HostMemoryBuffer from = copy.from) {
        if (failure == null) {
          from.getBytes(copy.to.array(), copy.to.arrayOffset(), 0, received(from.getLength()));
        }
      }
    }
  }

  /** Has no result. */
  static final class Plain extends Transfer<Void> {
    Plain(WorkerLoop worker, long endpoint) {
      super(worker, endpoint);
    }

    @Override
    @SuppressWarnings("NullAway")
    protected Void result() {
      return null;
    }
  }

  /** A tag receive. */
  static final class Tagged extends Transfer<TagInfo> {
    private long length;
    private long tag;

    Tagged(WorkerLoop worker, long endpoint) {
      super(worker, endpoint);
    }

    @Override
    protected void accept(long first, long second, long third) {
      length = first;
      tag = second;
    }

    @Override
    long received(long room) {
      return length;
    }

    @Override
    protected TagInfo result() {
      return new TagInfo(new Tag(tag), length);
    }
  }
}
