package dev.pinion.ucx;

import dev.pinion.internal.Buffers;
import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;
import dev.pinion.memory.MemoryBuffer;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * A connection to one peer.
 *
 * <p>Transfers take pageable, pinned and device buffers. One on a device buffer starts after the
 * work queued on that buffer's stream, and its end means that the bytes are in place. A {@code
 * ByteBuffer} is used from its position to its limit, which stay as they are. Arrays and heap
 * buffers cost a copy.
 *
 * <p>When the peer closes or dies, pending and later requests fail with the cause, though messages
 * that have arrived in full can still be received. The caller closes the endpoint, or else its
 * worker does. Any number of threads may use it at once. Use after {@link #close} is an {@link
 * IllegalStateException}.
 */
public final class Endpoint implements AutoCloseable {
  static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(10);

  /** How long past its deadline a close waits for the worker to get round to forcing it. */
  private static final long CLOSE_GRACE_NANOS = 1_000_000_000;

  final WorkerLoop loop;
  final long id;
  final Mailbox mailbox;
  private final Worker worker;
  private final @Nullable InetSocketAddress peer;
  private final Request<Void> closing;
  private final Request<Void> end;
  private volatile boolean closed;

  Endpoint(Worker worker, long id, Mailbox mailbox, @Nullable InetSocketAddress peer) {
    this.worker = worker;
    this.id = id;
    this.mailbox = mailbox;
    this.peer = peer;
    loop = worker.loop;
    closing = new Transfer.Plain(loop, id);
    end = new Transfer.Plain(loop, id);
  }

  /**
   * Sends a tagged message. One of 8 KiB or more ends only once the peer has received it; a smaller
   * one ends once its buffer is free.
   */
  public Request<Void> tagSend(MemoryBuffer buffer, Tag tag) {
    return tagSend(buffer, 0, buffer.getLength(), tag);
  }

  /** Sends a tagged message from a range of a buffer. */
  public Request<Void> tagSend(MemoryBuffer buffer, long offset, long length, Tag tag) {
    return loop.send(NativeWorker.TAG_SEND, id, buffer, offset, length, tag.value(), 0);
  }

  /** Sends a tagged message from a {@code ByteBuffer}. */
  public Request<Void> tagSend(ByteBuffer buffer, Tag tag) {
    return loop.send(NativeWorker.TAG_SEND, id, buffer, tag.value(), 0);
  }

  /** Sends a tagged message from an array. */
  public Request<Void> tagSend(byte[] bytes, Tag tag) {
    return tagSend(ByteBuffer.wrap(bytes), tag);
  }

  /**
   * Receives the oldest message with this tag. Tags match across the whole worker, so it may be
   * another peer's; the request fails if this endpoint ends first. A longer message fails it with
   * {@link MessageTruncatedException}.
   */
  public Request<TagInfo> tagRecv(MemoryBuffer buffer, Tag tag) {
    return tagRecv(buffer, 0, buffer.getLength(), tag);
  }

  /** Receives a tagged message into a range of a buffer. */
  public Request<TagInfo> tagRecv(MemoryBuffer buffer, long offset, long length, Tag tag) {
    return loop.receive(
        new Transfer.Tagged(loop, id),
        NativeWorker.TAG_RECV,
        buffer,
        offset,
        length,
        tag.value(),
        -1);
  }

  /** Receives a tagged message into a {@code ByteBuffer}. */
  public Request<TagInfo> tagRecv(ByteBuffer buffer, Tag tag) {
    return loop.receive(
        new Transfer.Tagged(loop, id), NativeWorker.TAG_RECV, buffer, tag.value(), -1);
  }

  /** Receives a tagged message into an array. */
  public Request<TagInfo> tagRecv(byte[] bytes, Tag tag) {
    return tagRecv(ByteBuffer.wrap(bytes), tag);
  }

  /**
   * Sends host and device buffers as one message, in UCXX's multi-frame format. The list may be
   * empty, and has at most 1,048,576 frames.
   */
  public Request<Void> tagMultiSend(List<? extends MemoryBuffer> frames, Tag tag) {
    MemoryBuffer[] buffers = frames.toArray(new MemoryBuffer[0]);
    long[] spans = new long[Math.multiplyExact(3, buffers.length)];
    for (int i = 0; i < buffers.length; i++) {
      spans[3 * i] = Buffers.handle(buffers[i]);
      spans[3 * i + 1] = Buffers.offset(buffers[i]);
      spans[3 * i + 2] = buffers[i].getLength();
    }
    try {
      return loop.submit(id, handle -> NativeWorker.tagMultiSend(handle, id, spans, tag.value()));
    } finally {
      Reference.reachabilityFence(buffers);
    }
  }

  /**
   * Receives a multi-frame message into new buffers, which the caller closes. A frame from device
   * memory arrives in device memory, if the context has any. Only one peer at a time may send such
   * messages with this tag to this worker.
   */
  public Request<List<MemoryBuffer>> tagMultiRecv(Tag tag) {
    return loop.call(
        handle ->
            loop.adopt(
                new FramesRequest(loop, id), NativeWorker.tagMultiRecv(handle, id, tag.value())));
  }

  /** Appends bytes to the stream towards the peer. */
  public Request<Void> streamSend(MemoryBuffer buffer) {
    return streamSend(buffer, 0, buffer.getLength());
  }

  /** Appends to the stream from a range of a buffer. */
  public Request<Void> streamSend(MemoryBuffer buffer, long offset, long length) {
    return loop.send(NativeWorker.STREAM_SEND, id, buffer, offset, length, 0, 0);
  }

  /** Appends to the stream from a {@code ByteBuffer}. */
  public Request<Void> streamSend(ByteBuffer buffer) {
    return loop.send(NativeWorker.STREAM_SEND, id, buffer, 0, 0);
  }

  /** Appends to the stream from an array. */
  public Request<Void> streamSend(byte[] bytes) {
    return streamSend(ByteBuffer.wrap(bytes));
  }

  /**
   * Fills a buffer with the next bytes of the peer's stream. It fails if the endpoint ends first.
   */
  public Request<Void> streamRecv(MemoryBuffer buffer) {
    return streamRecv(buffer, 0, buffer.getLength());
  }

  /** Reads the stream into a range of a buffer. */
  public Request<Void> streamRecv(MemoryBuffer buffer, long offset, long length) {
    return loop.receive(
        new Transfer.Plain(loop, id), NativeWorker.STREAM_RECV, buffer, offset, length, 0, 0);
  }

  /** Reads the stream into a {@code ByteBuffer}. */
  public Request<Void> streamRecv(ByteBuffer buffer) {
    return loop.receive(new Transfer.Plain(loop, id), NativeWorker.STREAM_RECV, buffer, 0, 0);
  }

  /** Reads the stream into an array. */
  public Request<Void> streamRecv(byte[] bytes) {
    return streamRecv(ByteBuffer.wrap(bytes));
  }

  /** Sends an active message, for which the receiver needs no buffer in advance. */
  public Request<Void> amSend(MemoryBuffer buffer) {
    return amSend(buffer, 0, buffer.getLength());
  }

  /** Sends an active message from a range of a buffer. */
  public Request<Void> amSend(MemoryBuffer buffer, long offset, long length) {
    return loop.send(NativeWorker.AM_SEND, id, buffer, offset, length, 0, 0);
  }

  /** Sends an active message from a {@code ByteBuffer}. */
  public Request<Void> amSend(ByteBuffer buffer) {
    return loop.send(NativeWorker.AM_SEND, id, buffer, 0, 0);
  }

  /** Sends an active message from an array. */
  public Request<Void> amSend(byte[] bytes) {
    return amSend(ByteBuffer.wrap(bytes));
  }

  /** Sends an active message with a header, or to a callback. */
  public Request<Void> amSend(MemoryBuffer buffer, AmOptions options) {
    return amSend(buffer, 0, buffer.getLength(), options);
  }

  /** Sends an active message with options from a range of a buffer. */
  public Request<Void> amSend(MemoryBuffer buffer, long offset, long length, AmOptions options) {
    long memory = Buffers.handle(buffer);
    long start = WorkerLoop.start(buffer, offset, length);
    try {
      return loop.submit(
          id,
          handle ->
              NativeWorker.amSend(
                  handle,
                  id,
                  memory,
                  start,
                  length,
                  options.header,
                  options.owner,
                  options.callback,
                  options.strict));
    } finally {
      Reference.reachabilityFence(buffer);
    }
  }

  /** Sends an active message with options from a copy of a {@code ByteBuffer}. */
  public Request<Void> amSend(ByteBuffer buffer, AmOptions options) {
    try (MemoryBuffer copy = WorkerLoop.copyOf(buffer)) {
      return amSend(copy, options);
    }
  }

  /** Sends an active message with options from an array. */
  public Request<Void> amSend(byte[] bytes, AmOptions options) {
    return amSend(ByteBuffer.wrap(bytes), options);
  }

  /** Receives the peer's oldest active message that names no callback. The caller closes it. */
  public Request<AmMessage> amRecv() {
    worker.checkActiveMessages();
    loop.enter();
    try {
      checkOpen();
      return loop.messages.receive(this);
    } finally {
      loop.leave();
    }
  }

  /** Returns whether a message waits for {@link #amRecv}. It does not drive the worker. */
  public boolean amProbe() {
    return loop.call(handle -> !mailbox.unclaimed.isEmpty());
  }

  /**
   * Writes a buffer to the peer's memory, at an offset from its start. The end frees the buffer;
   * only a {@link #flush} shows that the bytes have landed.
   *
   * @throws IndexOutOfBoundsException if the range is outside the key's memory
   */
  public Request<Void> memPut(MemoryBuffer buffer, RemoteKey key, long remoteOffset) {
    return memPut(buffer, 0, buffer.getLength(), key, remoteOffset);
  }

  /** Writes to the peer's memory from a range of a buffer. */
  public Request<Void> memPut(
      MemoryBuffer buffer, long offset, long length, RemoteKey key, long remoteOffset) {
    return loop.send(NativeWorker.PUT, id, buffer, offset, length, key.idOn(this), remoteOffset);
  }

  /** Writes to the peer's memory from a {@code ByteBuffer}. */
  public Request<Void> memPut(ByteBuffer buffer, RemoteKey key, long remoteOffset) {
    return loop.send(NativeWorker.PUT, id, buffer, key.idOn(this), remoteOffset);
  }

  /** Writes to the peer's memory from an array. */
  public Request<Void> memPut(byte[] bytes, RemoteKey key, long remoteOffset) {
    return memPut(ByteBuffer.wrap(bytes), key, remoteOffset);
  }

  /**
   * Fills a buffer from the peer's memory, at an offset from its start.
   *
   * @throws IndexOutOfBoundsException if the range is outside the key's memory
   */
  public Request<Void> memGet(MemoryBuffer buffer, RemoteKey key, long remoteOffset) {
    return memGet(buffer, 0, buffer.getLength(), key, remoteOffset);
  }

  /** Reads the peer's memory into a range of a buffer. */
  public Request<Void> memGet(
      MemoryBuffer buffer, long offset, long length, RemoteKey key, long remoteOffset) {
    return loop.receive(
        new Transfer.Plain(loop, id),
        NativeWorker.GET,
        buffer,
        offset,
        length,
        key.idOn(this),
        remoteOffset);
  }

  /** Reads the peer's memory into a {@code ByteBuffer}. */
  public Request<Void> memGet(ByteBuffer buffer, RemoteKey key, long remoteOffset) {
    return loop.receive(
        new Transfer.Plain(loop, id), NativeWorker.GET, buffer, key.idOn(this), remoteOffset);
  }

  /** Reads the peer's memory into an array. */
  public Request<Void> memGet(byte[] bytes, RemoteKey key, long remoteOffset) {
    return memGet(ByteBuffer.wrap(bytes), key, remoteOffset);
  }

  /** Ends once the connection exists, and earlier puts and gets are complete at both ends. */
  public Request<Void> flush() {
    return loop.submit(id, handle -> NativeWorker.flush(handle, id));
  }

  /** Returns the worker that it belongs to. */
  public Worker worker() {
    return worker;
  }

  /** Returns the peer's socket address; there is none for an endpoint made by worker address. */
  public Optional<InetSocketAddress> remoteAddress() {
    return Optional.ofNullable(peer);
  }

  /**
   * Returns the transports in use, such as {@code sysv}, {@code cma} and {@code tcp}. They are
   * final once a message has gone each way.
   */
  public List<String> transports() {
    return List.of(loop.call(handle -> NativeWorker.transports(handle, id)));
  }

  /** Returns UCX's description of its lanes and protocols. It may have none before a flush. */
  public String info() {
    return loop.call(handle -> NativeWorker.endpointInfo(handle, id));
  }

  /** Returns false once it has failed, or its close has finished. */
  public boolean isAlive() {
    return !end.isCompleted();
  }

  /**
   * Returns what ended it: its failure, or a {@link TimedOutException} if its close was forced. It
   * is empty while the endpoint is alive, and after an orderly close.
   */
  public Optional<UcxException> error() {
    return end.error().map(UcxException.class::cast);
  }

  /**
   * Calls {@code callback} with {@link #error} once the endpoint has ended, as one of the worker's
   * callbacks.
   */
  public void onClose(Consumer<Optional<UcxException>> callback) {
    Objects.requireNonNull(callback, "callback");
    end.onCompletion((nothing, failure) -> callback.accept(error()));
  }

  /** Returns how many of its requests are pending. */
  public int inflightRequests() {
    return loop.inflight(id).size();
  }

  /**
   * Calls {@link Request#cancel} on each of its pending requests, and returns how many there were.
   */
  public int cancelInflightRequests() {
    return loop.cancelInflight(id);
  }

  /** Closes with a deadline of 10 seconds. */
  @Override
  public void close() {
    close(CLOSE_TIMEOUT);
  }

  /**
   * Cancels the receives that have had nothing yet, delivers what was sent, and disconnects. At the
   * deadline it disconnects by force, fails what is pending, and reports that through {@link
   * #error}. Zero forces at once. An interrupt ends the wait but not the close. Closing again only
   * waits.
   */
  public void close(Duration timeout) {
    closeAsync(timeout);
    awaitClose(Operation.nanos(timeout));
  }

  /**
   * Starts {@link #close(Duration)}. The request fails with {@link TimedOutException} if the close
   * had to be forced, and succeeds otherwise, also if the peer went first.
   */
  public Request<Void> closeAsync(Duration timeout) {
    long nanos = Operation.nanos(timeout);
    loop.enter();
    try {
      if (!closed) {
        closed = true;
        if (!loop.isClosed()) {
          NativeWorker.closeEndpoint(loop.handle, id, nanos);
        }
        loop.messages.abandon(mailbox);
        if (end.isCompleted()) {
          closing.end(null);
        }
      }
    } finally {
      loop.leave();
    }
    return closing;
  }

  void awaitClose(long nanos) {
    closing.waitFor(
        Math.max(0, Math.min(nanos, Long.MAX_VALUE - CLOSE_GRACE_NANOS) + CLOSE_GRACE_NANOS));
  }

  /** Runs under the lock, once. */
  void ended(@Nullable Failure failure) {
    Failure closedByUser = WorkerLoop.failure(CanceledException.STATUS, "the endpoint was closed");
    loop.messages.end(mailbox, failure == null ? closedByUser : failure);
    end.end(failure);
    if (!closed) {
      freeWhenUnreachable(this, loop, id, mailbox);
      return;
    }
    loop.messages.abandon(mailbox);
    Failure forced = failure != null && failure.code() == TimedOutException.STATUS ? failure : null;
    closing.end(forced);
    if (forced != null) {
      loop.afterLeaving(
          () -> LoggerFactory.getLogger(Endpoint.class).info("{}: {}", this, forced.message()));
    }
  }

  /** A server often drops a failed endpoint without closing it. */
  private static void freeWhenUnreachable(
      Endpoint endpoint, WorkerLoop loop, long id, Mailbox mailbox) {
    NativeUcx.CLEANER.register(
        endpoint,
        () -> {
          loop.enter();
          try {
            loop.messages.abandon(mailbox);
            if (!loop.isClosed()) {
              NativeWorker.closeEndpoint(loop.handle, id, 0);
            }
          } finally {
            loop.leave();
          }
        });
  }

  /** Unpacks a remote key. After a failure there is none to have, and the transfer reports why. */
  long unpack(byte[] key) {
    return loop.call(handle -> NativeWorker.unpackKey(handle, id, key));
  }

  private void checkOpen() {
    loop.checkOpen();
    if (closed) {
      throw new IllegalStateException("the endpoint is closed");
    }
  }

  @Override
  public String toString() {
    return "Endpoint[" + (peer == null ? "by worker address" : peer) + "]";
  }
}
