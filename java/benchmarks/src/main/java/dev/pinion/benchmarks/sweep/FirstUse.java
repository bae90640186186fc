package dev.pinion.benchmarks.sweep;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.Tag;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** A new program's first buffer or first message, with both ends of the connection in it. */
final class FirstUse {
  static final String DONE = "done";
  private static final long VALUE = 0x0123456789abcdefL;

  private FirstUse() {}

  public static void main(String[] args) {
    long arrived =
        switch (args[0]) {
          case "memory" -> filled().getLong(0);
          case "ucx" -> overUcx();
          case "fabric" -> overFabric();
          default -> VALUE;
        };
    System.out.println(arrived == VALUE ? DONE : "other bytes arrived than were sent");
  }

  private static HostMemoryBuffer filled() {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocate(Long.BYTES);
    buffer.setLong(0, VALUE);
    return buffer;
  }

  private static long overUcx() {
    Context context = Context.create();
    CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
    Listener listener =
        context.createWorker().listen(anyPort(), caller -> accepted.complete(caller.accept()));
    try (HostMemoryBuffer out = filled();
        HostMemoryBuffer in = HostMemoryBuffer.allocate(Long.BYTES)) {
      context.createWorker().connect(listener.address()).tagSend(out, Tag.of(1));
      accepted.join().tagRecv(in, Tag.of(1)).await();
      return in.getLong(0);
    }
  }

  private static long overFabric() {
    Duration patience = Duration.ofSeconds(10);
    Fabric server = Fabric.open("tcp", "lo", 0, Map.of(0, anyPort()));
    Fabric client = Fabric.open("tcp", "lo", 1, Map.of(0, server.address(), 1, anyPort()));
    server.addMember(1, client.address());
    MemoryRegion out = client.register(filled());
    MemoryRegion in = server.allocate(Long.BYTES);
    CompletableFuture<Long> arrived = new CompletableFuture<>();
    MessageType type =
        MessageType.named("first")
            .onReceive((from, id, immediate, length) -> arrived.complete(in.buffer().getLong(0)));
    new Thread(() -> client.connect(0, Role.CLIENT, patience).postSend(out, 0, 8, 0, 0, type))
        .start();
    server.connect(1, Role.SERVER, patience, first -> first.postRecv(in, 0, 8, 0, type));
    return arrived.join();
  }

  private static InetSocketAddress anyPort() {
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
  }
}
