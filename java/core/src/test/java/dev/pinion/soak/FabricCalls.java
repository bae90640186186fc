package dev.pinion.soak;

import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint;
import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.fabric.Provider;
import dev.pinion.fabric.RemoteMemoryRegion;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.soak.Chaos.Shelf;
import dev.pinion.testing.Checks;
import java.time.Duration;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;

/** Adds libfabric's objects and calls to a {@link Chaos}. */
final class FabricCalls {
  private static final int LARGEST = 200_000;
  private static final Duration MOMENT = Duration.ofMillis(2);
  private static final Duration TO_CONNECT = Duration.ofMillis(100);

  /** A fabric, with a region that lasts as long, so that most work has somewhere to go. */
  private record Member(Fabric fabric, MemoryRegion home, RemoteMemoryRegion remote) {}

  private record Link(FabricEndpoint endpoint, Member near, Member far) {}

  private interface Post {
    void to(Link link, Random random, long id);
  }

  private final Chaos chaos;
  private final Shelf<Link> links;
  private final Shelf<Member> members;
  private final Shelf<MemoryRegion> regions;
  private final Shelf<RemoteMemoryRegion> remotes;
  private final MessageType type;
  private final Set<Long> pending = ConcurrentHashMap.newKeySet();
  private final AtomicInteger memberIds = new AtomicInteger();
  private final AtomicLong workIds = new AtomicLong();
  private final LongAdder succeeded = new LongAdder();
  private final LongAdder failed = new LongAdder();

  FabricCalls(Chaos chaos, Shelf<MemoryBuffer> buffers) {
    this.chaos = chaos;
    links = chaos.shelf(12, 4, link -> link.endpoint.close(MOMENT));
    members = chaos.shelf(3, 1, FabricCalls::close);
    regions = chaos.shelf(6, 20, MemoryRegion::close);
    remotes = chaos.shelf(6, 0, remote -> {});
    MessageType.Handler done = (endpoint, id, immediate, length) -> end(id, succeeded);
    type =
        MessageType.named("chaos")
            .onSend(done)
            .onReceive(done)
            .onWrite(done)
            .onRead(done)
            .onFailure((endpoint, id, cause) -> end(id, failed));

    chaos.add(2, this::open);
    chaos.add(15, r -> connect(members.any(r), members.any(r), r));
    chaos.add(2, r -> exchange(members.any(r), members.any(r)));
    chaos.add(1, r -> members.any(r).fabric.removeMember(members.any(r).fabric.id()));
    chaos.add(2, r -> members.any(r).fabric.members());
    chaos.add(10, r -> regions.put(members.any(r).fabric.allocate(size(r))));
    chaos.add(
        20, r -> regions.put(members.any(r).fabric.register((HostMemoryBuffer) buffers.any(r))));
    chaos.add(20, r -> remotes.put(regions.any(r).remote()));
    chaos.add(
        1,
        r ->
            links
                .any(r)
                .endpoint
                .onDisconnect(
                    cause -> chaos.attempt(() -> links.closeAny(ThreadLocalRandom.current()))));
    addPosts();
  }

  private static int size(Random random) {
    return (int) Math.pow(LARGEST, Math.sqrt(random.nextDouble()));
  }

  private void open(Random random) {
    Provider provider = Provider.values()[random.nextInt(Provider.values().length)];
    Fabric fabric = provider.open(memberIds.incrementAndGet());
    MemoryRegion home = fabric.allocate(LARGEST);
    members.put(new Member(fabric, home, home.remote()));
  }

  /** The interrupt keeps it from waiting seconds for receives that nobody may post. */
  private static void close(Member member) {
    Thread.currentThread().interrupt();
    member.fabric.close();
    Thread.interrupted();
    member.home.close();
  }

  private void connect(Member server, Member client, Random random) {
    int channel = random.nextInt(4);
    meet(
        server,
        client,
        () -> connect(server, client, Role.SERVER, channel),
        () -> connect(client, server, Role.CLIENT, channel));
  }

  private void connect(Member near, Member far, Role role, int channel) {
    // Other threads get at the endpoint before it is connected.
    near.fabric.connect(
        far.fabric.id(),
        role,
        channel,
        TO_CONNECT,
        endpoint -> {
          endpoint.setPostTimeout(MOMENT);
          links.put(new Link(endpoint, near, far));
        });
  }

  private void exchange(Member one, Member other) {
    meet(
        one,
        other,
        () -> one.fabric.exchange(Set.of(other.fabric.id()), one.home, TO_CONNECT),
        () -> other.fabric.exchange(Set.of(one.fabric.id()), other.home, TO_CONNECT));
  }

  private void meet(Member one, Member other, Runnable first, Runnable second) {
    one.fabric.addMember(other.fabric.id(), other.fabric.address());
    other.fabric.addMember(one.fabric.id(), one.fabric.address());
    CompletableFuture<?> beside =
        Checks.async(
            () -> {
              chaos.attempt(first);
              return null;
            });
    chaos.attempt(second);
    beside.join();
  }

  private MemoryRegion local(Link link, Random random) {
    return random.nextInt(8) > 0 ? link.near.home : regions.any(random);
  }

  private RemoteMemoryRegion remote(Link link, Random random) {
    return random.nextInt(8) > 0 ? link.far.remote : remotes.any(random);
  }

  private void addPosts() {
    post(200, (to, r, id) -> to.endpoint.postSend(local(to, r), 0, size(r), id, 0, type));
    post(40, (to, r, id) -> to.endpoint.postEmptySend(id, 0, type));
    post(250, (from, r, id) -> from.endpoint.postRecv(local(from, r), 0, LARGEST, id, type));
    post(2, (from, r, id) -> from.endpoint.postRecv(local(from, r), 0, size(r), id, type));
    post(1, (from, r, id) -> from.endpoint.postEmptyRecv(id, type));
    post(
        100,
        (from, r, id) ->
            from.endpoint.postRead(local(from, r), 0, size(r), id, remote(from, r), 0, type));
    post(
        100,
        (to, r, id) -> {
          boolean signaled = r.nextBoolean();
          boolean inline = r.nextInt(4) == 0;
          int size = inline ? r.nextInt(140) : size(r);
          // Only the failure of an unsignaled write is reported, so it cannot be counted.
          MessageType counted = signaled ? type : MessageType.IGNORED;
          to.endpoint.postWrite(
              local(to, r), 0, size, id, remote(to, r), 0, counted, signaled, inline);
          if (!signaled) {
            pending.remove(id);
          }
        });
  }

  private void post(int weight, Post post) {
    chaos.add(
        weight,
        random -> {
          long id = workIds.incrementAndGet();
          pending.add(id);
          try {
            post.to(links.any(random), random, id);
          } catch (RuntimeException e) {
            pending.remove(id);
            throw e;
          }
        });
  }

  private void end(long id, LongAdder count) {
    chaos.attempt(() -> assertTrue(pending.remove(id), "work ended twice, or never began"));
    count.increment();
  }

  /** Once the shelves are empty, waits for all work to end, and says how it did. */
  String report() {
    eventually(pending::isEmpty);
    return "%s pieces of libfabric work succeeded and %s failed".formatted(succeeded, failed);
  }
}
