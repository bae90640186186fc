package dev.pinion.fabric;

import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.internal.Operation;
import dev.pinion.memory.HostMemoryBuffer;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;

/**
 * This process's place among numbered members, on one libfabric provider and domain. It listens on
 * its own member's address, and a daemon thread keeps its transfers moving.
 *
 * <p>The caller closes it, which closes its endpoints and ends its regions' registrations. Any
 * thread may use it. Transport failures are {@link FabricException}s, and use after {@link #close}
 * is an {@link IllegalStateException}.
 *
 * <p>Members are neither authenticated nor encrypted: whoever reaches the address can claim an id.
 */
public final class Fabric implements AutoCloseable {
  /** The channel of {@link #exchange}, which no endpoint can have. */
  private static final int EXCHANGE = -1;

  private final FabricLoop loop;
  private final InetSocketAddress address;
  private final Limits limits;

  /** Used under the loop's lock. */
  private final Map<Integer, InetSocketAddress> members = new TreeMap<>();

  /**
   * What the provider allows on each endpoint. Immutable.
   *
   * @param sends the sends, writes and reads that may be pending
   * @param receives the receives that may be pending
   * @param inlineBytes the longest inline write
   * @param messageBytes the longest transfer
   */
  public record Limits(int sends, int receives, long inlineBytes, long messageBytes) {}

  private Fabric(long handle, int id, InetAddress host) {
    long[] figures = NativeFabric.describe(handle);
    address = new InetSocketAddress(host, (int) figures[0]);
    limits = new Limits((int) figures[1], (int) figures[2], figures[3], figures[4]);
    members.put(id, address);
    loop = new FabricLoop(handle, id);
  }

  /**
   * Loads libfabric if need be, and starts to listen.
   *
   * @param provider such as {@code tcp} or {@code verbs}
   * @param domain the interface or device that has this member's address, such as {@code eth0}
   * @param id this member's id
   * @param members each member's address, this one's included. Its port may be 0, for any
   * @throws FabricException with the usable providers and domains, if these are not among them
   */
  public static Fabric open(
      String provider, String domain, int id, Map<Integer, InetSocketAddress> members) {
    return open(provider, domain, id, members, false);
  }

  /** With {@code basicRegistration}, a software provider follows the rules of RDMA hardware. */
  static Fabric open(
      String provider,
      String domain,
      int id,
      Map<Integer, InetSocketAddress> members,
      boolean basicRegistration) {
    InetSocketAddress own = members.get(id);
    if (own == null) {
      throw new IllegalArgumentException(
          "this member's id " + id + " is not among the members " + members.keySet());
    }
    InetAddress host = host(id, own);
    Libfabric.version();
    long handle =
        NativeFabric.open(
            provider.strip(),
            domain.strip(),
            id,
            host.getAddress(),
            own.getPort(),
            scope(host),
            basicRegistration);
    Fabric fabric = new Fabric(handle, id, host);
    try {
      members.forEach(
          (member, address) -> {
            if (member != id) {
              fabric.addMember(member, address);
            }
          });
      fabric.loop.start(() -> {});
      return fabric;
    } catch (RuntimeException | Error e) {
      fabric.close();
      throw e;
    }
  }

  private static InetAddress host(int id, InetSocketAddress address) {
    if (address.isUnresolved()) {
      throw new IllegalArgumentException(
          "the host " + address.getHostString() + " of member " + id + " is not resolved");
    }
    if (address.getAddress().isAnyLocalAddress()) {
      throw new IllegalArgumentException(
          "member " + id + " needs the address of one interface, not the wildcard " + address);
    }
    return address.getAddress();
  }

  private static int scope(InetAddress host) {
    return host instanceof Inet6Address six ? six.getScopeId() : 0;
  }

  /** Returns this member's id. */
  public int id() {
    return loop.id;
  }

  /** Returns where this member listens, with the port that it got. */
  public InetSocketAddress address() {
    return address;
  }

  /** Returns the provider's limits. */
  public Limits limits() {
    return limits;
  }

  /** Returns a copy of the members, this one included, in the order of their ids. */
  public Map<Integer, InetSocketAddress> members() {
    return loop.call(node -> Collections.unmodifiableMap(new TreeMap<>(members)));
  }

  /**
   * Adds a member. To give one another address, remove it first.
   *
   * @throws IllegalArgumentException if the id has another address already
   */
  public void addMember(int id, InetSocketAddress address) {
    InetAddress host = host(id, address);
    if (address.getPort() == 0) {
      throw new IllegalArgumentException("member " + id + " needs a port other than 0");
    }
    loop.call(
        node -> {
          InetSocketAddress known = members.getOrDefault(id, address);
          if (!known.equals(address)) {
            throw new IllegalArgumentException("member " + id + " is at " + known + " already");
          }
          NativeFabric.addMember(node, id, host.getAddress(), address.getPort(), scope(host));
          return members.put(id, address);
        });
  }

  /**
   * Removes a member and ends its endpoints at once, even if it has stopped answering. Their
   * pending work fails, and their disconnect handlers run. Returns whether it was a member.
   */
  public boolean removeMember(int id) {
    if (id == id()) {
      throw new IllegalArgumentException("member " + id + " cannot remove itself");
    }
    return loop.call(
        node -> {
          NativeFabric.removeMember(node, id);
          return members.remove(id) != null;
        });
  }

  /** Connects on channel 0, with no receives posted. */
  public FabricEndpoint connect(int member, Role role, Duration timeout) {
    return connect(member, role, 0, timeout, endpoint -> {});
  }

  /** Connects on channel 0. */
  public FabricEndpoint connect(
      int member, Role role, Duration timeout, Consumer<? super FabricEndpoint> postRecvs) {
    return connect(member, role, 0, timeout, postRecvs);
  }

  /**
   * Connects to a member that makes the same call in the other role. Either may call first, and the
   * other's fabric need not be open yet. Any number of calls may run at once.
   *
   * @param channel any number from 0 that both sides give. A pair's connects on one channel match
   *     in turn, so only those that overlap need channels of their own
   * @param postRecvs runs first, on this thread, and may post receives but not send. It has
   *     finished on both sides before either is connected. If the connection is not made, its
   *     receives fail
   * @throws FabricException at the timeout, with what stood in the way
   */
  public FabricEndpoint connect(
      int member,
      Role role,
      int channel,
      Duration timeout,
      Consumer<? super FabricEndpoint> postRecvs) {
    if (channel < 0) {
      throw new IllegalArgumentException("the channel is negative: " + channel);
    }
    long start = System.nanoTime();
    long nanos = Operation.nanos(timeout);
    boolean server = Objects.requireNonNull(role) == Role.SERVER;
    FabricEndpoint endpoint =
        loop.call(
            node -> {
              long link = NativeFabric.createLink(node, member, server, channel, 0);
              return loop.endpoints.computeIfAbsent(
                  link, id -> new FabricEndpoint(loop, id, member));
            });
    boolean connected = false;
    try {
      postRecvs.accept(endpoint);
      endpoint.connect(Math.max(0, nanos - (System.nanoTime() - start)));
      connected = true;
      return endpoint;
    } finally {
      if (!connected) {
        endpoint.close(Duration.ZERO);
      }
    }
  }

  /** Registers a buffer or a slice, and leaves its contents as they are. It stays the caller's. */
  public MemoryRegion register(HostMemoryBuffer buffer) {
    return new MemoryRegion(loop, buffer, false);
  }

  /**
   * Allocates as {@link HostMemoryBuffer#allocate(long)} does, and registers that. The memory is
   * zeroed, since peers may come to read it.
   */
  public MemoryRegion allocate(long size) {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocate(size);
    try {
      buffer.setMemory(0, size, (byte) 0);
      return new MemoryRegion(loop, buffer, true);
    } catch (RuntimeException | Error e) {
      buffer.close();
      throw e;
    }
  }

  /**
   * Gives {@code region} to each of {@code members}, which make the same call, and returns theirs
   * by id. This member is passed over if it is listed. It needs no endpoints, and uses up no
   * receives. A pair's exchanges match in turn.
   *
   * @throws FabricException at the timeout, naming a member that has not taken part
   */
  public Map<Integer, RemoteMemoryRegion> exchange(
      Collection<Integer> members, MemoryRegion region, Duration timeout) {
    long offer = region.idIn(loop);
    long nanos = Operation.nanos(timeout);
    List<Long> links = new ArrayList<>();
    Map<Integer, Wait> waits = new HashMap<>();
    try {
      for (int member : new TreeSet<>(members)) {
        if (member != id()) {
          long link =
              loop.call(
                  node -> NativeFabric.createLink(node, member, id() < member, EXCHANGE, offer));
          links.add(link);
          waits.put(member, loop.call(node -> Wait.connect(loop, link, nanos, () -> {})));
        }
      }
      Map<Integer, RemoteMemoryRegion> regions = new TreeMap<>();
      waits.forEach(
          (member, wait) -> {
            long[] window = wait.get("exchanging regions");
            regions.put(member, new RemoteMemoryRegion(member, window[0], window[1], window[2]));
          });
      return Collections.unmodifiableMap(regions);
    } finally {
      links.forEach(loop::abort);
    }
  }

  /**
   * Closes all endpoints together, as {@link FabricEndpoint#close()} does, and stops listening.
   * Closing again does nothing.
   */
  @Override
  public void close() {
    List<FabricEndpoint> open = loop.call(node -> List.copyOf(loop.endpoints.values()));
    open.forEach(endpoint -> endpoint.beginClose(FabricEndpoint.CLOSE_TIMEOUT.toNanos()));
    open.forEach(FabricEndpoint::finishCloseOrWarn);
    loop.shutDown();
  }

  @Override
  public String toString() {
    return "Fabric[member " + loop.id + " at " + address + (loop.isClosed() ? ", closed]" : "]");
  }
}
