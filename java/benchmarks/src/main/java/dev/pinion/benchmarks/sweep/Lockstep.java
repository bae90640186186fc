package dev.pinion.benchmarks.sweep;

import dev.pinion.benchmarks.sweep.Loop.Step;
import dev.pinion.benchmarks.sweep.Side.Flow;
import dev.pinion.benchmarks.sweep.Side.Pair;
import dev.pinion.benchmarks.sweep.Table.Maker;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;

/** Runs the two sides of a connection on two threads, for the same number of steps. */
final class Lockstep {
  private static final ExecutorService SECOND = Executors.newSingleThreadExecutor();

  private Lockstep() {}

  /** Starts work on the second thread. Its failure ends the process: the first may be spinning. */
  static <T> Future<T> beside(Callable<T> work) {
    return SECOND.submit(
        () -> {
          try {
            return work.call();
          } catch (Exception | Error e) {
            Thread.getDefaultUncaughtExceptionHandler()
                .uncaughtException(Thread.currentThread(), e);
            throw e;
          }
        });
  }

  /** Gives this thread and the second one half of the cores each, until the row ends. */
  static void keepApart(Scope scope) throws Exception {
    scope.shared(
        row -> {
          Cores.FIRST_HALF.enter();
          SECOND.submit(Lockstep::enterSecondHalf).get();
          return row.<AutoCloseable>own(Cores.ALL::enter);
        });
  }

  private static Cores enterSecondHalf() throws Exception {
    Cores.SECOND_HALF.enter();
    return Cores.SECOND_HALF;
  }

  /** The sides answer each other, and one way is timed. */
  static <S extends Side> Maker<Loop> pingPong(
      Maker<Pair<S>> sides, Step<S> send, Step<S> receive) {
    return of(sides, Flow.BOTH, 2, send.then(receive), receive.then(send));
  }

  /** Each side repeats its step, and the two steps together make so many {@code operations}. */
  static <S extends Side> Maker<Loop> of(
      Maker<Pair<S>> sides, Flow flow, int operations, Step<S> first, Step<S> second) {
    return scope -> {
      Pair<S> pair = sides.make(scope);
      keepApart(scope);
      return Side.verified(
          pair,
          flow,
          times -> {
            AtomicInteger arrivals = new AtomicInteger();
            Future<?> other = beside(() -> run(pair.second(), second, times, arrivals));
            double nanos = run(pair.first(), first, times, arrivals);
            other.get();
            return nanos / operations;
          });
    };
  }

  private static <S extends Side> double run(
      S side, Step<S> step, int times, AtomicInteger arrivals) throws Exception {
    arrivals.incrementAndGet();
    while (arrivals.get() < 2) {
      Thread.yield();
    }
    double nanos = Loop.of(side, step).time(times);
    arrivals.incrementAndGet();
    while (arrivals.get() < 4) {
      side.progress();
    }
    return nanos;
  }
}
