package dev.pinion.soak;

import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint;
import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.FabricException;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.fabric.RemoteMemoryRegion;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongConsumer;

/**
 * Keeps work going in both directions of a libfabric endpoint until it fails. It checks every byte
 * that arrives, and that each piece of work ends once. Both sides run one, with the same plan.
 */
final class FabricTraffic implements AutoCloseable {
  static final int LARGEST = 2 << 20;
  private static final int WINDOW = 3;

  /** The slots of a region: the pattern, and a window each for receives, reads and writes. */
  private static final int SLOTS = 1 + 3 * WINDOW;

  /** What one needs of its pool, with room for the regions that it closes on the way. */
  static final long POOL_BYTES = (SLOTS + 2L) * LARGEST;

  private static final byte[] PATTERN = Bytes.random(LARGEST);

  /** Seen by handlers of any run, so that one that comes late is caught too. */
  private static final Queue<Throwable> FAULTS = new ConcurrentLinkedQueue<>();

  enum Kind {
    SEND,
    /** Messages that stop finding receives. */
    UNRECEIVED,
    WRITE,
    UNSIGNALED_WRITE,
    INLINE_WRITE,
    READ,
    MIXED,
    /** Only receives, which nothing fills. */
    IDLE
  }

  /** Transfers have any length up to the size. */
  record Plan(Kind kind, int size) {
    static Plan parse(String text) {
      String[] parts = text.split(",");
      return new Plan(Kind.valueOf(parts[0]), Integer.parseInt(parts[1]));
    }

    @Override
    public String toString() {
      return kind + "," + size;
    }
  }

  final CompletableFuture<FabricException> disconnected = new CompletableFuture<>();
  final AtomicLong succeeded = new AtomicLong();
  final AtomicLong failed = new AtomicLong();

  private final Fabric fabric;
  private final Plan plan;
  private final PinnedPool pool;
  private final HostMemoryBuffer memory;
  private final MemoryRegion region;
  private final MessageType type;
  private final Map<Long, MessageType.Handler> pending = new ConcurrentHashMap<>();
  private final AtomicLong ids = new AtomicLong();
  private volatile FabricEndpoint endpoint;
  private RemoteMemoryRegion remote;
  private volatile boolean closing;
  private int sent;
  private int received;

  FabricTraffic(Fabric fabric, Plan plan, PinnedPool pool) {
    this.fabric = fabric;
    this.plan = plan;
    this.pool = pool;
    memory = pool.tryAllocate((long) SLOTS * plan.size);
    memory.setBytes(0, PATTERN, 0, plan.size);
    region = fabric.register(memory);
    MessageType.Handler done =
        (from, id, immediate, length) ->
            guarded(() -> end(id, succeeded).completed(from, id, immediate, length));
    type =
        MessageType.named("soak")
            .onSend(done)
            .onReceive(done)
            .onWrite(done)
            .onRead(done)
            .onFailure((from, id, cause) -> guarded(() -> end(id, failed)));
  }

  /** Connects to a member that does the same, and starts the work. */
  FabricEndpoint start(int member, Duration timeout) {
    remote = fabric.exchange(Set.of(member), region, timeout).get(member);
    Role role = fabric.id() < member ? Role.SERVER : Role.CLIENT;
    fabric.connect(
        member,
        role,
        timeout,
        first -> {
          endpoint = first;
          first.onDisconnect(
              cause -> guarded(() -> assertTrue(disconnected.complete(cause), "two disconnects")));
          for (int slot = 0; slot < WINDOW; slot++) {
            receive(slot);
          }
        });
    for (int slot = 0; slot < WINDOW; slot++) {
      switch (plan.kind) {
        case SEND, UNRECEIVED -> send();
        case IDLE -> {}
        case MIXED -> {
          send();
          access(slot, 0);
        }
        default -> access(slot, 0);
      }
    }
    return endpoint;
  }

  private void guarded(Runnable handler) {
    try {
      handler.run();
    } catch (RuntimeException | AssertionError e) {
      FAULTS.add(new AssertionError(plan.toString(), e));
    }
  }

  private MessageType.Handler end(long id, AtomicLong count) {
    MessageType.Handler next = pending.remove(id);
    // An unsignaled write is not counted, since only its failure is reported.
    assertTrue(next != null || (id < 0 && count == failed), "work ended twice, or never began");
    count.incrementAndGet();
    return next;
  }

  private void post(LongConsumer call, MessageType.Handler next) {
    long id = ids.incrementAndGet();
    pending.put(id, next);
    try {
      call.accept(id);
    } catch (FabricException | IllegalStateException e) {
      pending.remove(id);
      assertTrue(closing || !endpoint.isAlive(), e::toString);
    }
  }

  /** The length of the transfer with this number, which ends where the pattern does. */
  private int length(int number) {
    return number % 2 == 0 ? plan.size : new SplittableRandom(number).nextInt(plan.size + 1);
  }

  private long offset(int window, int slot) {
    return (1L + window * WINDOW + slot) * plan.size;
  }

  private void check(long offset, int length) {
    ByteBuffer expected = ByteBuffer.wrap(PATTERN, plan.size - length, length);
    ByteBuffer actual = memory.asByteBuffer(offset, length);
    assertEquals(-1, expected.mismatch(actual), "the first wrong byte");
    if (length > 0) {
      actual.put(length - 1, (byte) ~actual.get(length - 1));
    }
  }

  private synchronized void send() {
    int number = sent++;
    int length = length(number);
    post(
        id -> endpoint.postSend(region, plan.size - length, length, id, number, type),
        (to, id, immediate, done) -> send());
  }

  private void receive(int slot) {
    post(
        id -> endpoint.postRecv(region, offset(0, slot), plan.size, id, type),
        (from, id, number, length) -> {
          assertEquals(received++, number);
          assertEquals(length(number), length);
          check(offset(0, slot), (int) length);
          if (plan.kind != Kind.UNRECEIVED || number < 20) {
            receive(slot);
          }
          churn(number);
        });
  }

  /** Reads the peer's pattern, or writes to the peer and reads that back. */
  private void access(int slot, int number) {
    Kind kind = plan.kind == Kind.MIXED ? Kind.values()[2 + number % 4] : plan.kind;
    boolean inline = kind == Kind.INLINE_WRITE;
    int length = inline ? length(number) % (int) fabric.limits().inlineBytes() : length(number);
    long source = plan.size - length;
    long there = kind == Kind.READ ? source : offset(2, slot);
    Runnable read =
        () ->
            post(
                id -> endpoint.postRead(region, offset(1, slot), length, id, remote, there, type),
                (from, id, immediate, done) -> {
                  check(offset(1, slot), length);
                  churn(number);
                  access(slot, number + 1);
                });
    switch (kind) {
      case READ -> read.run();
      case UNSIGNALED_WRITE ->
          post(
              id -> {
                endpoint.postWrite(region, source, length, -id, remote, there, type, false, false);
                pending.remove(id);
                read.run();
              },
              (to, id, immediate, done) -> {});
      default ->
          post(
              id ->
                  endpoint.postWrite(region, source, length, id, remote, there, type, true, inline),
              (to, id, immediate, done) -> read.run());
    }
  }

  /** Now and then closes a shared region, which starts a fence. */
  private void churn(int number) {
    if (number % 8 == 1) {
      try (HostMemoryBuffer buffer = pool.tryAllocate(256);
          MemoryRegion shared = buffer == null ? null : fabric.register(buffer)) {
        if (shared != null) {
          shared.remote();
        }
      }
    }
  }

  /** Waits until all work has ended, and fails if any went wrong. */
  void awaitEnd() {
    eventually(() -> pending.isEmpty() || !FAULTS.isEmpty());
    assertSound();
  }

  static void assertSound() {
    Throwable fault = FAULTS.poll();
    if (fault != null) {
      throw new AssertionError(fault);
    }
  }

  @Override
  public void close() {
    closing = true;
    if (endpoint != null) {
      endpoint.close(Duration.ZERO);
    }
    awaitEnd();
    region.close();
    memory.close();
  }
}
