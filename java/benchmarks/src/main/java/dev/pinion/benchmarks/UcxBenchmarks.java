package dev.pinion.benchmarks;

import dev.pinion.benchmarks.Benchmark.Goal;
import dev.pinion.benchmarks.Contender.Shape;
import dev.pinion.benchmarks.sweep.Row;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/**
 * The UCX layer's workloads and targets. Pinion runs on its defaults, failure detection included;
 * the peers run without it, which is how they are fastest.
 */
final class UcxBenchmarks {
  private static final long KIB = 1 << 10;
  private static final long MIB = 1 << 20;
  private static final String LATENCY = " size=8";
  private static final String RATE = " size=8 window=64";

  private UcxBenchmarks() {}

  static List<Benchmark> all() {
    List<Benchmark> all = new ArrayList<>();
    String latency = "op=tag mode=caller" + LATENCY;
    all.add(
        new Benchmark(
            "tag-latency",
            "8 B one way, CALLER mode",
            Unit.MICROS,
            pinion(latency),
            new Goal("JUCX", jucx(latency), 2),
            new Goal("UCXX", ucxx(latency), 4),
            new Goal("ucx_perftest", perftest("tag_lat -n 2000000"), 0),
            new Goal("raw UCX", raw(latency), 0)));
    String rate = "op=tag mode=caller" + RATE;
    all.add(
        new Benchmark(
            "tag-rate",
            "8 B in windows of 64, CALLER mode",
            Unit.RATE,
            pinion(rate),
            new Goal("JUCX", jucx(rate), 4),
            new Goal("UCXX", ucxx(rate), 8),
            new Goal("ucx_perftest, sender-timed", perftest("tag_bw -n 10000000 -O 64"), 0),
            new Goal("raw UCX", raw(rate), 0)));

    List<Goal> goals = new ArrayList<>(threaded("op=tag" + LATENCY, 10));
    goals.add(0, new Goal("Pinion, CALLER mode", pinion(latency), 0.5));
    all.add(
        new Benchmark(
            "thread-latency",
            "8 B one way, default mode, await",
            Unit.MICROS,
            pinion("op=tag mode=thread" + LATENCY),
            goals));
    all.add(
        onThread(
            "future-latency",
            "8 B one way, through continuations",
            Unit.MICROS,
            "op=future" + LATENCY));
    all.add(
        onThread(
            "future-rate",
            "8 B in windows of 64, through continuations",
            Unit.RATE,
            "op=future" + RATE));
    all.add(
        onThread(
            "shared-rate",
            "8 B in windows of 64, 8 threads on one worker",
            Unit.RATE,
            "op=tag threads=8" + RATE));

    for (String op : List.of("stream", "am", "multi")) {
      all.add(
          small(
              op + "-latency",
              op.equals("multi") ? "4 frames of 8 B one way" : "8 B one way",
              Unit.MICROS,
              "op=" + op + LATENCY));
    }
    for (String op : List.of("stream", "am", "put", "get")) {
      all.add(small(op + "-rate", "8 B in windows of 64", Unit.RATE, "op=" + op + RATE));
    }
    for (String op : List.of("put", "get")) {
      all.add(
          small(
              op + "-rate-mapped",
              "8 B in windows of 64, on memory that UCX allocated",
              Unit.RATE,
              "mapped=yes op=" + op + RATE));
    }

    for (String mode : List.of("caller", "thread", "polling")) {
      for (long size : new long[] {64 * KIB, MIB, 64 * MIB, 1024 * MIB}) {
        all.add(bandwidth(mode, size));
      }
    }
    String tcp = "op=tag mode=caller tls=tcp size=" + MIB + " window=16";
    all.add(
        new Benchmark(
            "tcp",
            "1 MiB over loopback TCP",
            Unit.bandwidth(MIB),
            pinion(tcp),
            new Goal("UCXX", ucxx(tcp).env("UCX_TLS", "tcp"), 2.5),
            new Goal(
                "Netty epoll",
                Contender.java("case=netty " + tcp, MemoryBenchmarks.WARM_HEAP).as(Shape.PAIR),
                1)));
    Contender plain = pinion(between("plain", "plain", 64 * MIB)).onGpu();
    all.add(
        device(
            "async", "async", 64 * MIB, 100, new Goal("Pinion, plain device memory", plain, 0.6)));
    all.add(device("async", "async", 300 * KIB, 0));
    all.add(device("plain", "plain", 300 * KIB, 0));
    for (String pair : List.of("plain async", "async plain", "host async", "async host")) {
      all.add(device(pair.split(" ")[0], pair.split(" ")[1], 5 * MIB + 8, 0));
    }
    all.add(
        new Benchmark(
            "idle",
            "CPU use of a JVM with an idle, connected worker",
            Unit.PERCENT,
            pinion("op=idle mode=thread" + LATENCY),
            Goal.under(1)));
    return all;
  }

  private static Benchmark small(String name, String description, Unit unit, String arguments) {
    String inline = "mode=caller " + arguments;
    return new Benchmark(
        name,
        description + ", CALLER mode",
        unit,
        pinion(inline),
        new Goal("UCXX", ucxx(inline), 2));
  }

  private static Benchmark onThread(String name, String description, Unit unit, String arguments) {
    return new Benchmark(
        name, description, unit, pinion("mode=thread " + arguments), threaded(arguments, 3));
  }

  private static List<Goal> threaded(String arguments, double target) {
    return List.of(
        new Goal(
            "UCXX, sleeping progress thread", waysToWait("mode=thread " + arguments, 1), target),
        new Goal(
            "UCXX, polling progress thread", waysToWait("mode=polling " + arguments, 4), target));
  }

  private static List<Contender> waysToWait(String arguments, int cores) {
    return Stream.of(
            "submit=direct wait=spin",
            "submit=direct wait=sleep",
            "submit=delayed wait=spin",
            "submit=delayed wait=sleep")
        .map(way -> ucxx(arguments + " " + way).onCores(cores))
        .toList();
  }

  private static Benchmark bandwidth(String mode, long size) {
    long window = window(size);
    String arguments = "op=tag size=" + size + " window=" + window;
    return new Benchmark(
        "bandwidth-" + mode + "-" + Row.amount((int) size),
        "windows of " + window + " distinct buffers",
        Unit.bandwidth(size),
        pinion("mode=" + mode + " " + arguments).onCores(mode.equals("polling") ? 4 : 1),
        new Goal("raw UCX", raw(arguments), 0.9));
  }

  private static String between(String from, String into, long size) {
    return "op=tag mode=caller size=%d window=%d from=%s into=%s"
        .formatted(size, window(size), from, into);
  }

  /** Memory is "host", "plain" from the driver, or "async" from a CUDA pool. */
  private static Benchmark device(
      String from, String into, long size, double target, Goal... more) {
    String arguments = between(from, into, size);
    // On UCX's defaults it takes pool memory for the host's, and aborts.
    Contender peer = ucxx(arguments).env("UCX_MEMTYPE_CACHE", "n").onGpu();
    return new Benchmark(
        "device-" + from + "-" + into + "-" + Row.amount((int) size),
        "from " + from + " into " + into + " memory, in windows of " + window(size),
        Unit.bandwidth(size),
        pinion(arguments).onGpu(),
        Stream.concat(Stream.of(new Goal("UCXX", peer, target)), Stream.of(more)).toList());
  }

  private static long window(long size) {
    return Math.max(1, Math.min(64, 256 * MIB / size));
  }

  private static Contender pinion(String arguments) {
    return Contender.java("case=ucx " + arguments, MemoryBenchmarks.WARM_HEAP).as(Shape.PAIR);
  }

  private static Contender jucx(String arguments) {
    return onLoopback(Contender.java("case=jucx " + arguments, MemoryBenchmarks.WARM_HEAP))
        .env("LD_LIBRARY_PATH", Contender.PEERS.resolve("libucx/lib").toString())
        .env("UCX_ERROR_SIGNALS", "");
  }

  private static Contender ucxx(String arguments) {
    return onLoopback(Contender.peer("bin/ucxx_bench", arguments));
  }

  private static Contender raw(String arguments) {
    return onLoopback(Contender.peer("bin/ucp_bench", arguments));
  }

  private static Contender perftest(String test) {
    return onLoopback(Contender.peer("libucx/bin/ucx_perftest", "-s 8 -t " + test))
        .env("LD_LIBRARY_PATH", Contender.PEERS.resolve("libucx/lib").toString())
        .as(Shape.PERFTEST);
  }

  private static Contender onLoopback(Contender peer) {
    return peer.env("UCX_NET_DEVICES", "lo").as(Shape.PAIR);
  }
}
