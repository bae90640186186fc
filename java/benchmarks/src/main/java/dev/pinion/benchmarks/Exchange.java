package dev.pinion.benchmarks;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.function.IntFunction;
import java.util.function.LongSupplier;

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

  long tag(int thread, int slot) {
    return 2L * thread + (slot == ack ? 1 : 0);
  }

  void run(IntFunction<Link> links) throws InterruptedException {
    LongSupplier total =
        Meter.start(
            threads,
            thread -> {
              Link link = links.apply(thread);
              return pingPong ? () -> roundTrip(link) : () -> window(link);
            });
    if (server) {
      Meter.measure(total);
    }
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
