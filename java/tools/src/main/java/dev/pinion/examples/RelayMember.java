package dev.pinion.examples;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.pinion.fabric.Fabric;
import dev.pinion.fabric.FabricEndpoint;
import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.FabricException;
import dev.pinion.fabric.MemoryRegion;
import dev.pinion.fabric.MessageType;
import dev.pinion.memory.HostMemoryBuffer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.zip.CRC32C;

/**
 * One member of a relay: an example of {@code dev.pinion.fabric}. Member 0 has a file, and each of
 * the others fetches it block by block from the nearest living member below it.
 *
 * <p>A member posts a receive for a block, and then sends a credit: an empty message whose
 * immediate is the block's number. The block comes back under the same immediate, as soon as the
 * source has it. So no message ever waits for its receive.
 */
public final class RelayMember {
  private static final int BLOCK_BYTES = 1 << 20;
  private static final int CREDITS = 8;
  private static final Duration PATIENCE = Duration.ofSeconds(30);

  private final Fabric fabric;
  private final MemoryRegion file;
  private final int blocks;
  private final MessageType credit = MessageType.named("credit").onReceive(this::credited);
  private final MessageType block = MessageType.named("block").onReceive(this::received);
  private final CompletableFuture<Boolean> complete = new CompletableFuture<>();

  // Guarded by this, since the main thread starts what the handlers carry on.
  private final NavigableMap<Integer, FabricEndpoint> peers = new TreeMap<>();
  private final List<Credit> owed = new ArrayList<>();
  private int held;
  private int requested;

  private record Credit(FabricEndpoint from, int block) {}

  private RelayMember(Fabric fabric, MemoryRegion file) {
    this.fabric = fabric;
    this.file = file;
    blocks = Math.toIntExact((file.size() + BLOCK_BYTES - 1) / BLOCK_BYTES);
    held = fabric.id() == 0 ? blocks : 0;
    requested = held;
  }

  /**
   * Takes {@code PROVIDER ID BYTES [FILE]}. It prints its port, reads all members' ports from a
   * line of input, prints its checksum once it has the file, and serves until its input ends.
   */
  public static void main(String[] args) throws IOException {
    int id = Integer.parseInt(args[1]);
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    try (Fabric fabric = Fabric.open(args[0], "lo", id, Map.of(id, loopback("0")));
        MemoryRegion file = fabric.allocate(Long.parseLong(args[2]))) {
      RelayMember member = new RelayMember(fabric, file);
      if (id == 0 && args.length > 3) {
        try (InputStream in = Files.newInputStream(Path.of(args[3]))) {
          file.buffer().copyFromStream(0, in, file.size());
        }
      } else if (id == 0) {
        member.fillAtRandom();
      }
      System.out.println("port " + fabric.address().getPort());
      String[] ports = input.readLine().split(" ");
      for (int other = 0; other < ports.length; other++) {
        fabric.addMember(other, loopback(ports[other]));
      }
      member.connectToAll();
      member.complete.join();
      System.out.println("checksum " + member.checksum());
      input.lines().forEach(line -> {});
    }
  }

  private static InetSocketAddress loopback(String port) {
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(port));
  }

  private void connectToAll() {
    List<CompletableFuture<FabricEndpoint>> connecting =
        fabric.members().keySet().stream()
            .filter(member -> member != fabric.id())
            .map(
                member ->
                    CompletableFuture.supplyAsync(
                        () -> connect(member), task -> new Thread(task).start()))
            .toList();
    List<FabricEndpoint> endpoints = connecting.stream().map(CompletableFuture::join).toList();
    synchronized (this) {
      for (FabricEndpoint endpoint : endpoints) {
        peers.put(endpoint.member(), endpoint);
        endpoint.onDisconnect(cause -> lost(endpoint));
      }
      advance();
    }
  }

  /** Any higher member may come to fetch from this one, so there are receives for its credits. */
  private FabricEndpoint connect(int member) {
    if (member < fabric.id()) {
      return fabric.connect(member, Role.CLIENT, PATIENCE);
    }
    return fabric.connect(
        member,
        Role.SERVER,
        PATIENCE,
        endpoint -> {
          for (int i = 0; i < CREDITS; i++) {
            endpoint.postEmptyRecv(i, credit);
          }
        });
  }

  private synchronized void credited(FabricEndpoint from, long workId, int number, long length) {
    unlessLost(() -> from.postEmptyRecv(workId, credit));
    owed.add(new Credit(from, number));
    serve();
  }

  private synchronized void received(FabricEndpoint from, long expected, int number, long length) {
    if (number != expected || length != lengthOf(number)) {
      complete.completeExceptionally(new IOException("block " + expected + " came wrong"));
    }
    if (++held % 16 == 0) {
      System.out.println("blocks " + held);
    }
    serve();
    advance();
  }

  /** The receives that were posted towards it have failed, so their blocks are asked for again. */
  private synchronized void lost(FabricEndpoint endpoint) {
    System.out.println("lost " + endpoint.member());
    Map.Entry<Integer, FabricEndpoint> source = peers.lowerEntry(fabric.id());
    peers.remove(endpoint.member());
    if (source != null && source.getValue() == endpoint) {
      requested = held;
      advance();
    }
  }

  /** Sends the blocks that are both owed and here. */
  private void serve() {
    List<Credit> due = owed.stream().filter(owing -> owing.block() < held).toList();
    owed.removeAll(due);
    for (Credit paid : due) {
      int number = paid.block();
      unlessLost(
          () ->
              paid.from()
                  .postSend(file, offsetOf(number), lengthOf(number), number, number, block));
    }
  }

  /** Keeps the source supplied with credits, until the file is here. */
  private void advance() {
    Map.Entry<Integer, FabricEndpoint> source = peers.lowerEntry(fabric.id());
    if (held == blocks) {
      complete.complete(true);
    } else if (source == null) {
      complete.completeExceptionally(new IOException("no member with the file is left"));
    } else {
      while (requested < Math.min(blocks, held + CREDITS)) {
        int number = requested++;
        unlessLost(
            () -> {
              source.getValue().postRecv(file, offsetOf(number), lengthOf(number), number, block);
              source.getValue().postEmptySend(number, number, credit);
            });
      }
    }
  }

  /** A post to a member that has died throws, and {@link #lost} makes up for it. */
  private static void unlessLost(Runnable post) {
    try {
      post.run();
    } catch (FabricException e) {
      if (e.reason() != FabricException.Reason.DISCONNECTED) {
        throw e;
      }
    }
  }

  private static long offsetOf(int number) {
    return (long) number * BLOCK_BYTES;
  }

  private int lengthOf(int number) {
    return (int) Math.min(BLOCK_BYTES, file.size() - offsetOf(number));
  }

  private void fillAtRandom() {
    SplittableRandom random = new SplittableRandom();
    byte[] bytes = new byte[BLOCK_BYTES];
    for (int number = 0; number < blocks; number++) {
      random.nextBytes(bytes);
      file.buffer().setBytes(offsetOf(number), bytes, 0, lengthOf(number));
    }
  }

  private String checksum() {
    HostMemoryBuffer bytes = file.buffer();
    CRC32C sum = new CRC32C();
    for (int number = 0; number < blocks; number++) {
      sum.update(bytes.asByteBuffer(offsetOf(number), lengthOf(number)));
    }
    return "%08x".formatted(sum.getValue());
  }
}
