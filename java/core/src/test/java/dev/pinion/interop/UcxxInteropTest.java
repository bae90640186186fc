package dev.pinion.interop;

import static dev.pinion.interop.Payloads.WAIT;
import static dev.pinion.interop.Payloads.inverted;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.testing.Peers;
import dev.pinion.ucx.AmCallbackId;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.AmOptions;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.InvalidAddressException;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.Worker;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Pinion against {@code tests/peers/ucxx_test.cpp}, which is built on the released libucxx and
 * answers each message with its bytes inverted. On UCX's defaults that peer sends over TCP.
 */
@ParameterizedClass(name = "Pinion listens: {0}, shared memory: {1}")
@CsvSource({"true, false", "false, false", "true, true", "false, true"})
class UcxxInteropTest {
  private static final Tag TO_PEER = Tag.of(0x8000_0000_0000_0001L);
  private static final Tag FROM_PEER = Tag.of(0x8000_0000_0000_0002L);

  /** These span UCX's short, eager and rendezvous protocols. */
  private static final int[] SIZES = {0, 1, 1000, 8000, 9000, 70_000, 3_000_001};

  @Parameter(0)
  boolean pinionListens;

  @Parameter(1)
  boolean sharedMemory;

  private Context context;
  private Worker worker;
  private Endpoint endpoint;
  private Child peer;

  @BeforeEach
  void connect() throws Exception {
    context = Context.create();
    worker = context.createWorker();
    Child.Builder program =
        Child.program(Peers.path("ucxx_test"))
            .env("UCX_NET_DEVICES", "lo")
            .env("UCX_MM_ERROR_HANDLING", sharedMemory ? "y" : "n");
    if (pinionListens) {
      CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
      try (Listener listener =
          worker.listen(loopback(0), client -> accepted.complete(client.accept()))) {
        peer = program.options(Integer.toString(listener.address().getPort())).start();
        endpoint = accepted.get(WAIT.toSeconds(), SECONDS);
      }
    } else {
      peer = program.start();
      endpoint = worker.connect(loopback(Integer.parseInt(peer.awaitLine("port "))));
    }
  }

  @AfterEach
  void disconnect() {
    peer.close();
    worker.close();
    context.close();
  }

  @Test
  void tagMessages() throws Exception {
    for (int size : SIZES) {
      peer.send("tag " + size);
      endpoint.tagSend(Bytes.random(size), TO_PEER).await(WAIT);
      byte[] answer = new byte[size];
      assertEquals(size, endpoint.tagRecv(answer, FROM_PEER).await(WAIT).length());
      assertArrayEquals(inverted(Bytes.random(size)), answer);
    }
    List<String> transports = endpoint.transports();
    assertTrue(
        !sharedMemory || transports.contains("sysv") || transports.contains("posix"),
        transports::toString);
  }

  @Test
  void stream() throws Exception {
    for (int size : SIZES) {
      peer.send("stream " + (size + 1));
      endpoint.streamSend(Bytes.random(size + 1)).await(WAIT);
      byte[] answer = new byte[size + 1];
      endpoint.streamRecv(answer).await(WAIT);
      assertArrayEquals(inverted(Bytes.random(size + 1)), answer);
    }
  }

  @Test
  void activeMessages() throws Exception {
    for (int size : SIZES) {
      String header = size % 2 == 0 ? "" : "about " + size;
      peer.send("am 0");
      endpoint
          .amSend(Bytes.random(size), AmOptions.DEFAULT.withHeader(header.getBytes(UTF_8)))
          .await(WAIT);
      assertAnswer(size, header, endpoint.amRecv().await(WAIT));
    }
  }

  @Test
  void activeMessagesToCallbacks() throws Exception {
    record Answer(byte[] payload, byte[] header) {}
    BlockingQueue<Answer> answers = new LinkedBlockingQueue<>();
    worker.registerAmCallback(
        AmCallbackId.of("java", 8),
        message -> {
          try (message) {
            answers.add(new Answer(Bytes.of(message.buffer()), message.header()));
          }
        });
    AmOptions options =
        AmOptions.DEFAULT
            .withCallback(AmCallbackId.of("cpp", 7))
            .withHeader("hello".getBytes(UTF_8));
    for (int size : SIZES) {
      peer.send("callback 0");
      endpoint.amSend(Bytes.random(size), options).await(WAIT);
      assertEquals(size + " 'hello'", peer.awaitLine("message "));
      Answer answer = answers.poll(WAIT.toSeconds(), SECONDS);
      assertArrayEquals(inverted(Bytes.random(size)), answer.payload());
      assertEquals("re: hello", new String(answer.header(), UTF_8));
    }
  }

  private void assertAnswer(int size, String header, AmMessage answer) throws InterruptedException {
    try (answer) {
      assertEquals(size + " '" + header + "'", peer.awaitLine("message "));
      assertArrayEquals(inverted(Bytes.random(size)), Bytes.of(answer.buffer()));
      assertEquals("re: " + header, new String(answer.header(), UTF_8));
    }
  }

  @Test
  void multiFrameMessages() throws Exception {
    for (int count : new int[] {1, 100, 250}) {
      List<byte[]> contents =
          IntStream.range(0, count).mapToObj(i -> Bytes.random((i + 1) % 50 * 400)).toList();
      List<HostMemoryBuffer> frames = contents.stream().map(Bytes::host).toList();
      peer.send("frames 0");
      endpoint.tagMultiSend(frames, TO_PEER).await(WAIT);
      frames.forEach(MemoryBuffer::close);
      assertEquals(count, Integer.parseInt(peer.awaitLine("frames ")));

      List<MemoryBuffer> answers = endpoint.tagMultiRecv(FROM_PEER).await(WAIT);
      assertEquals(count, answers.size());
      for (int i = 0; i < count; i++) {
        assertArrayEquals(inverted(contents.get(i)), Bytes.of(answers.get(i)), "frame " + i);
      }
      answers.forEach(MemoryBuffer::close);
    }
  }

  @Test
  void aKeyFromUcxx() throws Exception {
    byte[] content = Bytes.random(100_003);
    peer.send("lend " + content.length);
    try (AmMessage message = endpoint.amRecv().await(WAIT);
        RemoteKey key = RemoteKey.fromBytes(Bytes.of(message.buffer()))) {
      assertEquals(content.length, key.size());
      endpoint.memPut(content, key, 0).await(WAIT);
      endpoint.flush().await(WAIT);
      endpoint.amSend(new byte[1]).await(WAIT);
      peer.awaitLine("done");
      byte[] answer = new byte[content.length];
      endpoint.memGet(answer, key, 0).await(WAIT);
      assertArrayEquals(inverted(content), answer);
    }
  }

  @Test
  void aKeyForUcxx() throws Exception {
    byte[] content = Bytes.random(100_003);
    try (HostMemoryBuffer memory = Bytes.host(content);
        MemoryHandle handle = context.register(memory)) {
      peer.send("borrow 0");
      endpoint.amSend(handle.remoteKey().toBytes()).await(WAIT);
      assertEquals(content.length, Integer.parseInt(peer.awaitLine("key ")));
      peer.awaitLine("done");
      assertArrayEquals(inverted(content), Bytes.of(memory));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"put", "get"})
  void aClosedKeyEndsTheConnectionAndReachesNoMemory(String operation) throws Exception {
    byte[] content = Bytes.random(1_000_003);
    try (HostMemoryBuffer memory = Bytes.host(content)) {
      byte[] key;
      try (MemoryHandle handle = context.register(memory)) {
        key = handle.remoteKey().toBytes();
      }
      peer.send(operation + " 0");
      endpoint.amSend(key);
      assertEquals("failed", peer.awaitLine("it "));
      eventually(() -> !endpoint.isAlive());
      // A put may come through TCP's own code, which can only reset the connection.
      assertTrue(
          operation.equals("put") || endpoint.error().get() instanceof InvalidAddressException);
      assertArrayEquals(content, Bytes.of(memory));
    }
  }
}
