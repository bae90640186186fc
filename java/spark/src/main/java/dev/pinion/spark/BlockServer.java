package dev.pinion.spark;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.ConnectionRequest;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Request;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Serves this executor's map outputs to the holders of its token. Each client's asks are answered
 * in order, a few messages ahead of what it has received, so a slow one holds little memory.
 */
final class BlockServer {
  private static final Logger LOG = LoggerFactory.getLogger(BlockServer.class);

  /**
   * Nothing more is read for a client while this much is on its way to it. With more, a message has
   * left the processor's cache by the time that it is sent.
   */
  private static final long WINDOW_BYTES = 6 << 20;

  /** With this much on its way to all clients, each gets one message at a time. */
  private static final long SHARED_WINDOW_BYTES = 64 << 20;

  final Map<Endpoint, Session> sessions = new ConcurrentHashMap<>();
  private final AtomicLong allSendingBytes = new AtomicLong();
  private final UUID token;
  private final MapOutputs outputs;
  private final Executor readers;
  private final Counters counters;

  BlockServer(UUID token, MapOutputs outputs, Executor readers, Counters counters) {
    this.token = token;
    this.outputs = outputs;
    this.readers = readers;
    this.counters = counters;
  }

  void accept(ConnectionRequest request) {
    Endpoint endpoint = request.accept();
    Session session = new Session(endpoint);
    sessions.put(endpoint, session);
    endpoint.onClose(error -> session.close());
  }

  void receive(AmMessage message) {
    Session session = message.endpoint().map(sessions::get).orElse(null);
    try (message) {
      if (session != null) {
        session.receive((HostMemoryBuffer) message.buffer());
      }
    }
  }

  /** Drops the clients that take no replies, and those that have never shown the token. */
  void dropSilent(long nanos) {
    sessions.values().stream().filter(session -> session.isSilent(nanos)).forEach(Session::close);
  }

  /** One client. */
  final class Session {
    private final Endpoint endpoint;
    private final Map<Long, Answer> answers = new LinkedHashMap<>();

    /** The numbers of the replies that are on their way, or have failed. */
    private final SortedSet<Long> sending = new TreeSet<>();

    private long heardAt = System.nanoTime();
    private long replies;
    private long sendingBytes;
    private boolean reading;
    private boolean known;

    Session(Endpoint endpoint) {
      this.endpoint = endpoint;
    }

    private void receive(HostMemoryBuffer bytes) {
      try {
        Wire.Ask ask = Wire.Ask.decode(bytes.asByteBuffer().order(ByteOrder.BIG_ENDIAN));
        Wire.check(ask.token().equals(token), "the token of another application or executor");
        add(ask);
      } catch (IllegalArgumentException e) {
        LOG.warn("Dropping {}: {}", endpoint, e.getMessage());
        close();
      }
    }

    private synchronized void add(Wire.Ask ask) {
      known = true;
      answers.remove(ask.fetch());
      if (!ask.blocks().isEmpty()) {
        answers.put(ask.fetch(), new Answer(ask, outputs));
        schedule();
      }
    }

    /** A reader starts once half the window is free and fills it, so that few need waking. */
    private synchronized void schedule() {
      if (!reading && sendingBytes <= WINDOW_BYTES / 2 && nextAnswer() != null) {
        reading = true;
        readers.execute(this::fill);
      }
    }

    private synchronized @Nullable Answer nextAnswer() {
      boolean room =
          sending.isEmpty()
              || sendingBytes < WINDOW_BYTES && allSendingBytes.get() < SHARED_WINDOW_BYTES;
      return room && !answers.isEmpty() ? answers.values().iterator().next() : null;
    }

    private void fill() {
      try {
        while (true) {
          Answer answer;
          synchronized (this) {
            answer = nextAnswer();
            if (answer == null) {
              reading = false;
              return;
            }
          }
          send(answer, answer.next(replies));
        }
      } catch (RuntimeException | Error e) {
        fail(e);
      }
    }

    private void send(Answer answer, Answer.Message message) {
      Wire.Reply reply = message.reply();
      try (HostMemoryBuffer payload = message.payload()) {
        long length = payload.getLength();
        Request<Void> request = endpoint.amSend(payload, reply.options());
        synchronized (this) {
          if (sending.isEmpty()) {
            heardAt = System.nanoTime();
          }
          sending.add(replies++);
          sendingBytes += length;
          if (message.last()) {
            answers.remove(answer.ask.fetch(), answer);
          }
        }
        allSendingBytes.addAndGet(length);
        counters.pendingSends().inc();
        request.onCompletion((nothing, failure) -> ended(reply, length, failure == null));
      }
    }

    private void ended(Wire.Reply reply, long length, boolean delivered) {
      allSendingBytes.addAndGet(-length);
      counters.pendingSends().dec();
      if (!delivered) {
        close();
        return;
      }
      counters.bytesServed().inc(reply.status() == Wire.Status.FAILED ? 0 : length);
      counters.messagesServed().inc();
      long intact;
      synchronized (this) {
        sending.remove(reply.number());
        sendingBytes -= length;
        heardAt = System.nanoTime();
        intact = sending.isEmpty() ? replies : sending.first();
        if (sendingBytes > WINDOW_BYTES / 2) {
          return;
        }
      }
      try {
        endpoint.amSend(new byte[0], Wire.confirmation(intact));
      } catch (RuntimeException | Error e) {
        fail(e);
      }
      schedule();
    }

    private void fail(Throwable cause) {
      if (sessions.containsKey(endpoint) && endpoint.isAlive()) {
        LOG.warn("Dropping {}", endpoint, cause);
      }
      close();
    }

    private synchronized boolean isSilent(long nanos) {
      return (!sending.isEmpty() || !known) && System.nanoTime() - heardAt > nanos;
    }

    void close() {
      sessions.remove(endpoint);
      synchronized (this) {
        answers.clear();
      }
      endpoint.closeAsync(Duration.ZERO);
    }
  }
}
