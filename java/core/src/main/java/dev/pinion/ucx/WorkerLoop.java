package dev.pinion.ucx;

import dev.pinion.internal.Buffers;
import dev.pinion.internal.Errand;
import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;
import dev.pinion.internal.ProgressLoop;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import java.util.function.LongToIntFunction;

/** Submits to one native worker, and routes its events. Its maps are used under its lock. */
final class WorkerLoop extends ProgressLoop {
  static final Duration FOR_EVER = Duration.ofNanos(Long.MAX_VALUE);

  // The kinds of event, as in the Rust module ucx::event.
  private static final int CONNECTION = 2;
  private static final int CLOSED = 3;
  private static final int BROKEN = 4;
  private static final int MESSAGE = 5;
  private static final int OFFER = 6;
  private static final int REFUSED = 7;
  private static final int FRAME = 8;
  private static final int FRAMES_WANTED = 9;
  private static final int GONE = 10;

  /** The number of {@code Kind::Ucx}. */
  private static final int UCX_ERROR = 10;

  /** Up to here, copying a {@code ByteBuffer} costs less than holding it or a pool's buffer. */
  private static final int SHORT_SEND = 1024;

  private static final Set<WorkerLoop> ALL =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  final long handle;
  final Map<Long, Endpoint> endpoints = new HashMap<>();
  final Map<Long, Listener> listeners = new HashMap<>();
  final ActiveMessages messages;

  /** Stands for every send that UCX finishes within the call. */
  private final Request<Void> done;

  WorkerLoop(
      long handle, String name, Mode mode, boolean exclusive, ActiveMessages.Settings settings) {
    super(NativeWorker.engine(handle), name, mode, exclusive);
    this.handle = handle;
    messages = new ActiveMessages(this, settings);
    done = new Transfer.Plain(this, 0);
    done.end(null);
    NativeUcx.CLEANER.register(this, () -> NativeWorker.close(handle, true));
    ALL.add(this);
  }

  /** Returns the loops that have not been collected, any of which may have lent a memory handle. */
  static WorkerLoop[] all() {
    return ALL.toArray(new WorkerLoop[0]);
  }

  static Failure failure(int status, String message) {
    return new Failure(UCX_ERROR, status, message);
  }

  @Override
  protected void onEvent(int kind, int key, long first, long second, long third, byte[] payload) {
    switch (kind) {
      case MESSAGE -> messages.arrived(first, second, key - 1, third, payload);
      case OFFER -> messages.offered(first, second, third);
      case REFUSED -> messages.refused(third, key != 0, Failure.of(first, second, payload));
      case GONE -> messages.gone(first);
      case FRAME -> frames(key).addFrame(first);
      case FRAMES_WANTED -> afterLeaving(frames(key)::allocateDeviceFrames);
      case CONNECTION ->
          Objects.requireNonNull(listeners.get(first)).requested(second, payload, (int) third);
      case CLOSED, BROKEN ->
          Objects.requireNonNull(endpoints.remove(third))
              .ended(kind == CLOSED ? null : Failure.of(first, second, payload));
      default -> throw new IllegalStateException("unknown event " + kind);
    }
  }

  private FramesRequest frames(int key) {
    return (FramesRequest) Objects.requireNonNull(operation(key));
  }

  /** Runs {@code body} under the lock, with the worker's handle. */
  <T> T call(LongFunction<T> body) {
    enter();
    try {
      checkOpen();
      return body.apply(handle);
    } finally {
      leave();
    }
  }

  /** Like {@link #call}, but does nothing and returns false once the worker is closed. */
  boolean ifOpen(LongConsumer body) {
    enter();
    try {
      if (!isClosed()) {
        body.accept(handle);
      }
      return !isClosed();
    } finally {
      leave();
    }
  }

  void checkOpen() {
    if (isClosed()) {
      throw new IllegalStateException("the worker is closed");
    }
  }

  /** Submits an operation that has no result. */
  Request<Void> submit(long endpoint, LongToIntFunction nativeCall) {
    return call(worker -> plain(endpoint, nativeCall.applyAsInt(worker)));
  }

  private Request<Void> plain(long endpoint, int key) {
    return key < 0 ? done : track(new Transfer.Plain(this, endpoint), key);
  }

  /** Returns where a range of a buffer starts in its native allocation. */
  static long start(MemoryBuffer buffer, long offset, long length) {
    return Buffers.offset(buffer) + Objects.checkFromIndexSize(offset, length, buffer.getLength());
  }

  Request<Void> send(
      int kind,
      long endpoint,
      MemoryBuffer buffer,
      long offset,
      long length,
      long first,
      long second) {
    long memory = Buffers.handle(buffer);
    long start = start(buffer, offset, length);
    if (!tryEnter()) {
      Request<Void> request = new Transfer.Plain(this, endpoint);
      if (enterOrDelegate(request, kind, buffer, start, length, first, second)) {
        return request;
      }
    }
    int key = -1;
    try {
      key = NativeWorker.transfer(handle, kind, endpoint, memory, start, length, first, second);
      return plain(endpoint, key);
    } finally {
      leaveAfterSend(key);
      Reference.reachabilityFence(buffer);
    }
  }

  /** Returns true if another thread has submitted the transfer, and else takes the lock. */
  private boolean enterOrDelegate(
      Request<?> request,
      int kind,
      MemoryBuffer buffer,
      long start,
      long length,
      long first,
      long second) {
    long memory = Buffers.handle(buffer);
    long endpoint = request.endpoint;
    Errand<Request<?>> errand =
        new Errand<>() {
          @Override
          protected Request<?> call() {
            return adopt(
                request,
                NativeWorker.transfer(
                    handle, kind, endpoint, memory, start, length, first, second));
          }
        };
    // A device buffer's stream may be this thread's own.
    boolean submitted = buffer instanceof HostMemoryBuffer && delegate(errand) != null;
    Reference.reachabilityFence(buffer);
    if (!submitted) {
      enter();
    }
    return submitted;
  }

  private void leaveAfterSend(int key) {
    if (key < 0) {
      leaveQuietly();
    } else {
      leave();
    }
  }

  private Request<Void> sendCopy(int kind, long endpoint, byte[] bytes, long first, long second) {
    int key = -1;
    enter();
    try {
      key = NativeWorker.sendCopy(handle, kind, endpoint, bytes, first, second);
      return plain(endpoint, key);
    } finally {
      leaveAfterSend(key);
    }
  }

  Request<Void> send(int kind, long endpoint, ByteBuffer buffer, long first, long second) {
    int length = buffer.remaining();
    if (length > 0 && length <= SHORT_SEND) {
      byte[] bytes = new byte[length];
      buffer.get(buffer.position(), bytes);
      return sendCopy(kind, endpoint, bytes, first, second);
    }
    if (buffer.isDirect() && length > 0) {
      int start = buffer.position();
      return submit(
          endpoint,
          worker ->
              NativeWorker.transferDirect(
                  worker, kind, endpoint, buffer, start, length, first, second));
    }
    try (HostMemoryBuffer copy = copyOf(buffer)) {
      return send(kind, endpoint, copy, 0, length, first, second);
    }
  }

  static HostMemoryBuffer copyOf(ByteBuffer buffer) {
    HostMemoryBuffer copy = scratch(buffer.remaining());
    if (buffer.hasArray()) {
      copy.setBytes(0, buffer.array(), buffer.arrayOffset() + buffer.position(), copy.getLength());
    } else if (buffer.hasRemaining()) {
      copy.asByteBuffer().put(buffer.duplicate());
    }
    return copy;
  }

  static HostMemoryBuffer scratch(long length) {
    return (HostMemoryBuffer) Buffers.adopt(NativeUcx.allocateMessage(length, false));
  }

  <T> Request<T> receive(
      Request<T> request,
      int kind,
      MemoryBuffer buffer,
      long offset,
      long length,
      long first,
      long second) {
    long memory = Buffers.handle(buffer);
    long start = start(buffer, offset, length);
    if (!tryEnter() && enterOrDelegate(request, kind, buffer, start, length, first, second)) {
      return request;
    }
    try {
      return adopt(
          request,
          NativeWorker.transfer(
              handle, kind, request.endpoint, memory, start, length, first, second));
    } finally {
      leave();
      Reference.reachabilityFence(buffer);
    }
  }

  <T> Request<T> receive(
      Transfer<T> request, int kind, ByteBuffer buffer, long first, long second) {
    if (buffer.isReadOnly()) {
      throw new ReadOnlyBufferException();
    }
    int length = buffer.remaining();
    if (buffer.isDirect() && length > 0) {
      int start = buffer.position();
      return call(
          worker ->
              adopt(
                  request,
                  NativeWorker.transferDirect(
                      worker, kind, request.endpoint, buffer, start, length, first, second)));
    }
    HostMemoryBuffer scratch = scratch(length);
    request.copyAtEnd(scratch, length > 0 ? buffer : ByteBuffer.allocate(0));
    try {
      return receive(request, kind, scratch, 0, length, first, second);
    } catch (RuntimeException e) {
      scratch.close();
      throw e;
    }
  }

  <T> Request<T> adopt(Request<T> request, int key) {
    if (key < 0) {
      request.end(null);
      return request;
    }
    return track(request, key);
  }

  /** Returns the user's pending requests: those of one endpoint or, for 0, all. */
  List<Request<?>> inflight(long endpoint) {
    List<Request<?>> requests = new ArrayList<>();
    ifOpen(
        worker -> {
          for (Operation<?> operation : pending()) {
            if (!(operation instanceof Delivery.Fetch)) {
              requests.add((Request<?>) operation);
            }
          }
          messages.addPendingTo(requests);
        });
    requests.removeIf(request -> endpoint != 0 && request.endpoint != endpoint);
    return requests;
  }

  int cancelInflight(long endpoint) {
    List<Request<?>> requests = inflight(endpoint);
    // These go oldest first, which alone takes linear time.
    ifOpen(worker -> NativeWorker.cancelReceives(worker, endpoint));
    requests.forEach(Request::cancel);
    return requests.size();
  }
}
