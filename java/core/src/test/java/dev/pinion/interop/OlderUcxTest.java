package dev.pinion.interop;

import static dev.pinion.interop.Payloads.WAIT;
import static dev.pinion.testing.Checks.loopback;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.Ucx;
import dev.pinion.ucx.Worker;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Every kind of transfer, on the oldest UCX that Pinion supports and on Debian's. */
@org.junit.jupiter.api.Tag("checkout")
class OlderUcxTest {
  @Test
  void theUcxThatCargoBuilt() throws Exception {
    Path prefix;
    try (Stream<Path> builds = Files.list(Path.of(System.getProperty("pinion.test.cargoBuild")))) {
      prefix =
          builds
              .map(build -> build.resolve("out"))
              .filter(out -> Files.exists(out.resolve("lib/libucp.so.0")))
              .findAny()
              .orElseThrow();
    }
    assertTrue(smokeTest(prefix).contains("UCX 1.12.1 "));
  }

  @Test
  void debiansUcx() throws Exception {
    assumeTrue(
        Files.exists(Path.of("/usr/lib/x86_64-linux-gnu/libucp.so.0")), "needs Debian's libucx0");
    smokeTest(Path.of("/usr"));
  }

  private static String smokeTest(Path prefix) throws InterruptedException {
    String output =
        Child.jvm(Smoke.class).options("-Dpinion.ucx.home=" + prefix).run().assertSuccess();
    assertTrue(output.contains(" from " + prefix), output);
    assertFalse(output.contains("WARN") || output.contains("ERROR"), output);
    return output;
  }

  static final class Smoke {
    public static void main(String[] args) throws Exception {
      PinnedMemoryPool.initialize(32 << 20);
      System.out.println("UCX " + Ucx.library().version() + " from " + Ucx.library().path());
      CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
      try (Context context = Context.create();
          Worker client = context.createWorker();
          Worker server = context.createWorker();
          Listener listener = server.listen(loopback(0), peer -> accepted.complete(peer.accept()));
          Endpoint from = client.connect(listener.address());
          Endpoint to = accepted.get(WAIT.toSeconds(), SECONDS)) {
        for (int size : new int[] {1, 5000, 2_000_001}) {
          try (HostMemoryBuffer content = Bytes.host(Bytes.random(size))) {
            transfer(content, from, to);
          }
        }
        System.out.println("over " + from.transports());
      }
    }

    private static void transfer(HostMemoryBuffer content, Endpoint from, Endpoint to) {
      byte[] expected = Bytes.of(content);
      Tag tag = Tag.of(expected.length);

      byte[] tagged = new byte[expected.length];
      Request.awaitAll(List.of(from.tagSend(content, tag), to.tagRecv(tagged, tag)), WAIT);
      assertArrayEquals(expected, tagged);

      byte[] streamed = new byte[expected.length];
      Request.awaitAll(List.of(from.streamSend(content), to.streamRecv(streamed)), WAIT);
      assertArrayEquals(expected, streamed);

      from.amSend(content);
      try (AmMessage message = to.amRecv().await(WAIT)) {
        assertArrayEquals(expected, Bytes.of(message.buffer()));
      }

      from.tagMultiSend(List.of(content, content), tag);
      List<MemoryBuffer> frames = to.tagMultiRecv(tag).await(WAIT);
      assertEquals(2, frames.size());
      frames.forEach(frame -> assertArrayEquals(expected, Bytes.of(frame)));
      frames.forEach(MemoryBuffer::close);

      try (HostMemoryBuffer target = Bytes.host(new byte[expected.length]);
          MemoryHandle handle = to.worker().context().register(target);
          RemoteKey key = RemoteKey.fromBytes(handle.remoteKey().toBytes())) {
        from.memPut(content, key, 0).await(WAIT);
        from.flush().await(WAIT);
        assertArrayEquals(expected, Bytes.of(target));
        byte[] read = new byte[expected.length];
        from.memGet(read, key, 0).await(WAIT);
        assertArrayEquals(expected, read);
      }
    }
  }
}
