package dev.pinion.benchmarks;

import dev.pinion.memory.MemoryBuffer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.function.IntFunction;
import java.util.function.ObjIntConsumer;

/**
 * The traffic between two processes, which {@code exchange.hpp} repeats in C++. The server listens
 * on loopback, receives and measures.
 *
 * <p>Without a window the two sides answer each other's messages. With one, the client sends that
 * many from distinct buffers, and the server acknowledges them.
 */
final class Exchange {
  private final boolean server;
  private final boolean pingPong;
  private final int threads;

  /** The bytes in a message. */
  final long size;

  /** The number of messages in flight, which is also the slot of the acknowledgement. */
  final int ack;

  /** Where the server listens. */
  final InetSocketAddress address;

  /** What one thread has in flight, by slot. */
  interface Link {
    void send(int slot);

    void receive(int slot);

    void await(int slot) throws Exception;

    /** Returns a link whose receives throw if other bytes arrive than were sent. */
    default Link checking() {
      return this;
    }
  }

  Exchange(Options options) {
    server = !options.has("port");
    pingPong = !options.has("window");
    threads = options.number("threads", 1);
    size = options.size("size");
    ack = options.number("window", 2);
    address = new InetSocketAddress(InetAddress.getLoopbackAddress(), options.number("port", 0));
  }

  boolean isServer() {
    return server;
  }

  static void announce(InetSocketAddress listening) {
    System.out.println("port " + listening.getPort());
  }

  /** Where a slot's message lies in a thread's memory. */
  long offset(int slot) {
    return slot * ((size + 255) / 256 * 256);
  }

  long length(int slot) {
    return slot == ack ? Long.BYTES : size;
  }

  /** The memory that a thread needs. */
  long span() {
    return offset(ack) + 256;
  }

  /** Hands each message's part of the memory to an action, with its slot. */
  void forEachSlot(MemoryBuffer memory, ObjIntConsumer<MemoryBuffer> action) {
    for (int slot = 0; slot < ack; slot++) {
      try (MemoryBuffer part = memory.slice(offset(slot), size)) {
        action.accept(part, slot);
      }
    }
  }

  long tag(int thread, int slot) {
    return 2L * thread + (slot == ack ? 1 : 0);
  }

  /** The slot from which the other side sends what this one receives into a slot. */
  int origin(int slot) {
    return pingPong ? 1 : slot;
  }

  /** Whether the server receives a message into this slot. */
  boolean isInbound(int slot) {
    return slot < (pingPong ? 1 : ack);
  }

  void run(IntFunction<Link> links) throws InterruptedException {
    if (!server) {
      Meter.start(threads, thread -> step(links.apply(thread)));
      return;
    }
    Meter.measureAndCheck(
        threads,
        thread -> {
          Link link = links.apply(thread);
          return new Meter.Checked(step(link), () -> step(link.checking()).run());
        });
  }

  private Meter.Step step(Link link) {
    return pingPong ? () -> roundTrip(link) : () -> window(link);
  }

  private int roundTrip(Link link) throws Exception {
    link.receive(0);
    if (!server) {
      link.await(0);
    }
    link.send(1);
    link.await(1);
    if (server) {
      link.await(0);
    }
    return 2;
  }

  private int window(Link link) throws Exception {
    if (!server) {
      link.receive(ack);
    }
    for (int slot = 0; slot < ack; slot++) {
      if (server) {
        link.receive(slot);
      } else {
        link.send(slot);
      }
    }
    for (int slot = 0; slot < ack; slot++) {
      link.await(slot);
    }
    if (server) {
      link.send(ack);
    }
    link.await(ack);
    return ack;
  }
}
