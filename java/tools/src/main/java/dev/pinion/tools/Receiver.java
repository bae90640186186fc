package dev.pinion.tools;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.TagInfo;
import dev.pinion.ucx.Worker;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.zip.CRC32C;

/** The demo's second JVM. It prints the port that it listens on, and serves one sender. */
final class Receiver {
  private record Posted(MemoryBuffer chunk, Request<TagInfo> request) {}

  private Receiver() {}

  public static void main(String[] args) throws Exception {
    ProcessHandle.current()
        .parent()
        .ifPresent(sender -> sender.onExit().thenRun(() -> System.exit(1)));
    Pipeline pipeline = new Pipeline();
    CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
    InetSocketAddress anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    try (Context context = Context.create();
        Worker worker = context.createWorker();
        Listener listener = worker.listen(anyPort, peer -> accepted.complete(peer.accept()))) {
      System.out.println("port " + listener.address().getPort());
      try (Endpoint endpoint = accepted.get(Pipeline.PATIENCE.toSeconds(), TimeUnit.SECONDS)) {
        // The sender hangs up, once it has asked which transports were used.
        CompletableFuture<Object> closed = new CompletableFuture<>();
        endpoint.onClose(closed::complete);
        byte[] answer = receive(pipeline, endpoint);
        endpoint.tagSend(answer, Pipeline.ANSWER).await(Pipeline.PATIENCE);
        closed.get(Pipeline.PATIENCE.toSeconds(), TimeUnit.SECONDS);
      }
    }
  }

  private static byte[] receive(Pipeline pipeline, Endpoint endpoint) {
    MessageDigest digest = Pipeline.sha256();
    CRC32C checksum = new CRC32C();
    Queue<Posted> posted = new ArrayDeque<>();
    long length;
    do {
      while (posted.size() < Pipeline.IN_FLIGHT) {
        MemoryBuffer chunk = pipeline.allocateChunk();
        posted.add(new Posted(chunk, endpoint.tagRecv(chunk, Pipeline.DATA)));
      }
      Posted oldest = posted.remove();
      // The file may be a slow pipe, so there is no deadline. The request fails if the sender dies.
      length = oldest.request().await().length();
      try (MemoryBuffer chunk = oldest.chunk();
          HostMemoryBuffer host = Pipeline.fromWire(chunk, length)) {
        checksum.update(host.asByteBuffer());
        digest.update(host.asByteBuffer());
      }
    } while (length > 0);
    for (Posted unused : posted) {
      unused.request().cancel();
      unused.chunk().close();
    }
    return ByteBuffer.allocate(Pipeline.ANSWER_BYTES)
        .putLong(checksum.getValue())
        .put(digest.digest())
        .array();
  }
}
