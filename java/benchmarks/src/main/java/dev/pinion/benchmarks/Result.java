package dev.pinion.benchmarks;

/**
 * Pinion's cost beside a peer's. With a peer, the target is the least ratio of its cost to
 * Pinion's; with none, the most that Pinion may cost. A target of 0 is none.
 */
record Result(
    String name, int java, Unit unit, double cost, String peer, double peerCost, double target) {
  boolean hasPeer() {
    return !peer.isEmpty();
  }

  double ratio() {
    return peerCost / cost;
  }

  /** How many times faster Pinion must get to meet the target or, with none, to match the peer. */
  double gap() {
    if (hasPeer()) {
      return (target > 0 ? target : 1) / ratio();
    }
    return target > 0 ? cost / target : 0;
  }

  String shownTarget() {
    if (target == 0) {
      return "";
    }
    return hasPeer() ? Unit.round(target) + "x" : "<" + unit.show(target);
  }
}
