package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.Table.ALL;
import static dev.pinion.benchmarks.sweep.Table.ENDS;
import static dev.pinion.benchmarks.sweep.Table.SMALL;
import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Loop.Step;
import dev.pinion.benchmarks.sweep.Side.Flow;
import dev.pinion.benchmarks.sweep.Side.Pair;
import dev.pinion.benchmarks.sweep.Table.Maker;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Every libfabric operation on the tcp provider, beside a bare socket with the same traffic. */
final class FabricRows {
  private static final int WINDOW = 64;
  private static final Consumer<FabricSide> NOTHING = side -> {};

  /** Longer than Pinion's threads spin, so that they take no core from the peer's turn. */
  private static final long SETTLE_MILLIS = 2;

  private FabricRows() {}

  static void addTo(Table table) {
    table.against("bare TCP socket", Table.LIMIT);
    Step<SocketSide> send = SocketSide::send;
    Step<SocketSide> receive = SocketSide::receive;
    Step<SocketSide> signal = SocketSide::signal;
    Step<SocketSide> awaitSignal = SocketSide::awaitSignal;
    table.add(
        "send", ALL, FabricRows::pingPong, Lockstep.pingPong(SocketSide::connected, send, receive));
    table.add(
        "send-window",
        SMALL,
        FabricRows::windows,
        Lockstep.of(
            SocketSide::connected,
            Flow.THERE,
            WINDOW,
            send.repeated(WINDOW).then(awaitSignal),
            receive.repeated(WINDOW).then(signal)));
    Maker<Loop> write =
        Lockstep.of(
            SocketSide::connected, Flow.THERE, 1, send.then(awaitSignal), receive.then(signal));
    table.add("write", ALL, oneSided(Flow.THERE, side -> side.write(false)), write);
    table.add(
        "write-inline", new int[] {3, 111}, oneSided(Flow.THERE, side -> side.write(true)), write);
    table.add(
        "read",
        ALL,
        oneSided(Flow.BACK, FabricSide::read),
        Lockstep.of(
            SocketSide::connected, Flow.BACK, 1, signal.then(receive), awaitSignal.then(send)));

    Maker<Loop> connect =
        Table.loop(scope -> scope.own(SocketSide.listen()), SocketSide::connectAndClose);
    table.add("connect", UNSIZED, call(FabricSide::connectAndClose), connect);
    table.add("exchange", UNSIZED, call(FabricSide::exchange), connect);
    table.add("open", UNSIZED, call(side -> FabricSide.open(2).close()), null);
    table.add("register", ENDS, call(side -> side.fabric.register(side.source).close()), null);
    table.add("allocate", ENDS, call(side -> side.fabric.allocate(side.size).close()), null);
  }

  private static Maker<Loop> call(Step<FabricSide> step) {
    return Table.loop(scope -> FabricSide.connected(scope).first(), step);
  }

  private static Loop pingPong(Scope scope) throws Exception {
    Pair<FabricSide> pair = FabricSide.connected(scope);
    FabricSide second = pair.second();
    second.next =
        () -> {
          second.send();
          second.receive();
        };
    second.receive();
    return chain(pair, Flow.BOTH, 2, FabricSide::send, FabricSide::receive);
  }

  private static Loop windows(Scope scope) throws Exception {
    Pair<FabricSide> pair = FabricSide.connected(scope);
    FabricSide second = pair.second();
    int[] received = {0};
    second.next =
        () -> {
          second.receive();
          if (++received[0] % WINDOW == 0) {
            second.signal();
          }
        };
    window(FabricSide::receive).accept(second);
    return chain(pair, Flow.THERE, WINDOW, window(FabricSide::send), FabricSide::awaitSignal);
  }

  private static Consumer<FabricSide> window(Consumer<FabricSide> post) {
    return side -> {
      for (int i = 0; i < WINDOW; i++) {
        post.accept(side);
      }
    };
  }

  private static Maker<Loop> oneSided(Flow flow, Consumer<FabricSide> post) {
    return scope -> chain(FabricSide.connected(scope), flow, 1, post, NOTHING);
  }

  /**
   * The first side posts, prepares for the answer, and does so again from the answer's handler. The
   * first round wakes the threads, and is not timed.
   */
  private static Loop chain(
      Pair<FabricSide> pair,
      Flow flow,
      int operations,
      Consumer<FabricSide> post,
      Consumer<FabricSide> prepare) {
    FabricSide first = pair.first();
    Consumer<FabricSide> round = post.andThen(prepare);
    Loop loop =
        times -> {
          CompletableFuture<Long> elapsed = new CompletableFuture<>();
          first.next =
              new Runnable() {
                private int answers;
                private long start;

                @Override
                public void run() {
                  start = answers == 0 ? System.nanoTime() : start;
                  if (answers++ < times) {
                    round.accept(first);
                  } else {
                    elapsed.complete(System.nanoTime() - start);
                  }
                }
              };
          round.accept(first);
          double nanos = elapsed.get(30, TimeUnit.SECONDS);
          Thread.sleep(SETTLE_MILLIS);
          return nanos / operations;
        };
    return Side.verified(pair, flow, loop);
  }
}
