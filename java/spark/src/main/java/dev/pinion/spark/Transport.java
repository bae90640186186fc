package dev.pinion.spark;

import dev.pinion.ucx.Context;
import dev.pinion.ucx.Ucx;
import dev.pinion.ucx.Worker;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;
import org.apache.spark.util.ThreadUtils;

/** An executor's UCX worker, with the server and the client on it. Any thread may use it. */
final class Transport implements AutoCloseable {
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(1);
  private static final int MAX_READERS = 8;
  private static final int IDLE_SECONDS = 60;

  final Peer peer;
  final Counters counters;
  final MapOutputs outputs;
  final BlockServer server;
  final BlockClient client;

  /** For the client's work that blocks: writing downloads, and starting Spark's transport. */
  final ExecutorService background = ThreadUtils.newDaemonCachedThreadPool("pinion-shuffle-fetch");

  private final ExecutorService readers =
      ThreadUtils.newDaemonCachedThreadPool("pinion-shuffle-serve", MAX_READERS, IDLE_SECONDS);
  private final ScheduledExecutorService watchdog =
      ThreadUtils.newDaemonSingleThreadScheduledExecutor("pinion-shuffle-watchdog");
  private final Worker worker;

  /** Listens on a free port of {@code host}. The directory maps executor ids to encoded peers. */
  Transport(
      InetAddress host,
      Settings settings,
      Supplier<IndexShuffleBlockResolver> resolver,
      Callable<Map<?, ?>> directory,
      Counters counters) {
    this.counters = counters;
    try (Context context = tuned(settings).network(host).config(settings.ucx).build()) {
      // An executor's cores belong to its tasks.
      worker =
          context
              .workerBuilder()
              .spin(Duration.ZERO)
              .maxMessageBytes(Wire.MAX_MESSAGE_BYTES)
              .build();
    }
    UUID token = UUID.randomUUID();
    outputs = new MapOutputs(resolver);
    server = new BlockServer(token, outputs, readers, counters);
    client = new BlockClient(worker, directory, counters);
    try {
      worker.registerAmCallback(Wire.ASK, server::receive);
      worker.registerAmCallback(Wire.REPLY, client::receive);
      worker.registerAmCallback(Wire.CONFIRM, client::confirm);
      peer =
          new Peer(worker.listen(new InetSocketAddress(host, 0), server::accept).address(), token);
    } catch (RuntimeException e) {
      worker.close();
      throw e;
    }
    long timeout = settings.timeout.toNanos();
    watchdog.scheduleWithFixedDelay(
        () -> {
          client.dropSilent(timeout);
          server.dropSilent(timeout);
        },
        timeout / 4,
        timeout / 4,
        TimeUnit.NANOSECONDS);
  }

  /**
   * Chooses how the jar's UCX moves a reply. It has one choice for all peers, and no one choice is
   * both fast and safe for TCP and for this host.
   *
   * <p>Over TCP, a write by the sender saves the receiver a copy, and ends with its connection.
   *
   * <p>Between processes, UCX copies directly only if told that a sender may take its memory back
   * unnoticed. {@link Wire}'s confirmations cover that, provided that the receiver reads: a late
   * write would land in memory that has been reused.
   */
  private static Context.Builder tuned(Settings settings) {
    Context.Builder builder = Context.builder();
    boolean ownChoice =
        settings.ucx.keySet().stream().anyMatch(key -> key.matches("(?i).*(SCHEME|PROTOS)\\s*"));
    if (Ucx.library().source() != Ucx.Source.BUNDLED || ownChoice) {
      return builder;
    }
    return settings.fetchesFromThisHost()
        ? builder.config("CMA_MEMORY_INVALIDATE", "y").config("PROTOS", "^rndv/put/*")
        : builder.config("RNDV_SCHEME", "put_zcopy");
  }

  /** Hands pending fetches to Spark's transport. The pools' threads end once they are idle. */
  @Override
  public void close() {
    watchdog.shutdownNow();
    client.close();
    worker.close(CLOSE_TIMEOUT);
    outputs.close();
  }
}
