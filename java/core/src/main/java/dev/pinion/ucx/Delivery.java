package dev.pinion.ucx;

import dev.pinion.internal.Failure;
import dev.pinion.memory.MemoryBuffer;
import java.util.Objects;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** An active message on its way to a receive or a callback. Used under the worker's lock. */
final class Delivery {
  /** Data that the native worker has announced, and that waits for a buffer. */
  record Offer(long id, long length, boolean device, boolean strict, boolean here) {}

  final Mailbox mailbox;
  final byte[] header;

  /** Set until a fetch starts. */
  @Nullable Offer offer;

  @Nullable MemoryBuffer buffer;
  @Nullable Failure failure;
  @Nullable Consumer<AmMessage> callback;
  @Nullable Receive receive;

  /** Whether nobody will ever ask for it. */
  boolean abandoned;

  /** What it counts for among the unclaimed bytes. */
  long charge;

  Delivery(Mailbox mailbox, byte[] header) {
    this.mailbox = mailbox;
    this.header = header;
  }

  boolean isComplete() {
    return buffer != null || failure != null;
  }

  AmMessage toMessage(@Nullable Endpoint endpoint) {
    return new AmMessage(Objects.requireNonNull(buffer), header, endpoint);
  }

  /** The user's {@code amRecv}. */
  static final class Receive extends Request<AmMessage> {
    final Endpoint source;
    private @Nullable AmMessage message;

    Receive(Endpoint source) {
      super(source.loop, source.id);
      this.source = source;
    }

    void take(Delivery delivery) {
      if (delivery.failure == null) {
        message = delivery.toMessage(source);
      }
      end(delivery.failure);
    }

    @Override
    void withdraw() {
      if (source.mailbox.receives.remove(this)) {
        end(WorkerLoop.failure(CanceledException.STATUS, "the receive was cancelled"));
      }
    }

    @Override
    protected AmMessage result() {
      return Objects.requireNonNull(message);
    }

    @Override
    protected void discard(AmMessage result) {
      result.close();
    }
  }

  /** Moves an offer's data into its buffer. */
  static final class Fetch extends Request<MemoryBuffer> {
    private final Delivery delivery;
    private final MemoryBuffer buffer;

    Fetch(WorkerLoop worker, Delivery delivery, MemoryBuffer buffer) {
      super(worker, delivery.mailbox.endpointId);
      this.delivery = delivery;
      this.buffer = buffer;
    }

    @Override
    protected void release(@Nullable Failure failure) {
      if (failure != null) {
        worker.afterLeaving(buffer::close);
      }
      worker.messages.fetched(delivery, failure == null ? buffer : null, failure);
    }

    @Override
    protected MemoryBuffer result() {
      return buffer;
    }
  }
}
