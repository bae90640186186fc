package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Table.Maker;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;

/**
 * The cost of a message on a worker that holds much, against one that holds little. One thread
 * drives both workers, so the cost is that of sending and receiving together.
 */
final class ScaleRows {
  private static final int FEW = 100;
  private static final int MANY = 100_000;
  private static final int ENDPOINTS = 1_000;
  private static final int BYTES = 8;

  private enum Kind {
    /** Each receive has a tag of its own, and the oldest is matched next. */
    TAG,
    /** The same, but any may be matched next. */
    RANDOM_TAG,
    STREAM,
    AM
  }

  private final Kind kind;
  private final PinionSide sender;
  private final Endpoint[] from;
  private final Endpoint[] to;
  private final Request<?>[] receives;
  private final SplittableRandom random = new SplittableRandom(1);
  private int oldest;

  private ScaleRows(Scope row, Kind kind, int outstanding, int endpoints) {
    this.kind = kind;
    Scope scope = new Scope(BYTES);
    row.own(scope::close);
    sender = PinionSide.connected(scope, Side.Memory.PINNED).first();
    from = new Endpoint[endpoints];
    to = new Endpoint[endpoints];
    for (int i = 0; i < endpoints; i++) {
      List<Endpoint> ends = sender.connect();
      from[i] = ends.get(0);
      to[i] = ends.get(1);
    }
    receives = new Request<?>[outstanding];
    for (int slot = 0; slot < outstanding; slot++) {
      receives[slot] = receive(slot);
    }
  }

  static void addTo(Table table) {
    table.against("Pinion with 100 outstanding", 0.5);
    table.add("tag", UNSIZED, steady(Kind.TAG, MANY, 1), steady(Kind.TAG, FEW, 1));
    table.add(
        "tag-any-order",
        UNSIZED,
        steady(Kind.RANDOM_TAG, MANY, 1),
        steady(Kind.RANDOM_TAG, FEW, 1));
    table.add(
        "tag-1000-endpoints",
        UNSIZED,
        steady(Kind.TAG, MANY, ENDPOINTS),
        steady(Kind.TAG, FEW, ENDPOINTS));
    table.add("stream", UNSIZED, steady(Kind.STREAM, MANY, 1), steady(Kind.STREAM, FEW, 1));
    table.add("am", UNSIZED, steady(Kind.AM, MANY, 1), steady(Kind.AM, FEW, 1));
    table.add("sends", UNSIZED, bursts(MANY), bursts(FEW));
    table.against("Pinion with 1 endpoint", 0.5);
    table.add(
        "endpoints",
        UNSIZED,
        steady(Kind.TAG, ENDPOINTS, ENDPOINTS),
        steady(Kind.TAG, ENDPOINTS, 1));
  }

  /** So many receives are always posted: each message ends one, which is then posted again. */
  private static Maker<Loop> steady(Kind kind, int outstanding, int endpoints) {
    return Table.loop(
        scope -> new ScaleRows(scope, kind, outstanding, endpoints), ScaleRows::passOne);
  }

  /** So many sends are posted before the receiver reads any. */
  private static Maker<Loop> bursts(int outstanding) {
    return scope -> {
      Loop loop = Loop.of(new ScaleRows(scope, Kind.TAG, outstanding, 1), ScaleRows::passAll);
      return times -> loop.time(times) / outstanding;
    };
  }

  private void passOne() {
    int slot = kind == Kind.RANDOM_TAG ? random.nextInt(receives.length) : oldest;
    oldest = slot + 1 == receives.length ? 0 : slot + 1;
    complete(slot, send(slot));
  }

  private void passAll() {
    List<Request<?>> sends = new ArrayList<>(receives.length);
    for (int slot = 0; slot < receives.length; slot++) {
      sends.add(send(slot));
    }
    for (int slot = 0; slot < receives.length; slot++) {
      complete(slot, sends.get(slot));
    }
  }

  private void complete(int slot, Request<?> send) {
    sender.finish(send);
    if (receives[slot].await() instanceof AmMessage message) {
      message.close();
    }
    receives[slot] = receive(slot);
  }

  private Request<?> send(int slot) {
    Endpoint endpoint = from[slot % from.length];
    return switch (kind) {
      case TAG, RANDOM_TAG -> endpoint.tagSend(sender.source, Tag.of(slot));
      case STREAM -> endpoint.streamSend(sender.source);
      case AM -> endpoint.amSend(sender.source);
    };
  }

  private Request<?> receive(int slot) {
    Endpoint endpoint = to[slot % to.length];
    return switch (kind) {
      case TAG, RANDOM_TAG -> endpoint.tagRecv(sender.other.target, Tag.of(slot));
      case STREAM -> endpoint.streamRecv(sender.other.target);
      case AM -> endpoint.amRecv();
    };
  }
}
