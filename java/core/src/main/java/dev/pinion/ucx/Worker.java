package dev.pinion.ucx;

import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;
import dev.pinion.internal.ProgressLoop;
import dev.pinion.memory.MemoryBuffer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import java.util.function.LongUnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * Makes endpoints and listeners, matches their tags, and drives their transfers.
 *
 * <p>Its callbacks (listeners' handlers, close and message callbacks, and the continuations of its
 * futures) run one at a time, in order, and under no lock. They have a thread of their own, or in
 * {@link ProgressMode#CALLER} run on the thread that drives progress. One may wait for a request.
 * One that throws is logged.
 *
 * <p>The caller closes it, which closes its endpoints and listeners. Any number of threads may use
 * it at once. Failures are {@link UcxException}s, and use after {@link #close} is an {@link
 * IllegalStateException}.
 */
public final class Worker implements AutoCloseable {
  private static final AtomicInteger COUNT = new AtomicInteger();

  final WorkerLoop loop;
  final boolean hasActiveMessages;
  private final String label = "pinion-ucx-" + COUNT.incrementAndGet();
  private final Context context;
  private final ProgressMode mode;
  private final long maxMessageBytes;

  private Worker(Builder builder) {
    context = builder.context;
    mode = builder.mode;
    maxMessageBytes = builder.maxMessageBytes;
    hasActiveMessages = context.features().contains(Feature.AM);
    var settings = new ActiveMessages.Settings(builder.maxUnclaimedBytes, context.hasCudaSupport());
    long handle =
        context.call(
            parent ->
                NativeWorker.create(
                    parent, builder.maxMessageBytes, builder.maxUnclaimedBytes, builder.delayed));
    loop =
        new WorkerLoop(
            handle, label, ProgressLoop.Mode.valueOf(mode.name()), builder.delayed, settings);
    if (builder.spin != null) {
      loop.setSpin(Operation.nanos(builder.spin));
    }
    loop.start(builder.startHook);
  }

  /** Returns the context that it was made from. */
  public Context context() {
    return context;
  }

  /** Returns how it is driven. */
  public ProgressMode progressMode() {
    return mode;
  }

  /** Returns its progress thread; there is none in {@link ProgressMode#CALLER}. */
  public Optional<Thread> progressThread() {
    return Optional.ofNullable(loop.progressThread());
  }

  /** Returns the most that a peer can make it allocate for one message. */
  public long maxMessageBytes() {
    return maxMessageBytes;
  }

  /** Returns the address that peers can pass to {@link #connect(Address)}. */
  public Address address() {
    return new Address(loop.call(NativeWorker::address));
  }

  /** Returns the name by which UCX's messages refer to it. */
  public String name() {
    return loop.call(NativeWorker::name);
  }

  /** Returns UCX's description of it. */
  public String info() {
    return loop.call(NativeWorker::info);
  }

  /**
   * Listens on an address; port 0 picks a free port. {@code handler} gets each client as one of the
   * worker's callbacks.
   *
   * @throws IllegalArgumentException if the address is not loopback and the context has no network
   * @throws BusyException if the port is in use
   */
  public Listener listen(InetSocketAddress address, Consumer<ConnectionRequest> handler) {
    Objects.requireNonNull(handler, "handler");
    InetAddress host = Listener.resolve(address);
    return loop.call(
        handle -> {
          long[] made =
              NativeWorker.listen(
                  handle, host.getAddress(), address.getPort(), Listener.scope(host));
          Listener listener =
              new Listener(this, made[0], new InetSocketAddress(host, (int) made[1]), handler);
          loop.listeners.put(made[0], listener);
          return listener;
        });
  }

  /**
   * Connects to a listener, with failure detection. The endpoint can be used at once; if the
   * connection is refused, its requests fail.
   *
   * @throws IllegalArgumentException if the address is not loopback and the context has no network
   */
  public Endpoint connect(InetSocketAddress address) {
    return connect(address, true);
  }

  /**
   * Like {@link #connect(InetSocketAddress)}. Both sides must make the same choice of failure
   * detection. Without it, requests towards a dead peer may never end.
   */
  public Endpoint connect(InetSocketAddress address, boolean detectFailure) {
    InetAddress host = Listener.resolve(address);
    return open(
        handle ->
            NativeWorker.connect(
                handle, host.getAddress(), address.getPort(), Listener.scope(host), detectFailure),
        new InetSocketAddress(host, address.getPort()));
  }

  /**
   * Connects to a worker, with failure detection. For streams and {@link Endpoint#amRecv}, the peer
   * connects back in the same way: the two sides' endpoints pair up in the order of their making.
   */
  public Endpoint connect(Address address) {
    return connect(address, true);
  }

  /** Like {@link #connect(Address)}. Both sides must make the same choice of failure detection. */
  public Endpoint connect(Address address, boolean detectFailure) {
    return open(handle -> NativeWorker.connectToWorker(handle, address.bytes, detectFailure), null);
  }

  Endpoint open(LongUnaryOperator create, @Nullable InetSocketAddress peer) {
    return loop.call(
        handle -> {
          long id = create.applyAsLong(handle);
          Mailbox mailbox = loop.messages.open(NativeWorker.sender(handle, id));
          Endpoint endpoint = new Endpoint(this, id, mailbox, peer);
          mailbox.endpoint = endpoint;
          mailbox.endpointId = id;
          loop.endpoints.put(id, endpoint);
          return endpoint;
        });
  }

  /**
   * Receives the oldest message, from any peer, whose tag equals {@code tag} in the bits of {@code
   * mask}. A longer message fails the request with {@link MessageTruncatedException}.
   */
  public Request<TagInfo> tagRecv(MemoryBuffer buffer, Tag tag, TagMask mask) {
    return tagRecv(buffer, 0, buffer.getLength(), tag, mask);
  }

  /** Receives a tagged message into a range of a buffer. */
  public Request<TagInfo> tagRecv(
      MemoryBuffer buffer, long offset, long length, Tag tag, TagMask mask) {
    return loop.receive(
        new Transfer.Tagged(loop, 0),
        NativeWorker.TAG_RECV,
        buffer,
        offset,
        length,
        tag.value(),
        mask.value());
  }

  /** Receives a tagged message between a buffer's position and limit, which stay as they are. */
  public Request<TagInfo> tagRecv(ByteBuffer buffer, Tag tag, TagMask mask) {
    return loop.receive(
        new Transfer.Tagged(loop, 0), NativeWorker.TAG_RECV, buffer, tag.value(), mask.value());
  }

  /** Receives a tagged message into an array. */
  public Request<TagInfo> tagRecv(byte[] bytes, Tag tag, TagMask mask) {
    return tagRecv(ByteBuffer.wrap(bytes), tag, mask);
  }

  /** Describes the oldest matching message that has arrived. It does not drive the worker. */
  public Optional<TagInfo> tagProbe(Tag tag, TagMask mask) {
    return probe(tag, mask, false).map(Worker::describe);
  }

  /** Like {@link #tagProbe}, and sets the message aside for the caller. */
  public Optional<TagMessage> tagReserve(Tag tag, TagMask mask) {
    return probe(tag, mask, true).map(found -> new TagMessage(loop, found[2], describe(found)));
  }

  private Optional<long[]> probe(Tag tag, TagMask mask, boolean reserve) {
    loop.enter();
    try {
      loop.checkOpen();
      return Optional.ofNullable(
          NativeWorker.tagProbe(loop.handle, tag.value(), mask.value(), reserve));
    } finally {
      loop.leaveQuietly();
    }
  }

  private static TagInfo describe(long[] found) {
    return new TagInfo(Tag.of(found[0]), found[1]);
  }

  /** Ends once the earlier puts and gets of all its endpoints are complete at both ends. */
  public Request<Void> flush() {
    return loop.submit(0, handle -> NativeWorker.flush(handle, 0));
  }

  /**
   * Has {@code allocator} supply the buffers of active messages from memory of this type, in place
   * of Pinion's pools; null goes back to them. It gets the length, and may return a longer buffer,
   * of either type. It runs on whichever thread drives the worker, so it should not block.
   */
  public void registerAmAllocator(
      MemoryType type, @Nullable LongFunction<? extends MemoryBuffer> allocator) {
    checkActiveMessages();
    loop.ifOpen(
        handle -> {
          loop.messages.allocators.compute(type, (key, old) -> allocator);
          NativeWorker.offerAllMessages(
              handle, loop.messages.allocators.containsKey(MemoryType.HOST));
        });
  }

  /**
   * Hands the active messages that name {@code id} to {@code callback}, in each sender's order, as
   * one of the worker's callbacks. The callback closes each message.
   *
   * @throws IllegalArgumentException if the name is taken, or its owner is {@code ucxx}
   */
  public void registerAmCallback(AmCallbackId id, Consumer<AmMessage> callback) {
    checkActiveMessages();
    if (id.owner().equals("ucxx")) {
      throw new IllegalArgumentException("the owner name ucxx is reserved");
    }
    if (loop.messages.callbacks.putIfAbsent(id, callback) != null) {
      throw new IllegalArgumentException(id + " is registered already");
    }
  }

  /** Removes a callback, and returns whether there was one. Later messages for it are dropped. */
  public boolean unregisterAmCallback(AmCallbackId id) {
    return loop.messages.callbacks.remove(id) != null;
  }

  void checkActiveMessages() {
    loop.checkOpen();
    if (!hasActiveMessages) {
      throw new UnsupportedException("the context was built without Feature.AM");
    }
  }

  /** Makes one pass over the transports without blocking. Returns whether anything advanced. */
  public boolean progress() {
    loop.checkOpen();
    return loop.poll();
  }

  /**
   * Like {@link #progress()}, but if nothing advances it sleeps until an event, a {@link #signal}
   * or the timeout. It may return sooner, so call it in a loop.
   */
  public boolean progress(Duration timeout) {
    loop.checkOpen();
    return loop.poll(Operation.nanos(timeout));
  }

  /** Ends the current or the next sleep in {@link #progress(Duration)}. */
  public void signal() {
    loop.wake();
  }

  /**
   * Runs a task on the progress thread before its next pass, waits for it, and throws what it
   * threw. Without a progress thread, or on it, the task runs at once.
   *
   * @return false if the task had not started at the timeout or an interrupt, and was withdrawn
   */
  public boolean runBeforeProgress(Runnable task, Duration timeout) {
    loop.checkOpen();
    return loop.runTask(true, Objects.requireNonNull(task, "task"), Operation.nanos(timeout));
  }

  /** Like {@link #runBeforeProgress}, after the pass. */
  public boolean runAfterProgress(Runnable task, Duration timeout) {
    loop.checkOpen();
    return loop.runTask(false, Objects.requireNonNull(task, "task"), Operation.nanos(timeout));
  }

  /** Returns how many requests are pending, on it and on its endpoints. */
  public int inflightRequests() {
    return loop.inflight(0).size();
  }

  /** Calls {@link Request#cancel} on every pending request, and returns how many there were. */
  public int cancelInflightRequests() {
    return loop.cancelInflight(0);
  }

  /** Returns about how much memory is taken up by messages that nobody has asked for yet. */
  public long unclaimedBytes() {
    return loop.call(NativeWorker::unclaimedBytes);
  }

  /** Closes with a deadline of 10 seconds. */
  @Override
  public void close() {
    close(Endpoint.CLOSE_TIMEOUT);
  }

  /**
   * Closes its listeners, closes all its endpoints at once as {@link Endpoint#close(Duration)}
   * does, and fails what is still pending with {@link CanceledException}. An interrupt forces it.
   * It may be called from a callback, and closing again does nothing.
   */
  public void close(Duration timeout) {
    List<Listener> listeners = new ArrayList<>();
    List<Endpoint> endpoints = new ArrayList<>();
    loop.ifOpen(
        handle -> {
          listeners.addAll(loop.listeners.values());
          endpoints.addAll(loop.endpoints.values());
        });
    listeners.forEach(Listener::close);
    endpoints.forEach(endpoint -> endpoint.closeAsync(timeout));
    long start = System.nanoTime();
    for (Endpoint endpoint : endpoints) {
      endpoint.awaitClose(Operation.nanos(timeout) - (System.nanoTime() - start));
    }
    Failure cause = WorkerLoop.failure(CanceledException.STATUS, "the worker was closed");
    loop.close(
        () -> NativeWorker.close(loop.handle, false), () -> loop.messages.close(cause), cause);
  }

  @Override
  public String toString() {
    return "Worker[" + label + ", " + mode + (loop.isClosed() ? ", closed]" : "]");
  }

  /**
   * The settings of a new {@link Worker}, for use by one thread. It holds nothing to close. A bad
   * value is an {@link IllegalArgumentException}.
   */
  public static final class Builder {
    private final Context context;
    private ProgressMode mode = ProgressMode.THREAD;
    private Runnable startHook = () -> {};
    private @Nullable Duration spin;
    private boolean delayed;
    private long maxMessageBytes = 16L << 30;
    private long maxUnclaimedBytes = 256L << 20;

    Builder(Context context) {
      this.context = context;
    }

    /** Sets who drives the worker; the default is {@link ProgressMode#THREAD}. */
    public Builder progressMode(ProgressMode progressMode) {
      mode = Objects.requireNonNull(progressMode, "progressMode");
      return this;
    }

    /** Has the progress thread run {@code hook} before anything else. */
    public Builder onProgressThreadStart(Runnable hook) {
      startHook = Objects.requireNonNull(hook, "hook");
      return this;
    }

    /**
     * Sets for how long a thread goes on polling a silent worker before it sleeps, and ten times
     * that during a transfer. The default, 0.1 ms, gives the lowest latency. Zero suits bulk
     * transfers on cores that have other work.
     */
    public Builder spin(Duration time) {
      spin = Objects.requireNonNull(time, "time");
      return this;
    }

    /**
     * Queues transfers, for the progress thread alone to hand to UCX and drive. That is slower. In
     * {@link ProgressMode#CALLER} they are handed over by the next wait or {@code progress}.
     */
    public Builder delayedSubmission(boolean enabled) {
      delayed = enabled;
      return this;
    }

    /**
     * Sets the most that a peer can make the worker allocate for one active or multi-frame message;
     * the default is 16 GiB. A larger one fails with {@link ExceedsLimitException}.
     */
    public Builder maxMessageBytes(long bytes) {
      maxMessageBytes = atLeast(0, bytes, "maxMessageBytes");
      return this;
    }

    /**
     * Sets the memory for messages that nobody has asked for yet; the default is 256 MiB, and the
     * least 1 MiB. Past it the worker stops reading, which holds back all its peers, until some are
     * received. While tag or stream receives are pending it goes on to twice as much, and while
     * transfers are under way to four times. Active messages also reach the limit by taking 1/16 of
     * the Java heap, or in proportion more if it is raised.
     */
    public Builder maxUnclaimedBytes(long bytes) {
      maxUnclaimedBytes = atLeast(1 << 20, bytes, "maxUnclaimedBytes");
      return this;
    }

    private static long atLeast(long least, long bytes, String name) {
      if (bytes < least) {
        throw new IllegalArgumentException(name + " must be at least " + least + ", not " + bytes);
      }
      return bytes;
    }

    /** Makes the worker, and starts its progress thread if it has one. */
    public Worker build() {
      return new Worker(this);
    }
  }
}
