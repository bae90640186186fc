package dev.pinion.soak;

import static dev.pinion.testing.Checks.loopback;
import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.soak.UcxPeer.Transport;
import dev.pinion.testing.Soak;
import dev.pinion.testing.Usage;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.Worker;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/** Memory, descriptors and threads level off under many messages and connections. */
class UcxLoadTest {
  private static final Duration PATIENCE = Duration.ofSeconds(30);
  private static final Tag TAG = Tag.of(1);
  private static final int ROUNDS = 20;
  private static final int WINDOW = 50;

  private static void report(Class<?> main, String... args) throws InterruptedException {
    Usage.jvm(main, args)
        .deadline(Duration.ofMinutes(Soak.size(2, 10)))
        .run()
        .assertSuccess()
        .lines()
        .filter(line -> line.startsWith("UCX load"))
        .forEach(System.out::println);
  }

  @Test
  void messagesAndConnectionsLeaveNothingBehind() throws Exception {
    report(Churn.class, "" + Soak.size(1000, 10_000), "" + Soak.size(5_000_000, 100_000_000));
  }

  @Test
  void oneWorkerHoldsAThousandEndpoints() throws Exception {
    report(Crowd.class);
  }

  /** Two workers, and the means to connect them. */
  private static final class Workers implements AutoCloseable {
    private final Context context;
    private final Worker server;
    private final Worker client;
    private final Listener listener;
    private final BlockingQueue<Endpoint> accepted = new LinkedBlockingQueue<>();

    Workers(Transport transport) {
      context = transport.context().build();
      server = context.createWorker();
      client = context.createWorker();
      listener = server.listen(loopback(0), request -> accepted.add(request.accept()));
    }

    Connection connect(boolean byAddress) throws InterruptedException {
      return byAddress
          ? new Connection(client.connect(server.address()), server.connect(client.address()))
          : new Connection(client.connect(listener.address()), accepted.poll(30, TimeUnit.SECONDS));
    }

    @Override
    public void close() {
      client.close();
      server.close();
      context.close();
    }
  }

  private record Connection(Endpoint near, Endpoint far) implements AutoCloseable {
    /** Sends numbered messages in windows. Most are tagged; the other kinds take their turns. */
    void send(long messages, HostMemoryBuffer out, HostMemoryBuffer in) {
      List<Request<?>> requests = new ArrayList<>();
      for (long window = 0; window < messages / WINDOW; window++) {
        long kind = window % 8;
        for (int i = 0; i < WINDOW; i++) {
          out.setLong(8 * i, window + i);
          requests.add(
              kind == 1
                  ? near.streamSend(out, 8 * i, 8)
                  : kind == 2 ? near.amSend(out, 8 * i, 8) : near.tagSend(out, 8 * i, 8, TAG));
        }
        for (int i = 0; i < WINDOW; i++) {
          assertEquals(window + i, receive(kind, in));
        }
        Request.awaitAll(requests, PATIENCE);
        requests.clear();
      }
    }

    private long receive(long kind, HostMemoryBuffer in) {
      if (kind == 2) {
        try (AmMessage message = far.amRecv().await(PATIENCE)) {
          return ((HostMemoryBuffer) message.buffer()).getLong(0);
        }
      }
      (kind == 1 ? far.streamRecv(in) : far.tagRecv(in, TAG)).await(PATIENCE);
      return in.getLong(0);
    }

    /** Leaves the close a key, idle receives and an unclaimed message to clear away. */
    void litter() {
      try (HostMemoryBuffer buffer = HostMemoryBuffer.allocate(20_000);
          MemoryHandle handle = far.worker().context().register(buffer);
          RemoteKey key = handle.remoteKey()) {
        near.memGet(new byte[20_000], key, 0).await(PATIENCE);
        near.amSend(buffer).await(PATIENCE);
      }
      near.tagRecv(new byte[20_000], TAG);
      far.streamRecv(new byte[20_000]);
    }

    @Override
    public void close() {
      near.close();
      far.close();
    }
  }

  /** Each round also makes and closes a context and its workers. */
  static final class Churn {
    public static void main(String[] args) throws Exception {
      long cycles = Long.parseLong(args[0]);
      long messages = Long.parseLong(args[1]);
      try (Workers shared = new Workers(Transport.SHARED_MEMORY);
          Workers tcp = new Workers(Transport.TCP);
          HostMemoryBuffer out = HostMemoryBuffer.allocate(8 * WINDOW);
          HostMemoryBuffer in = HostMemoryBuffer.allocate(8)) {
        Usage.Round round =
            () -> {
              for (long cycle = 0; cycle < cycles / ROUNDS; cycle++) {
                // TCP is slow, and so has one cycle in five with few messages.
                boolean slow = cycle % 5 == 0;
                try (Connection connection = (slow ? tcp : shared).connect(cycle % 2 == 0)) {
                  connection.send(slow ? 4 * WINDOW : messages / cycles * 5 / 4 - WINDOW, out, in);
                  connection.litter();
                }
              }
              try (Workers brief = new Workers(Transport.SHARED_MEMORY)) {
                brief.connect(false).litter();
              }
            };
        String usage = Usage.assertLevelsOff(ROUNDS, round);
        assertEquals(0, shared.client.inflightRequests() + shared.server.inflightRequests());
        System.out.printf(
            "UCX load: %d messages and %d connect-and-close cycles; %s%n", messages, cycles, usage);
      }
    }
  }

  static final class Crowd {
    public static void main(String[] args) throws Exception {
      try (Workers workers = new Workers(Transport.SHARED_MEMORY)) {
        List<Connection> all = new ArrayList<>();
        while (all.size() < 1000) {
          all.add(workers.connect(all.size() % 4 == 0));
        }
        for (int i = 0; i < all.size(); i++) {
          all.get(i).far.amSend(new byte[0]);
          all.get(i).near.amSend(new byte[i]);
        }
        for (int i = 0; i < all.size(); i++) {
          all.get(i).near.amRecv().await(PATIENCE).close();
          try (AmMessage message = all.get(i).far.amRecv().await(PATIENCE)) {
            assertEquals(i, message.buffer().getLength());
          }
        }
        Usage held = Usage.now();
        long start = System.nanoTime();
        workers.server.close();
        all.forEach(each -> assertEquals(List.of(), each.far.error().stream().toList()));
        System.out.printf(
            "UCX load: two workers held 1000 endpoints each in %s; one closed all in %d ms%n",
            held, (System.nanoTime() - start) / 1_000_000);
      }
    }
  }
}
