package dev.pinion.benchmarks.sweep;

import dev.pinion.benchmarks.sweep.Table.Maker;
import java.lang.management.CompilationMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Times Pinion and its peer in short turns, so that a change in the machine's state touches them
 * alike. One thread runs it, and it throws what a contender throws.
 */
public final class Duel {
  private static final long TURN_NANOS = 5_000_000;
  private static final int TURNS = 9;
  private static final int CALM_TURNS = 4;
  private static final long LONGEST_WARM_UP_NANOS = 1_500_000_000;

  private final List<Maker<Loop>> makers;

  Duel(Maker<Loop> pinion, @Nullable Maker<Loop> peer) {
    makers = peer == null ? List.of(pinion) : List.of(pinion, peer);
  }

  /** Returns the median nanoseconds of one operation: Pinion's, then any peer's. */
  List<Double> run(int size) throws Exception {
    Scope scope = new Scope(size);
    List<Runner> runners = new ArrayList<>();
    for (Maker<Loop> maker : makers) {
      runners.add(new Runner(maker.make(scope)));
    }
    warmUp(runners);
    for (int turn = 0; turn < TURNS; turn++) {
      for (Runner runner : runners) {
        runner.samples.add(runner.turn());
      }
    }
    for (Runner runner : runners) {
      runner.loop.verify();
    }
    scope.close();
    return runners.stream().map(r -> r.samples.stream().sorted().toList().get(TURNS / 2)).toList();
  }

  /** Goes on until the turns have their length and the JIT has nothing left to do. */
  private static void warmUp(List<Runner> runners) throws Exception {
    CompilationMXBean compiler = ManagementFactory.getCompilationMXBean();
    long end = System.nanoTime() + LONGEST_WARM_UP_NANOS;
    for (int calm = 0; calm < CALM_TURNS && System.nanoTime() < end; ) {
      long compiled = compiler.getTotalCompilationTime();
      boolean steady = true;
      for (Runner runner : runners) {
        int before = runner.times;
        runner.turn();
        steady &= runner.times <= 2 * before;
      }
      calm = steady && compiler.getTotalCompilationTime() == compiled ? calm + 1 : 0;
    }
  }

  private static final class Runner {
    final Loop loop;
    final List<Double> samples = new ArrayList<>();
    int times = 1;

    Runner(Loop loop) {
      this.loop = loop;
    }

    double turn() throws Exception {
      long start = System.nanoTime();
      double each = loop.time(times) / times;
      long fitting = TURN_NANOS * times / (System.nanoTime() - start);
      times = (int) Math.max(1, Math.min(fitting, 16L * times));
      return each;
    }
  }
}
