package dev.pinion.ucx;

import dev.pinion.internal.Buffers;
import dev.pinion.internal.Failure;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.MemoryCleaner;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Matches a worker's active messages with their receives and callbacks, under its lock.
 *
 * <p>Large messages are fetched ahead of their receives until half the limit on unclaimed bytes is
 * used; later ones wait at their senders. Small ones can only be held back by the native worker,
 * which is told the total.
 */
final class ActiveMessages {
  private static final Logger LOG = LoggerFactory.getLogger(Worker.class);

  /** What a message costs besides its bytes: a pool block's rounding, and its Java objects. */
  private static final long MESSAGE_COST = 512;

  /** An offer holds one of the transport's segments. */
  private static final long OFFER_COST = 8192;

  /** What a message takes on the Java heap besides its header; in debug mode, a stack trace too. */
  private static final long HEAP_COST = MemoryCleaner.configuredDefaultShutdownHook() ? 2048 : 256;

  /** Messages also reach the limit by taking this part of the heap, or more of a raised limit. */
  private static final int HEAP_PART = 16;

  private static final long UNRAISED_LIMIT = 256L << 20;

  /** The native worker hears of the total whenever it passes a multiple of 2 to this power. */
  private static final int REPORT_SHIFT = 15;

  /** The number of {@code Kind::OutOfMemory}. */
  private static final int OUT_OF_MEMORY = 4;

  record Settings(long maxUnclaimedBytes, boolean hasCuda) {}

  final Map<AmCallbackId, Consumer<AmMessage>> callbacks = new ConcurrentHashMap<>();
  final Map<MemoryType, LongFunction<? extends MemoryBuffer>> allocators =
      new ConcurrentHashMap<>();

  private final WorkerLoop loop;
  private final long prefetchLimit;
  private final boolean hasCuda;

  /** What a byte of heap counts for among the unclaimed bytes. */
  private final long heapWeight;

  private final Map<Long, Mailbox> mailboxes = new HashMap<>();

  /** The mailboxes of senders that are gone, while they may hold messages. */
  private final Set<Mailbox> ended = new HashSet<>();

  private final Set<Delivery> postponed = new LinkedHashSet<>();
  private final Set<Delivery> fetching = new HashSet<>();
  private final AtomicLong unclaimed = new AtomicLong();

  /** The messages whose callbacks are queued. */
  private final AtomicInteger inCallbacks = new AtomicInteger();

  private volatile boolean anyPostponed;
  private @Nullable Mailbox last;
  private Delivery.@Nullable Offer offer;

  /** The callback that the last message named, and its owner as it was sent. */
  private @Nullable AmCallbackId named;

  private byte[] namedOwner = {};

  ActiveMessages(WorkerLoop loop, Settings settings) {
    this.loop = loop;
    prefetchLimit = settings.maxUnclaimedBytes / 2;
    hasCuda = settings.hasCuda;
    long limit = Math.min(settings.maxUnclaimedBytes, UNRAISED_LIMIT);
    heapWeight = 1 + (HEAP_PART * limit - 1) / Runtime.getRuntime().maxMemory();
  }

  private Mailbox mailbox(long sender) {
    Mailbox known = last;
    if (known == null || known.sender != sender) {
      known = mailboxes.computeIfAbsent(sender, Mailbox::new);
      last = known;
    }
    return known;
  }

  /** Returns a new endpoint's mailbox. One made by address gets what its peer has sent already. */
  Mailbox open(long sender) {
    return mailbox(sender);
  }

  /** Frees the messages of a sender that was lost before this side had connected to it. */
  void gone(long sender) {
    Mailbox mailbox = mailbox(sender);
    end(mailbox, WorkerLoop.failure(ConnectionResetException.STATUS, "the sender is gone"));
    abandon(mailbox);
  }

  void offered(long id, long length, long flags) {
    offer = new Delivery.Offer(id, length, (flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0);
  }

  /** With a callback, the payload starts with its owner; without, the owner's length is -1. */
  void arrived(long sender, long buffer, int ownerLength, long callback, byte[] payload) {
    byte[] header =
        ownerLength > 0 ? Arrays.copyOfRange(payload, ownerLength, payload.length) : payload;
    Delivery delivery = new Delivery(mailbox(sender), header);
    if (buffer != 0) {
      delivery.buffer = Buffers.adopt(buffer);
    } else {
      delivery.offer = offer;
    }
    if (ownerLength < 0) {
      file(delivery);
      return;
    }
    delivery.callback = find(payload, ownerLength, callback);
    if (delivery.callback == null) {
      String owner = new String(payload, 0, ownerLength, StandardCharsets.UTF_8);
      String printable = owner.replaceAll("\\p{Cntrl}", "?");
      loop.afterLeaving(
          () ->
              LOG.error(
                  "Dropped an active message for the unknown callback {} of {}",
                  callback,
                  printable));
      abandon(delivery);
      return;
    }
    delivery.mailbox.calls.add(delivery);
    hold(delivery);
    runCalls(delivery.mailbox);
  }

  private @Nullable Consumer<AmMessage> find(byte[] payload, int ownerLength, long id) {
    if (named == null
        || named.id() != id
        || !Arrays.equals(namedOwner, 0, namedOwner.length, payload, 0, ownerLength)) {
      byte[] owner = Arrays.copyOf(payload, ownerLength);
      try {
        named = new AmCallbackId(new String(owner, StandardCharsets.UTF_8), id);
      } catch (IllegalArgumentException impossibleOwner) {
        return null;
      }
      namedOwner = owner;
    }
    return callbacks.get(named);
  }

  void refused(long sender, boolean namesCallback, Failure failure) {
    loop.afterLeaving(() -> LOG.warn("Refused an active message: {}", failure.message()));
    if (!namesCallback) {
      Delivery delivery = new Delivery(mailbox(sender), new byte[0]);
      delivery.failure = failure;
      file(delivery);
    }
  }

  private void file(Delivery delivery) {
    if (delivery.mailbox.sender == 0) {
      loop.afterLeaving(
          () -> LOG.warn("Dropped an active message that names neither a callback nor its sender"));
      abandon(delivery);
      return;
    }
    Delivery.Receive receive = delivery.mailbox.receives.poll();
    if (receive != null) {
      claim(delivery, receive);
    } else {
      delivery.mailbox.unclaimed.add(delivery);
      hold(delivery);
    }
  }

  Request<AmMessage> receive(Endpoint endpoint) {
    Mailbox mailbox = endpoint.mailbox;
    Delivery.Receive receive = new Delivery.Receive(endpoint);
    Delivery delivery = mailbox.unclaimed.poll();
    if (delivery != null) {
      claim(delivery, receive);
    } else if (mailbox.ended != null) {
      receive.end(mailbox.ended);
    } else {
      mailbox.receives.add(receive);
    }
    return receive;
  }

  private void claim(Delivery delivery, Delivery.Receive receive) {
    charge(delivery, 0);
    delivery.receive = receive;
    if (delivery.isComplete()) {
      receive.take(delivery);
    } else if (delivery.offer != null) {
      fetch(delivery, delivery.offer);
    }
  }

  /** Counts a message that has to wait, and fetches it if there is room. */
  private void hold(Delivery delivery) {
    if (delivery.offer == null) {
      charge(
          delivery,
          MESSAGE_COST
              + delivery.header.length
              + (delivery.buffer == null ? 0 : delivery.buffer.getLength()));
    } else if (!prefetch(delivery, delivery.offer)) {
      charge(delivery, OFFER_COST);
      postponed.add(delivery);
      anyPostponed = true;
      // The last callback may have started just before it could see that.
      if (delivery.callback != null && callbacksAreIdle()) {
        loop.defer(this::rebalance);
      }
    }
  }

  private boolean prefetch(Delivery delivery, Delivery.Offer data) {
    // A callback has nobody to claim its messages, so the oldest is fetched whatever its size.
    boolean due = delivery.mailbox.calls.peek() == delivery && callbacksAreIdle();
    if (!due && !data.here() && data.length() > prefetchLimit - unclaimed.get()) {
      return false;
    }
    charge(delivery, MESSAGE_COST + Math.min(data.length(), prefetchLimit));
    fetch(delivery, data);
    return true;
  }

  private boolean callbacksAreIdle() {
    return inCallbacks.get() == 0;
  }

  private void charge(Delivery delivery, long bytes) {
    long onHeap = heapWeight * (HEAP_COST + delivery.header.length);
    long charge = bytes == 0 ? 0 : Math.max(bytes, onHeap);
    long change = charge - delivery.charge;
    delivery.charge = charge;
    if (change != 0 && add(change)) {
      loop.defer(this::rebalance);
    }
  }

  /** Changes the total, from any thread. Returns whether that calls for {@link #rebalance}. */
  private boolean add(long change) {
    long total = unclaimed.addAndGet(change);
    return total >> REPORT_SHIFT != (total - change) >> REPORT_SHIFT
        || (change < 0 && anyPostponed);
  }

  private void rebalance() {
    NativeWorker.setUnclaimedMessages(loop.handle, unclaimed.get());
    while (!postponed.isEmpty()) {
      Delivery oldest = postponed.iterator().next();
      if (!prefetch(oldest, Objects.requireNonNull(oldest.offer))) {
        fetchOldestCalls();
        break;
      }
    }
    anyPostponed = !postponed.isEmpty();
  }

  private void fetchOldestCalls() {
    if (!callbacks.isEmpty() && callbacksAreIdle()) {
      for (Mailbox mailbox : mailboxes.values()) {
        Delivery oldest = mailbox.calls.peek();
        if (oldest != null && oldest.offer != null) {
          prefetch(oldest, oldest.offer);
        }
      }
    }
  }

  private void fetch(Delivery delivery, Delivery.Offer data) {
    delivery.offer = null;
    postponed.remove(delivery);
    fetching.add(delivery);
    loop.afterLeaving(() -> allocateAndFetch(delivery, data));
  }

  /** Runs outside the lock, since an allocator is the user's code. */
  private void allocateAndFetch(Delivery delivery, Delivery.Offer data) {
    MemoryBuffer buffer = null;
    try {
      buffer = allocate(data);
      Delivery.Fetch fetch = new Delivery.Fetch(loop, delivery, buffer);
      loop.receive(fetch, NativeWorker.AM_FETCH, buffer, 0, data.length(), data.id(), 0);
    } catch (Throwable e) {
      String text =
          "cannot receive an active message of " + data.length() + " bytes: " + e.getMessage();
      int status = e instanceof UcxException known ? known.status() : NoMemoryException.STATUS;
      Failure failure =
          e instanceof OutOfMemoryError
              ? new Failure(OUT_OF_MEMORY, 0, text)
              : WorkerLoop.failure(status, text);
      loop.ifOpen(
          worker -> {
            NativeWorker.amDecline(worker, data.id());
            fetched(delivery, null, failure);
          });
      if (buffer != null) {
        buffer.close();
      }
    }
  }

  private MemoryBuffer allocate(Delivery.Offer data) {
    boolean device = data.device() && hasCuda;
    if (data.device() && !device && data.strict()) {
      throw new UnsupportedException("it must arrive in device memory, and this context has none");
    }
    var allocator = allocators.get(device ? MemoryType.DEVICE : MemoryType.HOST);
    if (allocator == null) {
      return Buffers.adopt(NativeUcx.allocateMessage(data.length(), device));
    }
    MemoryBuffer given =
        Objects.requireNonNull(allocator.apply(data.length()), "the allocator returned null");
    if (given.getLength() == data.length()) {
      return given;
    }
    try (given) {
      if (given.getLength() < data.length()) {
        throw new BufferTooSmallException("the allocator returned only " + given.getLength());
      }
      return given.slice(0, data.length());
    }
  }

  void fetched(Delivery delivery, @Nullable MemoryBuffer buffer, @Nullable Failure failure) {
    fetching.remove(delivery);
    delivery.buffer = buffer;
    delivery.failure = failure;
    if (delivery.abandoned) {
      abandon(delivery);
    } else if (delivery.receive != null) {
      delivery.receive.take(delivery);
    } else if (delivery.callback != null) {
      runCalls(delivery.mailbox);
    }
  }

  private void runCalls(Mailbox mailbox) {
    while (!mailbox.calls.isEmpty() && mailbox.calls.element().isComplete()) {
      Delivery delivery = mailbox.calls.remove();
      Endpoint endpoint = mailbox.endpoint;
      inCallbacks.incrementAndGet();
      loop.dispatch(() -> call(delivery, endpoint));
    }
  }

  private void call(Delivery delivery, @Nullable Endpoint endpoint) {
    inCallbacks.decrementAndGet();
    if (add(-delivery.charge)) {
      loop.ifOpen(worker -> rebalance());
    }
    if (delivery.failure != null) {
      LOG.warn("Lost an active message for a callback: {}", delivery.failure.message());
    } else {
      Objects.requireNonNull(delivery.callback).accept(delivery.toMessage(endpoint));
    }
  }

  /** Notes that the sender is gone. What has arrived in full can still be received. */
  void end(Mailbox mailbox, Failure cause) {
    mailboxes.remove(mailbox.sender, mailbox);
    last = null;
    mailbox.ended = cause;
    ended.add(mailbox);
    mailbox.receives.forEach(receive -> receive.end(cause));
    mailbox.receives.clear();
    for (Delivery delivery : List.copyOf(postponed)) {
      if (delivery.mailbox == mailbox) {
        decline(delivery);
        fetched(delivery, null, cause);
      }
    }
    mailbox.endpoint = null;
  }

  /** Frees the messages that nobody has claimed. */
  void abandon(Mailbox mailbox) {
    mailbox.unclaimed.forEach(this::abandon);
    mailbox.unclaimed.clear();
    ended.remove(mailbox);
  }

  private void abandon(Delivery delivery) {
    delivery.abandoned = true;
    charge(delivery, 0);
    decline(delivery);
    MemoryBuffer buffer = delivery.buffer;
    if (buffer != null) {
      loop.afterLeaving(buffer::close);
    }
  }

  private void decline(Delivery delivery) {
    Delivery.Offer data = delivery.offer;
    if (data != null) {
      delivery.offer = null;
      postponed.remove(delivery);
      loop.defer(() -> NativeWorker.amDecline(loop.handle, data.id()));
    }
  }

  void addPendingTo(List<Request<?>> requests) {
    mailboxes.values().forEach(mailbox -> requests.addAll(mailbox.receives));
    fetching.stream()
        .map(delivery -> delivery.receive)
        .filter(Objects::nonNull)
        .forEach(requests::add);
  }

  /** Ends and frees everything, once the worker is closed. */
  void close(Failure cause) {
    List.copyOf(mailboxes.values()).forEach(mailbox -> end(mailbox, cause));
    List.copyOf(ended).forEach(this::abandon);
    List.copyOf(fetching).forEach(delivery -> fetched(delivery, null, cause));
  }
}
