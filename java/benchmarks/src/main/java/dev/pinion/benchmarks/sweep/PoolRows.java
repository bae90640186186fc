package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.Table.ALL;
import static dev.pinion.benchmarks.sweep.Table.SOME;
import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Loop.Step;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.PinnedPool;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.PooledByteBufAllocator;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;

/** Making and closing host buffers and pools. */
final class PoolRows {
  private static final Duration PATIENCE = Duration.ofSeconds(10);
  private static final long FALL_ASLEEP_NANOS = 200_000;

  private final int size;
  private final HostMemoryBuffer buffer;
  private final ByteBuf netty;

  private PoolRows(Scope scope) {
    size = scope.size == 0 ? 4096 : scope.size;
    buffer = scope.own(HostMemoryBuffer.allocate(size));
    netty = PooledByteBufAllocator.DEFAULT.directBuffer(size);
    scope.own(netty::release);
    // Pages that were never written are all one page of zeroes, which is quicker to copy.
    buffer.setMemory(0, size, (byte) 0);
    netty.setZero(0, size);
  }

  static void addTo(Table table) {
    table.against("Netty's pooled allocator", Table.LEVEL);
    Step<PoolRows> netty = p -> PooledByteBufAllocator.DEFAULT.directBuffer(p.size).release();
    table.add(
        "allocate", ALL, PoolRows::new, p -> HostMemoryBuffer.allocate(p.size).close(), netty);
    table.add(
        "allocateRaw",
        ALL,
        PoolRows::new,
        p -> HostMemoryBuffer.allocateRaw(p.size).close(),
        netty);
    table.add(
        "tryAllocate-timed",
        SOME,
        PoolRows::new,
        p -> Objects.requireNonNull(PinnedMemoryPool.tryAllocate(p.size, PATIENCE)).close(),
        netty);
    table.add(
        "slice",
        UNSIZED,
        PoolRows::new,
        p -> p.buffer.slice(3, 777).close(),
        p -> p.netty.retainedSlice(3, 777).release());
    table.add(
        "sliceWithCopy",
        SOME,
        PoolRows::new,
        p -> p.buffer.sliceWithCopy(0, p.size).close(),
        p -> p.netty.copy(0, p.size).release());
    table.add(
        "incRefCount",
        UNSIZED,
        PoolRows::new,
        PoolRows::retainAndClose,
        p -> p.netty.retain().release());
    table.add("getStatistics", UNSIZED, PoolRows::new, p -> PinnedMemoryPool.getStatistics(), null);

    table.against("ByteBuffer.allocateDirect", Table.LIMIT);
    table.add(
        "build",
        new int[] {(5 << 20) + 1, (100 << 20) + 1},
        scope -> scope.size,
        size -> PinnedPool.builder(size).build().close(),
        size -> Unmapper.free(ByteBuffer.allocateDirect(size)));

    table.against("Semaphore", Table.LIMIT);
    table.add("wake-waiter", UNSIZED, PoolRows::waitForPool, scope -> waitForSemaphore());
  }

  private void retainAndClose() {
    buffer.incRefCount();
    buffer.close();
  }

  private static Loop waitForPool(Scope scope) throws Exception {
    Lockstep.keepApart(scope);
    int size = 1 << 20;
    PinnedPool pool = scope.own(PinnedPool.builder(size).build());
    return wakeUp(() -> Objects.requireNonNull(pool.tryAllocate(size, PATIENCE)));
  }

  private static Loop waitForSemaphore() {
    Semaphore room = new Semaphore(1);
    return wakeUp(
        () -> {
          if (!room.tryAcquire(PATIENCE.toSeconds(), TimeUnit.SECONDS)) {
            throw new IllegalStateException("no permit came");
          }
          return room::release;
        });
  }

  /** Times from another thread's close to the return of the call that sleeps for that room. */
  private static Loop wakeUp(Callable<AutoCloseable> acquire) {
    AtomicReference<AutoCloseable> held = new AtomicReference<>();
    AtomicLong closedAt = new AtomicLong();
    Step<AtomicReference<AutoCloseable>> closeLater =
        slot -> {
          while (slot.get() == null) {
            Thread.onSpinWait();
          }
          for (long end = System.nanoTime() + FALL_ASLEEP_NANOS; System.nanoTime() < end; ) {
            Thread.onSpinWait();
          }
          closedAt.set(System.nanoTime());
          slot.getAndSet(null).close();
        };
    return times -> {
      Future<?> closer = Lockstep.beside(() -> Loop.of(held, closeLater).time(times));
      AutoCloseable room = acquire.call();
      long total = 0;
      for (int i = 0; i < times; i++) {
        held.set(room);
        room = acquire.call();
        total += System.nanoTime() - closedAt.get();
      }
      room.close();
      closer.get();
      return total;
    };
  }
}
