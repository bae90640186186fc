package dev.pinion.fabric;

import static dev.pinion.fabric.FabricEndpoint.Role.CLIENT;
import static dev.pinion.fabric.FabricEndpoint.Role.SERVER;
import static dev.pinion.fabric.Pair.PATIENCE;
import static dev.pinion.fabric.Pair.assertFails;
import static dev.pinion.testing.Checks.async;
import static dev.pinion.testing.Checks.loopback;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.fabric.Journal.Disconnected;
import dev.pinion.fabric.Journal.Done;
import dev.pinion.fabric.Journal.Failed;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.Usage;
import java.lang.management.ManagementFactory;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.StandardProtocolFamily;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

@RequiresFabric
@Timeout(30)
class FabricConnectionTest {
  private static final Duration BRIEF = Duration.ofMillis(250);

  @Test
  void aWrongProviderOrDomainListsTheUsableOnes() {
    Map<Integer, InetSocketAddress> members = Map.of(3, loopback(0));
    assertFails(Reason.UNAVAILABLE, "tcp on lo", () -> Fabric.open("tcp", "nowhere0", 3, members));
    assertFails(Reason.UNAVAILABLE, "tcp on lo", () -> Fabric.open("pigeon", "lo", 3, members));
    assertFails(Reason.UNAVAILABLE, "tcp on lo", () -> Fabric.open("udp", "lo", 3, members));
    assertFails(Reason.UNAVAILABLE, "tcp on lo", () -> Fabric.open("sockets", "lo", 3, members));
    for (Libfabric.Domain other : Libfabric.domains()) {
      if (!other.name().equals("lo")) {
        assertFails(
            Reason.UNAVAILABLE,
            "127.0.0.1 is not on",
            () -> Fabric.open(other.provider(), other.name(), 3, members));
      }
    }
    assertThrows(IllegalArgumentException.class, () -> Fabric.open("tcp", "lo", 4, members));
    Map<Integer, InetSocketAddress> wildcard = Map.of(3, new InetSocketAddress(0));
    assertThrows(IllegalArgumentException.class, () -> Fabric.open("tcp", "lo", 3, wildcard));
    try (Fabric fabric = Fabric.open(" TCP ", "lo\n", 3, members)) {
      assertEquals(Map.of(3, fabric.address()), fabric.members());
      assertFails(Reason.OTHER, "in use", () -> Provider.TCP.open(0, fabric.address().getPort()));
      assertThrows(IllegalArgumentException.class, () -> fabric.connect(9, CLIENT, BRIEF));
      assertThrows(IllegalArgumentException.class, () -> fabric.addMember(3, loopback(1)));
      assertThrows(IllegalArgumentException.class, () -> fabric.addMember(4, loopback(0)));
      assertThrows(IllegalArgumentException.class, () -> fabric.removeMember(3));
    }
  }

  @ParameterizedTest
  @EnumSource
  void concurrentConnectsDoNotCross(Provider provider) throws Exception {
    try (Fabric a = provider.open(-5);
        Fabric b = provider.open(1);
        Fabric c = provider.open(Integer.MAX_VALUE)) {
      Pair.introduce(a, b, c);
      List<Runnable> checks = new ArrayList<>();
      for (Fabric own : List.of(a, b, c)) {
        for (int peer : own.members().keySet()) {
          for (int i = 0; i < 2 && peer != own.id(); i++) {
            int channel = i;
            CompletableFuture<Integer> heard = new CompletableFuture<>();
            MessageType type =
                MessageType.named("name")
                    .onReceive((from, id, name, length) -> heard.complete(name));
            CompletableFuture<Void> said =
                async(
                        () ->
                            own.connect(
                                peer,
                                own.id() < peer ? SERVER : CLIENT,
                                channel,
                                PATIENCE,
                                to -> to.postEmptyRecv(0, type)))
                    .thenAccept(to -> to.postEmptySend(0, 2 * own.id() + channel, type));
            checks.add(
                () -> assertEquals(2 * peer + channel, said.thenCompose(sent -> heard).join()));
          }
        }
      }
      checks.forEach(Runnable::run);
    }
  }

  @ParameterizedTest
  @EnumSource
  void bothHooksHaveRunBeforeEitherSideIsConnected(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      for (Fabric slow : List.of(pair.left, pair.right)) {
        AtomicInteger hooks = new AtomicInteger();
        List<CompletableFuture<Integer>> seen = new ArrayList<>();
        for (Fabric own : List.of(pair.left, pair.right)) {
          Journal journal = own == pair.left ? pair.atLeft : pair.atRight;
          seen.add(
              async(
                  () -> {
                    FabricEndpoint connected =
                        own.connect(
                            1 - own.id(),
                            own == pair.left ? SERVER : CLIENT,
                            PATIENCE,
                            endpoint -> {
                              LockSupport.parkNanos(own == slow ? 60_000_000 : 0);
                              assertThrows(
                                  IllegalStateException.class,
                                  () -> endpoint.postEmptySend(0, 0, journal.type));
                              endpoint.postEmptyRecv(7, journal.type);
                              hooks.incrementAndGet();
                            });
                    int count = hooks.get();
                    connected.postEmptySend(0, own.id(), MessageType.IGNORED);
                    return count;
                  }));
        }
        seen.forEach(count -> assertEquals(2, count.join()));
        assertEquals(new Done("receive", 7, 1, 0), pair.atLeft.next());
        assertEquals(new Done("receive", 7, 0, 0), pair.atRight.next());
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void aFailedConnectSaysWhyAndAClientWaitsForItsServer(Provider provider) throws Exception {
    Journal journal = new Journal();
    try (Fabric client = provider.open(1)) {
      int port;
      try (Fabric server = provider.open(0)) {
        port = server.address().getPort();
        client.addMember(0, server.address());
        client.addMember(2, server.address());
        assertFails(
            Reason.REFUSED, "member 0 listens there", () -> client.connect(2, CLIENT, PATIENCE));
        assertFails(
            Reason.TIMED_OUT,
            "does not have 1 as a member",
            () -> client.connect(0, CLIENT, BRIEF));
        server.addMember(1, client.address());
        CompletableFuture<FabricEndpoint> other =
            async(() -> server.connect(1, SERVER, 5, BRIEF, to -> {}));
        assertFails(
            Reason.TIMED_OUT,
            "not waiting",
            () ->
                client.connect(
                    0,
                    CLIENT,
                    BRIEF,
                    to -> {
                      journal.watch(to);
                      to.postEmptyRecv(4, journal.type);
                    }));
        assertEquals(new Failed(4, Reason.TIMED_OUT), journal.next());
        journal.assertQuiet();
        assertFails(
            Reason.TIMED_OUT,
            "has not called",
            () -> {
              throw other.handle((to, e) -> e.getCause()).join();
            });
      }
      CompletableFuture<FabricEndpoint> early = async(() -> client.connect(0, CLIENT, PATIENCE));
      Thread.sleep(30);
      try (Fabric restarted = provider.open(0, port)) {
        restarted.addMember(1, client.address());
        assertTrue(restarted.connect(1, SERVER, PATIENCE).isAlive());
        assertTrue(early.get().isAlive());
      }
    }
  }

  @Test
  void aConnectEndsAtItsDeadlineAnInterruptOrAClose() throws Exception {
    Fabric fabric = Provider.TCP.open(1);
    try (fabric;
        ServerSocket mute = new ServerSocket(0, 5, InetAddress.getLoopbackAddress())) {
      fabric.addMember(0, loopback(mute.getLocalPort()));
      assertFails(Reason.TIMED_OUT, "has not answered", () -> fabric.connect(0, CLIENT, BRIEF));
      Thread.currentThread().interrupt();
      assertFails(Reason.INTERRUPTED, "member 0", () -> fabric.connect(0, CLIENT, PATIENCE));
      assertTrue(Thread.interrupted());
      assertThrows(
          IllegalStateException.class,
          () ->
              fabric.connect(
                  0,
                  CLIENT,
                  PATIENCE,
                  to -> {
                    for (int i = 0; i <= fabric.limits().receives(); i++) {
                      to.postEmptyRecv(i, MessageType.IGNORED);
                    }
                  }));
      Runnable closeSoon =
          () -> {
            LockSupport.parkNanos(200_000_000);
            fabric.close();
          };
      Duration forEver = Duration.ofSeconds(Long.MAX_VALUE);
      assertFails(
          Reason.CANCELED,
          "closed",
          () -> fabric.connect(0, SERVER, forEver, to -> new Thread(closeSoon).start()));
    }
    assertThrows(IllegalStateException.class, () -> fabric.connect(0, SERVER, BRIEF));
    assertThrows(IllegalStateException.class, () -> fabric.allocate(8));
  }

  @ParameterizedTest
  @EnumSource
  void membersExchangeRegions(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider);
        Fabric third = provider.open(2)) {
      Pair.introduce(pair.left, pair.right, third);
      List<Fabric> all = List.of(pair.left, pair.right, third);
      for (int round = 1; round <= 3; round++) {
        int size = 100 * round;
        List<MemoryRegion> regions =
            all.stream().map(own -> pair.allocate(own, size + own.id())).toList();
        List<CompletableFuture<Map<Integer, RemoteMemoryRegion>>> results =
            all.stream()
                .map(
                    own ->
                        async(() -> own.exchange(Set.of(0, 1, 2), regions.get(own.id()), PATIENCE)))
                .toList();
        for (int id = 0; id < 3; id++) {
          int next = (id + 1) % 3;
          int last = (id + 2) % 3;
          assertEquals(
              Map.of(next, regions.get(next).remote(), last, regions.get(last).remote()),
              results.get(id).get());
        }
      }
      MemoryRegion alone = pair.allocate(third, 1);
      assertFails(
          Reason.TIMED_OUT,
          "member 1",
          () -> third.exchange(Set.of(1), alone, Duration.ofMillis(20)));
    }
  }

  @ParameterizedTest
  @EnumSource
  void closingDeliversWhatWasSentAndEndsTheRest(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.left, 1 << 20);
      MemoryRegion target = pair.allocate(pair.right, 1 << 20);
      pair.atLeft.watch(pair.toRight);
      pair.atRight.watch(pair.toLeft);
      pair.toRight.postEmptyRecv(77, pair.atLeft.type);
      for (int i = 0; i < 20; i++) {
        pair.toRight.postSend(source, 0, source.size(), i, i, MessageType.IGNORED);
      }
      CompletableFuture<Boolean> delivered = async(() -> pair.toRight.close(PATIENCE));
      pair.atLeft.assertQuiet();
      for (int i = 0; i < 20; i++) {
        pair.toLeft.postRecv(target, 0, target.size(), i, pair.atRight.type);
      }
      assertTrue(delivered.get());
      for (int i = 0; i < 20; i++) {
        assertEquals(new Done("receive", i, i, source.size()), pair.atRight.next());
      }
      assertEquals(new Disconnected(Reason.DISCONNECTED), pair.atRight.next());
      assertEquals(new Failed(77, Reason.CANCELED), pair.atLeft.next());
      pair.atLeft.assertQuiet();
      assertThrows(
          IllegalStateException.class, () -> pair.toRight.postEmptyRecv(0, pair.atLeft.type));
    }
  }

  @ParameterizedTest
  @EnumSource
  void aMessageWithoutAReceiveCostsNoCpuAndCannotHoldUpAClose(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.left, 32 << 20);
      pair.toRight.postSend(source, 0, source.size(), 1, 0, pair.atLeft.type);
      Thread.sleep(250);
      long before = fabricCpuNanos();
      Thread.sleep(200);
      assertTrue(fabricCpuNanos() - before < 30_000_000);
      assertFalse(pair.toRight.close(Duration.ofMillis(20)));
      assertEquals(new Failed(1, Reason.TIMED_OUT), pair.atLeft.next());
    }
  }

  @ParameterizedTest
  @EnumSource
  void removingAMemberEndsItsWorkEvenInTheMiddleOfARead(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.right, 64 << 20);
      MemoryRegion target = pair.allocate(pair.left, 64 << 20);
      source.buffer().setLong(0, 1);
      pair.atLeft.watch(pair.toRight);
      pair.toRight.postRead(
          target,
          0,
          target.size(),
          1,
          source.remote(),
          0,
          MessageType.IGNORED.onFailure((to, id, cause) -> {}));
      pair.toRight.postEmptyRecv(2, pair.atLeft.type);
      while (target.buffer().getLong(0) == 0 && !Thread.interrupted()) {
        Thread.yield();
      }
      assertTrue(pair.left.removeMember(1));
      assertEquals(new Failed(2, Reason.CANCELED), pair.atLeft.next());
      assertEquals(new Disconnected(Reason.CANCELED), pair.atLeft.next());
      assertFalse(pair.left.removeMember(1));

      pair.left.addMember(1, pair.right.address());
      CompletableFuture<FabricEndpoint> again =
          async(() -> pair.right.connect(0, SERVER, PATIENCE));
      FabricEndpoint endpoint = pair.left.connect(1, CLIENT, PATIENCE);
      for (int i = 0; i < 8; i++) {
        endpoint.postEmptyRecv(i, pair.atLeft.type);
      }
      for (int i = 0; i < 8; i++) {
        again.get().postEmptySend(0, i, MessageType.IGNORED);
        assertEquals(new Done("receive", i, i, 0), pair.atLeft.next());
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void closedFabricsLeaveNoDescriptors(Provider provider) throws Exception {
    new Pair(provider).close();
    long before = Usage.now().descriptors();
    for (int i = 0; i < 8; i++) {
      new Pair(provider).close();
    }
    assertTrue(Usage.now().descriptors() - before < 8);
  }

  @ParameterizedTest
  @EnumSource
  void aCallerThatHangsUpIsForgotten(Provider provider) throws Exception {
    try (Fabric fabric = provider.open(0)) {
      for (int i = 0; i < 8; i++) {
        try (Socket caller =
            new Socket(fabric.address().getAddress(), fabric.address().getPort())) {
          caller.setSoTimeout((int) PATIENCE.toMillis());
          caller.shutdownOutput();
          assertEquals(-1, caller.getInputStream().read());
        }
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void closingHangsUpOnACallerThatHasSaidNothing(Provider provider) throws Exception {
    Fabric fabric = provider.open(0);
    try (Socket caller = new Socket(fabric.address().getAddress(), fabric.address().getPort())) {
      caller.setSoTimeout((int) PATIENCE.toMillis());
      // Once a later caller has been answered, the first has been accepted.
      try (Fabric stranger = provider.open(1)) {
        stranger.addMember(7, fabric.address());
        assertFails(Reason.REFUSED, "member 0", () -> stranger.connect(7, CLIENT, PATIENCE));
      }
      fabric.close();
      assertEquals(-1, caller.getInputStream().read());
    }
  }

  @Test
  void closingLeavesOtherCodesConnectionsOnItsPortAlone() throws Exception {
    ServerSocketChannel earlier = ServerSocketChannel.open(StandardProtocolFamily.INET);
    int port = earlier.bind(loopback(0)).socket().getLocalPort();
    try (SocketChannel client = SocketChannel.open(loopback(port));
        SocketChannel accepted = earlier.accept()) {
      earlier.close();
      Provider.TCP.open(0, port).close();
      accepted.write(ByteBuffer.allocate(1));
      assertEquals(1, client.read(ByteBuffer.allocate(1)));
    }
  }

  private static long fabricCpuNanos() {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> thread.getName().startsWith("pinion-fabric"))
        .mapToLong(thread -> ManagementFactory.getThreadMXBean().getThreadCpuTime(thread.getId()))
        .sum();
  }
}
