package dev.pinion.benchmarks.sweep;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Collects a suite's rows. Nothing is set up until a row is timed. */
final class Table {
  /** Level with the peer, less the noise between two timings. */
  static final double LEVEL = 0.95;

  /** The other side is a limit, and the ratio is only reported. */
  static final double LIMIT = 0;

  static final int[] UNSIZED = {0};
  static final int[] SMALL = {3, 777};
  static final int[] ENDS = {3, (5 << 20) + 1};
  static final int[] SOME = {3, 9 << 10, (5 << 20) + 1};
  static final int[] ALL = {3, 777, 9 << 10, 300 << 10, (5 << 20) + 1};

  final List<Row> rows = new ArrayList<>();
  private String peer = "";
  private double target;

  /** Sets something up for a row. */
  interface Maker<T> {
    T make(Scope scope) throws Exception;
  }

  /** Names the peer and the target of the rows that follow. */
  void against(String newPeer, double newTarget) {
    peer = newPeer;
    target = newTarget;
  }

  /** Gives the rows that follow no peer, and a time to stay under. */
  void under(double nanos) {
    against("", nanos);
  }

  void add(String operation, int[] sizes, Maker<Loop> pinion, @Nullable Maker<Loop> theirs) {
    for (int size : sizes) {
      boolean judged = theirs != null || peer.isEmpty();
      Duel duel = new Duel(pinion, theirs);
      rows.add(new Row(operation, size, judged ? peer : "", judged ? target : 0, duel));
    }
  }

  /** Adds rows whose contenders each repeat a step on a fixture of their own. */
  <F> void add(
      String operation,
      int[] sizes,
      Maker<F> fixture,
      Loop.Step<F> pinion,
      Loop.@Nullable Step<F> theirs) {
    add(operation, sizes, loop(fixture, pinion), theirs == null ? null : loop(fixture, theirs));
  }

  static <F> Maker<Loop> loop(Maker<F> fixture, Loop.Step<F> step) {
    return scope -> Loop.of(fixture.make(scope), step);
  }
}
