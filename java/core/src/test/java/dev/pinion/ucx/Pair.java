package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;

import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.IntFunction;
import java.util.function.UnaryOperator;

/** Two workers of this process, connected through a listener. */
final class Pair implements AutoCloseable {
  static final Duration PATIENCE = Duration.ofSeconds(30);
  static final InetSocketAddress ANY_PORT = loopback(0);
  static final Tag TAG = Tag.of(7);

  final Context context;
  final Worker serverWorker;
  final Worker clientWorker;
  final Listener listener;
  final Endpoint server;
  final Endpoint client;

  /** The ways to drive a worker and to carry its traffic. */
  enum Kind {
    THREAD,
    POLLING_THREAD,
    CALLER,
    DELAYED,
    TCP;

    Pair open() {
      Context.Builder context = Context.builder();
      return new Pair(
          this == TCP ? context.config("TLS", "^sm,self") : context,
          worker ->
              switch (this) {
                case DELAYED -> worker.delayedSubmission(true);
                case TCP -> worker;
                default -> worker.progressMode(ProgressMode.valueOf(name()));
              });
    }
  }

  Pair() {
    this(UnaryOperator.identity());
  }

  Pair(UnaryOperator<Worker.Builder> settings) {
    this(Context.builder(), settings);
  }

  Pair(Context.Builder builder, UnaryOperator<Worker.Builder> settings) {
    context = builder.build();
    serverWorker = settings.apply(context.workerBuilder()).build();
    clientWorker = settings.apply(context.workerBuilder()).build();
    CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
    listener = serverWorker.listen(ANY_PORT, request -> accepted.complete(request.accept()));
    client = clientWorker.connect(listener.address());
    driveUntil(accepted::isDone);
    server = accepted.join();
    await(client.flush());
    await(server.flush());
  }

  /** Waits for a request, which without progress threads takes driving both workers. */
  <T> T await(Request<T> request) {
    if (serverWorker.progressMode() == ProgressMode.CALLER) {
      driveUntil(request::isCompleted);
    }
    return request.await(PATIENCE);
  }

  void driveUntil(BooleanSupplier condition) {
    eventually(
        () -> {
          boolean advanced = serverWorker.progressMode() == ProgressMode.CALLER;
          while (advanced && !condition.getAsBoolean()) {
            advanced = serverWorker.progress() | clientWorker.progress();
          }
          return condition.getAsBoolean();
        });
  }

  static <T> List<T> times(int count, IntFunction<T> make) {
    List<T> made = new ArrayList<>();
    for (int i = 0; i < count; i++) {
      made.add(make.apply(i));
    }
    return made;
  }

  @Override
  public void close() {
    clientWorker.close(Duration.ZERO);
    serverWorker.close(Duration.ZERO);
    context.close();
  }
}
