package dev.pinion.benchmarks.sweep;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint;
import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.fabric.RemoteMemoryRegion;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;

/** A member on libfabric's tcp provider, whose work is posted from its handlers. */
@SuppressWarnings("NullAway.Init") // The fields that need both sides are set by connected().
final class FabricSide extends Side {
  private static final Duration PATIENCE = Duration.ofSeconds(10);

  final Fabric fabric;
  private final MemoryRegion from;
  private final MemoryRegion to;
  private final MessageType type;
  private FabricSide other;
  private FabricEndpoint endpoint;
  private RemoteMemoryRegion theirSource;
  private RemoteMemoryRegion theirTarget;

  /** Runs when a receive, a signaled write or a read has completed. */
  volatile Runnable next = () -> {};

  private FabricSide(Scope scope, int id) {
    super(scope, Memory.PINNED);
    fabric = scope.own(open(id));
    from = scope.own(fabric.register(source));
    to = scope.own(fabric.register(target));
    MessageType.Handler handler = (link, workId, immediate, length) -> next.run();
    type = MessageType.named("sweep").onReceive(handler).onWrite(handler).onRead(handler);
  }

  static Fabric open(int id) {
    return Fabric.open("tcp", "lo", id, Map.of(id, ANY_PORT));
  }

  static Pair<FabricSide> connected(Scope scope) throws Exception {
    // A fabric's threads stay on the cores of the one that opens it.
    Lockstep.keepApart(scope);
    FabricSide first = new FabricSide(scope, 0);
    FabricSide second = Lockstep.beside(() -> new FabricSide(scope, 1)).get();
    first.meet(second);
    second.meet(first);
    Future<?> client = Lockstep.beside(() -> second.endpoint = second.connect(0));
    first.endpoint = first.connect(0);
    client.get();
    return new Pair<>(first, second);
  }

  private void meet(FabricSide peer) {
    other = peer;
    fabric.addMember(peer.fabric.id(), peer.fabric.address());
    theirSource = peer.from.remote();
    theirTarget = peer.to.remote();
  }

  private FabricEndpoint connect(int channel) {
    Role role = fabric.id() == 0 ? Role.SERVER : Role.CLIENT;
    return fabric.connect(other.fabric.id(), role, channel, PATIENCE, first -> {});
  }

  void connectAndClose() throws Exception {
    Future<?> client = Lockstep.beside(() -> other.connect(1).close(PATIENCE));
    connect(1).close();
    client.get();
  }

  void exchange() throws Exception {
    Future<?> client = Lockstep.beside(() -> other.fabric.exchange(List.of(0), other.to, PATIENCE));
    fabric.exchange(List.of(1), to, PATIENCE);
    client.get();
  }

  void send() {
    endpoint.postSend(from, 0, size, 0, 0, type);
  }

  void receive() {
    endpoint.postRecv(to, 0, size, 0, type);
  }

  void signal() {
    endpoint.postEmptySend(0, 0, type);
  }

  void awaitSignal() {
    endpoint.postEmptyRecv(0, type);
  }

  void write(boolean inline) {
    endpoint.postWrite(from, 0, size, 0, theirTarget, 0, type, true, inline);
  }

  void read() {
    endpoint.postRead(to, 0, size, 0, theirSource, 0, type);
  }
}
