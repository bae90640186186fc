package dev.pinion.spark;

import dev.pinion.memory.MemoryBuffer;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.AmOptions;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Worker;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Queue;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Keeps one connection to each executor that blocks are fetched from. Any thread may use it. */
final class BlockClient {
  private static final Logger LOG = LoggerFactory.getLogger(BlockClient.class);
  private static final AmOptions ASK = AmOptions.DEFAULT.withCallback(Wire.ASK);

  /** How long an executor that UCX has never reached is left to Spark's transport. */
  private static final long RETRY_NANOS = TimeUnit.MINUTES.toNanos(1);

  private final Worker worker;
  private final Callable<Map<?, ?>> directory;
  private final Counters counters;
  private final Map<String, Connection> byExecutor = new ConcurrentHashMap<>();
  private final Map<Endpoint, Connection> byEndpoint = new ConcurrentHashMap<>();
  private final Map<String, Long> retryAt = new ConcurrentHashMap<>();
  private final Map<Object, Object> listed = new ConcurrentHashMap<>();
  private volatile boolean closed;

  private record Held(Wire.Reply reply, MemoryBuffer payload) {}

  BlockClient(Worker worker, Callable<Map<?, ?>> directory, Counters counters) {
    this.worker = worker;
    this.directory = directory;
    this.counters = counters;
  }

  /** Returns a connection, or null if UCX is not to be used. It may wait for the driver. */
  @Nullable Connection connect(String executor) {
    Connection known = byExecutor.get(executor);
    return known != null ? known : open(executor);
  }

  private synchronized @Nullable Connection open(String executor) {
    Connection known = byExecutor.get(executor);
    Long retry = retryAt.get(executor);
    if (known != null || closed || retry != null && System.nanoTime() - retry < 0) {
      return known;
    }
    try {
      if (!listed.containsKey(executor)) {
        Map<?, ?> fresh = directory.call();
        listed.clear();
        listed.putAll(fresh);
      }
      // An entry is used once, so that the driver is asked whether a lost executor still lives.
      if (listed.remove(executor) instanceof String entry) {
        Peer peer = Peer.decode(entry);
        Connection made = new Connection(executor, peer.token(), worker.connect(peer.address()));
        byExecutor.put(executor, made);
        byEndpoint.put(made.endpoint, made);
        counters.connections().inc();
        made.endpoint.onClose(error -> made.drop(error.map(Throwable::toString).orElse("closed")));
        return made;
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return null;
    } catch (Exception e) {
      LOG.warn("Cannot connect to executor {} over UCX: {}", executor, e.toString());
    }
    retryAt.put(executor, System.nanoTime() + RETRY_NANOS);
    return null;
  }

  void receive(AmMessage message) {
    handle(message, Connection::hold);
  }

  void confirm(AmMessage message) {
    handle(message, Connection::deliver);
  }

  private void handle(AmMessage message, BiConsumer<Connection, AmMessage> step) {
    Connection connection = message.endpoint().map(byEndpoint::get).orElse(null);
    try (message) {
      if (connection != null) {
        step.accept(connection, message);
      }
    } catch (IllegalArgumentException e) {
      Objects.requireNonNull(connection).drop(e.toString());
    }
  }

  /** Drops the connections that owe a reply. UCX itself does not notice a peer that has stopped. */
  void dropSilent(long nanos) {
    for (Connection connection : byEndpoint.values()) {
      if (connection.isSilent(nanos)) {
        connection.drop("no reply within spark.pinion.shuffle.timeout");
      }
    }
    retryAt.values().removeIf(retry -> System.nanoTime() - retry >= 0);
  }

  void close() {
    closed = true;
    byEndpoint.values().forEach(connection -> connection.drop("this executor is stopping"));
  }

  /** The fetches from one executor. It calls neither a fetch nor UCX under its lock. */
  final class Connection {
    private final String executor;
    private final UUID token;
    private final Endpoint endpoint;
    private final Map<Long, Fetch> fetches = new HashMap<>();
    private final Queue<Held> unconfirmed = new ArrayDeque<>();
    private long heardAt;
    private long replies;
    private boolean dropped;

    private Connection(String executor, UUID token, Endpoint endpoint) {
      this.executor = executor;
      this.token = token;
      this.endpoint = endpoint;
    }

    /** Asks for a fetch's blocks. Returns false if the connection was lost before. */
    boolean ask(Fetch fetch, long offset, long budget, List<Block> blocks) {
      synchronized (this) {
        if (dropped) {
          return false;
        }
        if (fetches.isEmpty()) {
          heardAt = System.nanoTime();
        }
        fetches.put(fetch.id, fetch);
      }
      send(new Wire.Ask(token, fetch.id, offset, budget, blocks));
      return true;
    }

    /** Forgets a fetch, and with {@code cancel} tells the server to send no more of it. */
    void remove(Fetch fetch, boolean cancel) {
      boolean pending;
      synchronized (this) {
        pending = fetches.remove(fetch.id) != null;
      }
      if (pending && cancel) {
        send(new Wire.Ask(token, fetch.id, 0, 1, List.of()));
      }
    }

    /** A send that fails later has ended the endpoint, which drops the connection. */
    private void send(Wire.Ask ask) {
      try {
        endpoint.amSend(ask.encode(), ASK);
      } catch (RuntimeException | OutOfMemoryError e) {
        drop(e.toString());
      }
    }

    private synchronized void hold(AmMessage message) {
      Wire.Reply reply = Wire.Reply.decode(ByteBuffer.wrap(message.header()));
      Wire.check(reply.number() == replies++, "overtaken one that was lost");
      heardAt = System.nanoTime();
      if (fetches.containsKey(reply.fetch())) {
        message.buffer().incRefCount();
        unconfirmed.add(new Held(reply, message.buffer()));
      }
    }

    private void deliver(AmMessage confirmation) {
      long confirmed = Wire.confirmedReplies(confirmation.header());
      while (true) {
        Held held;
        Fetch fetch;
        synchronized (this) {
          Wire.check(confirmed <= replies, "confirmed one that was lost");
          if (unconfirmed.isEmpty() || unconfirmed.element().reply.number() >= confirmed) {
            return;
          }
          held = unconfirmed.remove();
          fetch = fetches.get(held.reply.fetch());
        }
        try (MemoryBuffer payload = held.payload) {
          if (fetch != null) {
            fetch.receive(held.reply, payload);
          }
        }
      }
    }

    private synchronized boolean isSilent(long nanos) {
      return !(fetches.isEmpty() && unconfirmed.isEmpty()) && System.nanoTime() - heardAt > nanos;
    }

    private void drop(String reason) {
      List<Fetch> lost;
      synchronized (this) {
        if (dropped) {
          return;
        }
        dropped = true;
        lost = List.copyOf(fetches.values());
        fetches.clear();
        unconfirmed.forEach(held -> held.payload.close());
        unconfirmed.clear();
        if (replies == 0) {
          retryAt.put(executor, System.nanoTime() + RETRY_NANOS);
        }
      }
      byExecutor.remove(executor, this);
      byEndpoint.remove(endpoint);
      counters.connections().dec();
      if (!closed && !lost.isEmpty()) {
        counters.connectionsLost().inc();
        LOG.warn("Lost UCX to executor {}, so Spark's transport takes over: {}", executor, reason);
      }
      lost.forEach(Fetch::fallBack);
      endpoint.closeAsync(Duration.ZERO);
    }
  }
}
