package dev.pinion.soak;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Checks;
import dev.pinion.ucx.AmCallbackId;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.AmOptions;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Memory;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.ProgressMode;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.UcxException;
import dev.pinion.ucx.Worker;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BiConsumer;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * Keeps transfers of one kind going in both directions of an endpoint until they fail, and checks
 * every byte that arrives. Both sides run one, with the same plan.
 */
final class UcxTraffic implements AutoCloseable {
  static final int LARGEST = 4 << 20;
  private static final int WINDOW = 4;

  /** What one needs of its pool, with room for another that is ending. */
  static final long POOL_BYTES = 2L * (WINDOW + 2) * LARGEST;

  /** Without a progress thread, callbacks that each queue another would never let a wait return. */
  private static final ThreadLocal<Queue<Runnable>> STEPS =
      ThreadLocal.withInitial(ArrayDeque::new);

  enum Kind {
    TAG,
    WORKER_TAG,
    STREAM,
    MESSAGE,
    CALLBACK,
    FRAMES,
    PUT,
    GET
  }

  /** The id gives the tag and the contents, so that another plan's message cannot pass. */
  record Plan(Kind kind, int size, long id) {
    static Plan parse(String text) {
      String[] parts = text.split(",");
      return new Plan(Kind.valueOf(parts[0]), Integer.parseInt(parts[1]), Long.parseLong(parts[2]));
    }

    @Override
    public String toString() {
      return kind + "," + size + "," + id;
    }
  }

  private final Endpoint endpoint;
  private final Worker worker;
  private final Plan plan;
  private final PinnedPool pool;
  private final Memory memory;
  private final Tag tag;
  private final AmCallbackId callback;
  private final byte[] expected;
  private final byte[] blank;
  private final MemoryBuffer out;
  private final Queue<Runnable> tidying = new ConcurrentLinkedQueue<>();
  private final Queue<Throwable> faults = new ConcurrentLinkedQueue<>();
  private final AtomicInteger pending = new AtomicInteger();
  private final AtomicLong succeeded = new AtomicLong();
  private final AtomicLong failed = new AtomicLong();
  private final AtomicReference<Throwable> firstFailure = new AtomicReference<>();
  private final Request<?>[] unbound = new Request<?>[WINDOW];

  UcxTraffic(Endpoint endpoint, Plan plan, PinnedPool pool) {
    this(endpoint, plan, pool, Memory.HOST);
  }

  /** Host memory comes from the pool. */
  UcxTraffic(Endpoint endpoint, Plan plan, PinnedPool pool, Memory memory) {
    this.memory = memory;
    this.endpoint = endpoint;
    this.plan = plan;
    this.pool = pool;
    worker = endpoint.worker();
    tag = Tag.of(plan.id);
    callback = AmCallbackId.of("soak", plan.id);
    expected = Bytes.random(plan.size, plan.id);
    blank = new byte[plan.size];
    out = Memory.fill(buffer(), expected);
    switch (plan.kind) {
      case PUT, GET -> exchangeKeys();
      case CALLBACK -> {
        worker.registerAmCallback(callback, message -> guarded(() -> check(message)));
        tidying.add(() -> worker.unregisterAmCallback(callback));
        // Nothing may be sent before the peer has its callback too.
        submit(() -> endpoint.amSend(new byte[0]), sent -> {});
        submit(endpoint::amRecv, ready -> start(ready, this::exchange));
      }
      default -> start(null, this::exchange);
    }
  }

  /** Waits for a condition, driving a worker that has no thread. */
  static void driveUntil(Worker worker, BooleanSupplier condition) {
    Queue<Runnable> steps = STEPS.get();
    Checks.eventually(
        () -> {
          boolean advanced = worker.progressMode() == ProgressMode.CALLER;
          for (int pass = 0; advanced && pass < 100 && !condition.getAsBoolean(); pass++) {
            for (int due = steps.size(); due > 0; due--) {
              steps.remove().run();
            }
            advanced = worker.progress(Duration.ofMillis(steps.isEmpty() ? 1 : 0));
          }
          return condition.getAsBoolean();
        });
  }

  long succeeded() {
    return succeeded.get();
  }

  /** Throws the first failure, if a request has failed. */
  void assertNoneFailed() {
    assertNull(firstFailure.get(), plan::toString);
  }

  long failed() {
    return failed.get();
  }

  private MemoryBuffer buffer() {
    MemoryBuffer buffer =
        memory == Memory.HOST ? pool.tryAllocate(plan.size) : memory.allocate(plan.size);
    tidying.add(buffer::close);
    return buffer;
  }

  private void exchangeKeys() {
    Context context = worker.context();
    MemoryHandle exposed =
        plan.id % 2 == 0 ? context.register(buffer()) : context.allocate(plan.size);
    tidying.add(exposed::close);
    Memory.fill(exposed.buffer(), expected);
    submit(() -> endpoint.amSend(exposed.remoteKey().toBytes()), sent -> {});
    submit(
        endpoint::amRecv,
        message -> {
          RemoteKey key = RemoteKey.fromBytes(Bytes.take(message));
          tidying.add(key::close);
          start(null, slot -> access(key));
        });
  }

  private void start(AmMessage signal, Consumer<Integer> slot) {
    if (signal != null) {
      signal.close();
    }
    for (int i = 0; i < WINDOW; i++) {
      slot.accept(i);
    }
  }

  private void access(RemoteKey key) {
    if (plan.kind == Kind.PUT) {
      repeat(() -> endpoint.memPut(out, key, 0), sent -> {});
      repeat(endpoint::flush, flushed -> {});
    } else {
      MemoryBuffer in = buffer();
      repeat(() -> endpoint.memGet(in, key, 0), got -> check(in));
    }
  }

  private void exchange(int slot) {
    repeat(
        switch (plan.kind) {
          case STREAM -> () -> endpoint.streamSend(out);
          case MESSAGE -> () -> endpoint.amSend(out);
          case CALLBACK -> () -> endpoint.amSend(out, AmOptions.DEFAULT.withCallback(callback));
          case FRAMES -> () -> endpoint.tagMultiSend(List.of(out, out), tag);
          default -> () -> endpoint.tagSend(out, tag);
        },
        sent -> {});
    MemoryBuffer in = buffer();
    switch (plan.kind) {
      case TAG -> repeat(() -> endpoint.tagRecv(in, tag), info -> check(in));
      case WORKER_TAG ->
          repeat(() -> unbound[slot] = worker.tagRecv(in, tag, TagMask.FULL), info -> check(in));
      case STREAM -> repeat(() -> endpoint.streamRecv(in), got -> check(in));
      case MESSAGE -> repeat(endpoint::amRecv, this::check);
      case FRAMES -> repeat(() -> endpoint.tagMultiRecv(tag), this::check);
      default -> {}
    }
  }

  private void check(List<MemoryBuffer> frames) {
    assertEquals(2, frames.size());
    frames.forEach(this::check);
    frames.forEach(MemoryBuffer::close);
  }

  private void check(AmMessage message) {
    try (message) {
      check(message.buffer());
    }
  }

  private void check(MemoryBuffer arrived) {
    ByteBuffer bytes =
        arrived instanceof HostMemoryBuffer host
            ? host.asByteBuffer()
            : ByteBuffer.wrap(Bytes.of(arrived));
    assertEquals(-1, bytes.mismatch(ByteBuffer.wrap(expected)), "the first wrong byte");
    Memory.fill(arrived, blank);
  }

  private <T> void repeat(Supplier<? extends Request<? extends T>> transfer, Consumer<T> check) {
    this.<T>submit(
        transfer,
        result -> {
          check.accept(result);
          repeat(transfer, check);
        });
  }

  private <T> void submit(Supplier<? extends Request<? extends T>> transfer, Consumer<T> then) {
    Request<? extends T> request;
    try {
      request = transfer.get();
    } catch (IllegalStateException | UcxException e) {
      // The endpoint has been closed, or the memory behind a key has gone with its owner.
      fail(e);
      return;
    }
    pending.incrementAndGet();
    AtomicInteger ends = new AtomicInteger();
    BiConsumer<T, Throwable> end =
        (result, failure) -> {
          guarded(
              () -> {
                assertEquals(1, ends.incrementAndGet(), "ends of one request");
                if (failure == null) {
                  succeeded.incrementAndGet();
                  then.accept(result);
                } else {
                  fail(assertInstanceOf(UcxException.class, failure));
                }
              });
          pending.decrementAndGet();
        };
    request.onCompletion(
        worker.progressMode() == ProgressMode.CALLER
            ? (result, failure) -> STEPS.get().add(() -> end.accept(result, failure))
            : end);
  }

  private void fail(Throwable cause) {
    firstFailure.compareAndSet(null, cause);
    failed.incrementAndGet();
  }

  private void guarded(Runnable step) {
    try {
      step.run();
    } catch (RuntimeException | AssertionError e) {
      faults.add(e);
    }
  }

  /** Waits until the endpoint has ended, and every request with it. */
  void awaitEnd() {
    driveUntil(worker, () -> !endpoint.isAlive());
    driveUntil(
        worker,
        () -> {
          // A receive of the whole worker that has no message yet belongs to no peer.
          for (Request<?> request : unbound) {
            if (request != null) {
              request.cancel();
            }
          }
          return pending.get() == 0;
        });
    if (!faults.isEmpty()) {
      throw new AssertionError(faults.size() + " faults", faults.peek());
    }
  }

  @Override
  public void close() {
    endpoint.close(Duration.ZERO);
    tidying.forEach(Runnable::run);
    for (var left = worker.tagReserve(tag, TagMask.FULL);
        left.isPresent();
        left = worker.tagReserve(tag, TagMask.FULL)) {
      left.get().close();
    }
  }
}
