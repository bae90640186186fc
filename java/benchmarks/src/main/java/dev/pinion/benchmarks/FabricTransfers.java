package dev.pinion.benchmarks;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint;
import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.fabric.RemoteMemoryRegion;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;

/**
 * Pinion's side of the libfabric benchmarks, with default settings. All traffic is posted from
 * handlers. The server, member 0, counts what arrives.
 */
final class FabricTransfers {
  private static final Duration PATIENCE = Duration.ofSeconds(30);

  private final Exchange exchange;
  private final Fabric fabric;
  private final MemoryRegion memory;
  private final int peer;
  private final AtomicLong total = new AtomicLong();
  private final MessageType type;

  /** What a completion leads to. */
  private volatile MessageType.Handler next = (endpoint, slot, immediate, length) -> {};

  private Runnable readBack = () -> {};

  private FabricTransfers(Options options) {
    exchange = new Exchange(options);
    peer = exchange.isServer() ? 1 : 0;
    InetSocketAddress any = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    fabric = Fabric.open(options.text("provider"), "lo", 1 - peer, Map.of(1 - peer, any));
    // A server never calls its client, so any address does for it.
    fabric.addMember(peer, exchange.isServer() ? fabric.address() : exchange.address);
    memory = fabric.allocate(exchange.span());
    if (exchange.isServer() == options.is("op", "write")) {
      exchange.forEachSlot(memory.buffer(), Pattern::fill);
    }
    MessageType.Handler forward =
        (to, slot, value, length) -> next.completed(to, slot, value, length);
    type = MessageType.named("benchmark").onReceive(forward).onWrite(forward).onRead(forward);
  }

  static void run(Options options) throws InterruptedException {
    FabricTransfers transfers = new FabricTransfers(options);
    if (transfers.exchange.isServer()) {
      Exchange.announce(transfers.fabric.address());
    }
    switch (options.text("op")) {
      case "pingpong" -> transfers.pingPong();
      case "send" -> transfers.windows();
      default -> transfers.writes();
    }
    if (transfers.exchange.isServer()) {
      double[] samples = Meter.sample(transfers.total::get);
      transfers.check();
      Meter.finish(samples);
    }
    Thread.currentThread().join();
  }

  /** Only the side that data comes from was filled. What was written is read back first. */
  private void check() {
    readBack.run();
    exchange.forEachSlot(
        memory.buffer(),
        (message, slot) -> {
          if (exchange.isInbound(slot)) {
            Pattern.check(message, exchange.origin(slot));
          }
        });
  }

  private FabricEndpoint connect(Consumer<FabricEndpoint> postRecvs) {
    return fabric.connect(
        peer, exchange.isServer() ? Role.SERVER : Role.CLIENT, PATIENCE, postRecvs);
  }

  private void count(int transfers) {
    total.setOpaque(total.getPlain() + transfers);
  }

  private void send(FabricEndpoint endpoint, int slot) {
    endpoint.postSend(memory, exchange.offset(slot), exchange.length(slot), slot, slot, type);
  }

  private void receive(FabricEndpoint endpoint, int slot) {
    endpoint.postRecv(memory, exchange.offset(slot), exchange.length(slot), slot, type);
  }

  /**
   * Like {@code fi_pingpong}, it has one buffer to send from and one to receive into. It answers
   * first, and posts the next receive while the answer travels.
   */
  private void pingPong() {
    next =
        (endpoint, slot, immediate, length) -> {
          send(endpoint, 1);
          receive(endpoint, 0);
          count(2);
        };
    FabricEndpoint connected = connect(endpoint -> receive(endpoint, 0));
    if (exchange.isServer()) {
      send(connected, 1);
    }
  }

  /** The server's acknowledgement asks for the next window. */
  private void windows() {
    int ack = exchange.ack;
    if (exchange.isServer()) {
      next =
          (endpoint, slot, immediate, length) -> {
            receive(endpoint, (int) slot);
            if (slot == ack - 1) {
              send(endpoint, ack);
              count(ack);
            }
          };
      Consumer<FabricEndpoint> postRecvs =
          endpoint -> {
            for (int slot = 0; slot < ack; slot++) {
              receive(endpoint, slot);
            }
          };
      send(connect(postRecvs), ack);
    } else {
      next =
          (endpoint, workId, immediate, length) -> {
            receive(endpoint, ack);
            for (int slot = 0; slot < ack; slot++) {
              send(endpoint, slot);
            }
          };
      connect(endpoint -> receive(endpoint, ack));
    }
  }

  /** The client's own threads do nothing. */
  private void writes() {
    RemoteMemoryRegion target =
        fabric.exchange(List.of(peer), memory, PATIENCE).values().iterator().next();
    next =
        (endpoint, slot, immediate, length) -> {
          count(1);
          write(endpoint, (int) slot, target);
        };
    FabricEndpoint connected = connect(endpoint -> {});
    for (int slot = 0; exchange.isServer() && slot < exchange.ack; slot++) {
      write(connected, slot, target);
    }
    readBack =
        () -> {
          Semaphore ended = new Semaphore(0);
          next = (endpoint, slot, immediate, length) -> ended.release();
          ended.acquireUninterruptibly(exchange.ack);
          Pattern.wipe(memory.buffer());
          connected.postRead(memory, 0, exchange.span(), 0, target, 0, type);
          ended.acquireUninterruptibly();
        };
  }

  private void write(FabricEndpoint endpoint, int slot, RemoteMemoryRegion target) {
    long offset = exchange.offset(slot);
    endpoint.postWrite(memory, offset, exchange.size, slot, target, offset, type, true, false);
  }
}
