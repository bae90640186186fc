package dev.pinion.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One of Spark's fetch requests. Unless it is cancelled, each block is delivered here or handed to
 * the fallback, once. Any thread may call it.
 */
final class Fetch {
  private static final Logger LOG = LoggerFactory.getLogger(Fetch.class);
  private static final AtomicLong IDS = new AtomicLong();

  /** The most that waits in memory for the disk. */
  private static final long DISK_BUDGET = 16 << 20;

  final long id = IDS.incrementAndGet();

  /** Completes when the fetch has ended in any way. */
  final CompletableFuture<Boolean> ended = new CompletableFuture<>();

  private final Executor background;
  private final Counters counters;
  private final BlockClient.Connection connection;
  private final Order order;
  private final Sink sink;
  private final Object queueLock = new Object();
  private CompletableFuture<Void> queue = CompletableFuture.allOf();
  private int next;
  private long offset;
  private boolean broken;

  /** The blocks by name and by number, who wants them, and who else can fetch them. */
  record Order(
      String[] names,
      List<Block> blocks,
      BlockFetchingListener listener,
      Consumer<String[]> fallback) {}

  Fetch(Transport transport, BlockClient.Connection connection, Order order, Sink sink) {
    background = transport.background;
    counters = transport.counters;
    this.connection = connection;
    this.order = order;
    this.sink = sink;
    counters.pendingFetches().inc();
  }

  /** Asks for all that is still missing. */
  synchronized void ask() {
    List<Block> missing = order.blocks.subList(next, order.blocks.size());
    long budget = sink.usesDisk() ? DISK_BUDGET : Long.MAX_VALUE;
    if (!ended.isDone() && !connection.ask(this, offset, budget, missing)) {
      fallBack();
    }
  }

  /** Takes a reply on the worker's callback thread, which must not wait for a disk. */
  void receive(Wire.Reply reply, MemoryBuffer payload) {
    payload.incRefCount();
    Runnable step =
        () -> {
          try (payload) {
            take(reply, (HostMemoryBuffer) payload);
          }
        };
    if (sink.usesDisk()) {
      enqueue(step);
    } else {
      step.run();
    }
  }

  private void enqueue(Runnable step) {
    synchronized (queueLock) {
      queue = queue.whenCompleteAsync((nothing, failure) -> step.run(), background);
    }
  }

  private synchronized void take(Wire.Reply reply, HostMemoryBuffer payload) {
    if (broken || ended.isDone()) {
      return;
    }
    try {
      if (reply.status() == Wire.Status.FAILED) {
        throw new IOException("the server says " + UTF_8.decode(payload.asByteBuffer()));
      }
      Wire.check(reply.offset() == offset, "the wrong offset");
      Wire.check(reply.sizes().length <= order.names.length - next, "too many blocks");
      long at = 0;
      for (long size : reply.sizes()) {
        Wire.check(size >= offset, "a wrong block size");
        int length = (int) Math.min(size - offset, payload.getLength() - at);
        sink.add(payload, at, length);
        counters.bytesFetched().inc(length);
        at += length;
        offset += length;
        if (offset == size) {
          deliver(sink.finish());
        }
      }
      if (next == order.names.length) {
        end(false);
      } else if (reply.status() == Wire.Status.PAUSED) {
        ask();
      }
    } catch (IOException | RuntimeException | Error e) {
      LOG.warn("Spark's transport takes over a fetch: {}", e.toString());
      broken = true;
      fallBack();
    }
  }

  private void deliver(ManagedBuffer block) {
    offset = 0;
    counters.blocksFetched().inc();
    try {
      order.listener.onBlockFetchSuccess(order.names[next++], block);
    } finally {
      block.release();
    }
  }

  /**
   * Leaves the missing blocks to Spark's transport, which retries and reports as it always does.
   */
  void fallBack() {
    enqueue(
        () -> {
          String[] missing;
          synchronized (this) {
            if (!end(true) || next == order.names.length) {
              return;
            }
            missing = Arrays.copyOfRange(order.names, next, order.names.length);
          }
          order.fallback.accept(missing);
        });
  }

  /** For when nobody wants the blocks any more. */
  void cancel() {
    end(true);
  }

  private synchronized boolean end(boolean early) {
    if (!ended.complete(true)) {
      return false;
    }
    connection.remove(this, early);
    sink.discard();
    counters.pendingFetches().dec();
    return true;
  }
}
