package dev.pinion.spark;

import static dev.pinion.spark.Cluster.await;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PageableMemory;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.testing.Child;
import dev.pinion.ucx.ConnectionRequest;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Worker;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.RandomAccessFile;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.DownloadFile;
import org.apache.spark.network.shuffle.DownloadFileManager;
import org.apache.spark.network.shuffle.SimpleDownloadFile;
import org.apache.spark.network.util.TransportConf;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A server and a client in one JVM, with Spark's Netty transfer behind them. */
class TransportTest {
  private static final String HOST = "127.0.0.1";
  private static final int MIB = 1 << 20;

  @TempDir Path folder;
  private final BlockingQueue<Map.Entry<String, Object>> outcomes = new LinkedBlockingQueue<>();
  private final List<AutoCloseable> open = new ArrayList<>();
  private volatile Runnable onBlock = () -> {};
  private Pools pools;
  private Node server;
  private Node client;

  private final BlockFetchingListener listener =
      new BlockFetchingListener() {
        @Override
        public void onBlockFetchSuccess(String name, ManagedBuffer data) {
          outcomes.add(Map.entry(name, data.retain()));
          onBlock.run();
        }

        @Override
        public void onBlockFetchFailure(String name, Throwable failure) {
          outcomes.add(Map.entry(name, failure));
        }
      };

  private final DownloadFileManager downloads =
      new DownloadFileManager() {
        @Override
        public DownloadFile createTempFile(TransportConf conf) {
          return new SimpleDownloadFile(folder.resolve("to-" + UUID.randomUUID()).toFile(), conf);
        }

        @Override
        public boolean registerTempFileToClean(DownloadFile file) {
          return true;
        }
      };

  private Node node(SparkConf conf) throws IOException {
    Node node = new Node(HOST, folder, conf.set("spark.shuffle.io.maxRetries", "0"));
    open.add(node);
    return node;
  }

  @BeforeEach
  void start() throws IOException {
    pools = new Pools(new Settings(new SparkConf()), null);
    server = node(new SparkConf());
    client = node(new SparkConf());
    client.directory.put("1", server.transport.peer.encode());
  }

  @AfterEach
  void nothingIsLeft() throws Exception {
    try {
      await(
          "no pending requests and no used memory",
          () ->
              client.counters.pendingFetches().getCount() == 0
                  && server.counters.pendingSends().getCount() == 0
                  && PinnedMemoryPool.getStatistics().usedBytes() == 0
                  && PageableMemory.getUsedBytes() == 0);
      assertEquals(List.of(), List.copyOf(outcomes), "a block came twice");
    } finally {
      for (AutoCloseable node : open) {
        node.close();
      }
      pools.close();
    }
  }

  /** Returns each block's bytes, or its failure. */
  private Map<String, Object> fetch(DownloadFileManager files, String... names) throws Exception {
    client.routing.fetchBlocks(HOST, server.netty.port(), "1", names, listener, files);
    Map<String, Object> results = new HashMap<>();
    for (int i = 0; i < names.length; i++) {
      Map.Entry<String, Object> outcome = outcomes.poll(1, TimeUnit.MINUTES);
      results.put(outcome.getKey(), outcome.getValue());
      if (outcome.getValue() instanceof ManagedBuffer block) {
        long size = block.size();
        try (InputStream in = block.createInputStream()) {
          byte[] bytes = in.readAllBytes();
          assertEquals(size, bytes.length);
          results.put(outcome.getKey(), bytes);
        }
        block.release();
      }
    }
    return results;
  }

  private void assertFetches(DownloadFileManager files, int... sizes) throws Exception {
    String[] names =
        IntStream.range(0, sizes.length).mapToObj(i -> "shuffle_0_0_" + i).toArray(String[]::new);
    Map<String, Object> results = fetch(files, names);
    for (int i = 0; i < sizes.length; i++) {
      assertArrayEquals(Node.content(0, i, sizes[i]), (byte[]) results.get(names[i]), names[i]);
    }
  }

  private long fallbacks() {
    return client.counters.fallbackBlocks().getCount();
  }

  @Test
  void blocksOfEverySizeArriveInMemoryAndOnDisk() throws Exception {
    Random random = new Random(6);
    int full = Answer.MESSAGE_BYTES;
    int[] edges = {0, 1, full - 1, 0, full, full + 1, 0, 37 * MIB, 0};
    int[] sizes =
        IntStream.concat(
                Arrays.stream(edges),
                IntStream.generate(() -> random.nextInt(1 << random.nextInt(21))).limit(150))
            .toArray();
    server.write(0, 0, sizes);
    assertFetches(null, sizes);
    assertFetches(downloads, sizes);
    assertEquals(2L * Arrays.stream(sizes).sum(), client.counters.bytesFetched().getCount());
    assertEquals(0, fallbacks());
  }

  @Test
  void smallBlocksArePackedAndBatchesAreRanges() throws Exception {
    int[] sizes = new int[1200];
    Arrays.fill(sizes, 100);
    server.write(0, 0, sizes);
    assertFetches(null, sizes);
    await("three messages", () -> server.counters.bytesServed().getCount() == 120_000);
    assertTrue(server.counters.messagesServed().getCount() <= 3);
    byte[] batch = (byte[]) fetch(null, "shuffle_0_0_5_8").get("shuffle_0_0_5_8");
    assertEquals(300, batch.length);
    assertArrayEquals(Node.content(0, 7, 100), Arrays.copyOfRange(batch, 200, 300));
    assertEquals(0, fallbacks());
  }

  @Test
  void missingAndTruncatedBlocksFailAsInSparkAndHarmNoOther() throws Exception {
    server.write(0, 0, 10);
    server.write(0, 1, 2 * MIB);
    File data = server.resolver.getDataFile(0, 1);
    try (RandomAccessFile file = new RandomAccessFile(data, "rw")) {
      file.setLength(MIB);
    }
    for (String name : List.of("shuffle_0_9_0", "shuffle_0_0_1", "shuffle_0_0_-1")) {
      assertInstanceOf(Throwable.class, fetch(null, name).get(name));
    }
    Answer cut =
        new Answer(
            new Wire.Ask(UUID.randomUUID(), 1, MIB, MIB, List.of(new Block(0, 1, 0, 1))),
            server.transport.outputs);
    Answer.Message message = cut.next(0);
    message.payload().close();
    assertEquals(Wire.Status.FAILED, message.reply().status());
    assertFetches(null, 10);
    assertEquals(3, fallbacks());
    assertEquals(0, client.counters.connectionsLost().getCount());
  }

  @Test
  void anotherApplicationGetsNothing() throws Exception {
    server.write(0, 0, 10);
    client.directory.put(
        "1", new Peer(server.transport.peer.address(), UUID.randomUUID()).encode());
    assertFetches(null, 10);
    assertFetches(null, 10);
    assertEquals(2, fallbacks());
    assertEquals(1, client.counters.connectionsLost().getCount(), "it tried again at once");
    assertEquals(0, server.counters.messagesServed().getCount());
  }

  @Test
  void aReplyThatIsNeverConfirmedIsNeverUsed() throws Exception {
    server.write(0, 0, 10);
    try (Context context = Context.create();
        Worker quitter = context.createWorker()) {
      quitter.registerAmCallback(
          Wire.ASK,
          message -> {
            try (message) {
              ByteBuffer bytes = ((HostMemoryBuffer) message.buffer()).asByteBuffer();
              long fetch = Wire.Ask.decode(bytes.order(ByteOrder.BIG_ENDIAN)).fetch();
              Wire.Reply reply = new Wire.Reply(0, fetch, Wire.Status.DATA, 0, new long[] {10});
              Endpoint endpoint = message.endpoint().orElseThrow();
              endpoint.amSend(new byte[10], reply.options());
              endpoint.close();
            }
          });
      var address = quitter.listen(new InetSocketAddress(HOST, 0), ConnectionRequest::accept);
      client.directory.put("1", new Peer(address.address(), UUID.randomUUID()).encode());
      assertFetches(null, 10);
      assertEquals(1, fallbacks());
    }
  }

  @Test
  void anUnlistedExecutorIsLeftToSpark() throws Exception {
    server.write(0, 0, 10);
    client.directory.clear();
    assertFetches(null, 10);
    assertEquals(1, fallbacks());
  }

  @Test
  void aConnectionLostMidFetchLosesNoBlockAndIsRebuilt() throws Exception {
    int[] sizes = {10, 40 * MIB, 10, 9 * MIB};
    server.write(0, 0, sizes);
    for (DownloadFileManager files : Arrays.asList(null, downloads)) {
      onBlock = () -> server.transport.server.sessions.values().forEach(BlockServer.Session::close);
      long before = fallbacks();
      assertFetches(files, sizes);
      assertTrue(fallbacks() > before);
      await("the loss", () -> client.counters.connections().getCount() == 0);
    }
    onBlock = () -> {};
    long before = fallbacks();
    assertFetches(null, sizes);
    assertEquals(before, fallbacks());
    try (Stream<Path> files = Files.list(folder)) {
      assertEquals(
          sizes.length,
          files.filter(file -> file.getFileName().toString().startsWith("to-")).count(),
          "a partial download was left");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"true", "false"})
  void nothingLandsInMemoryThatADroppedConnectionHasFreed(String readsLocalDisks) throws Exception {
    server = node(new SparkConf().set("spark.shuffle.readHostLocalDisk", readsLocalDisks));
    client = node(new SparkConf().set("spark.shuffle.readHostLocalDisk", readsLocalDisks));
    client.directory.put("1", server.transport.peer.encode());
    int[] sizes = {MIB, 40 * MIB};
    server.write(0, 0, sizes);
    for (int round = 0; round < 5; round++) {
      List<HostMemoryBuffer> stamped = new CopyOnWriteArrayList<>();
      AtomicBoolean dropped = new AtomicBoolean();
      onBlock =
          () -> {
            if (!dropped.getAndSet(true)) {
              client.transport.client.dropSilent(-1);
              Stream.generate(() -> PinnedMemoryPool.tryAllocate(MIB))
                  .takeWhile(Objects::nonNull)
                  .peek(buffer -> buffer.setMemory(0, MIB, (byte) 7))
                  .forEach(stamped::add);
            }
          };
      assertFetches(null, sizes);
      await("the server's sends", () -> server.counters.pendingSends().getCount() == 0);
      await("the loss", () -> client.counters.connections().getCount() == 0);
      byte[] stamp = new byte[MIB];
      Arrays.fill(stamp, (byte) 7);
      assertTrue(stamped.size() > 16);
      for (HostMemoryBuffer buffer : stamped) {
        try (buffer) {
          assertEquals(ByteBuffer.wrap(stamp), buffer.asByteBuffer());
        }
      }
    }
  }

  @Test
  void aStoppedPeerTimesOutIntoSparksTransport() throws Exception {
    server.write(0, 0, 64 * MIB);
    try (Child stopped =
        Child.jvm(Server.class, folder.toString())
            .options("-XX:TieredStopAtLevel=1", "--add-opens=java.base/java.nio=ALL-UNNAMED")
            .start()) {
      String peer = stopped.awaitLine("peer ");
      client = node(new SparkConf().set("spark.pinion.shuffle.timeout", "3s"));
      client.directory.put("1", peer);
      assertFetches(null, 64 * MIB);
      stopped.signal("STOP");
      assertFetches(null, 64 * MIB);
      assertTrue(fallbacks() > 0);
    }
  }

  @Test
  void anUnregisteredShufflesFilesAreClosed() throws Exception {
    server.write(0, 0, 10);
    assertFetches(null, 10);
    Files.delete(server.resolver.getDataFile(0, 0).toPath());
    server.transport.outputs.forget(0);
    assertThrows(IOException.class, () -> server.transport.outputs.locate(new Block(0, 0, 0, 1)));
  }

  @Test
  void theManagerRefusesToStartWithoutThePlugin() {
    String message =
        assertThrows(
                IllegalArgumentException.class, () -> new PinionShuffleManager(new SparkConf()))
            .getMessage();
    assertTrue(message.contains("PinionPlugin in spark.plugins"), message);
  }

  /** Serves a folder until its input ends. */
  static final class Server {
    public static void main(String[] args) throws IOException {
      try (Node node = new Node(HOST, Path.of(args[0]), new SparkConf())) {
        System.out.println("peer " + node.transport.peer.encode());
        System.in.readAllBytes();
      }
    }
  }
}
