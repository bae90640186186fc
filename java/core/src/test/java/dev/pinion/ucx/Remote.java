package dev.pinion.ucx;

import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;

import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.UnaryOperator;

/** A peer in a JVM of its own, which plays one part and then waits to be ended. */
public final class Remote implements AutoCloseable {
  static final int LARGE = 64 << 20;
  static final int FLOOD = 10_000_000;

  final Child child;
  final Endpoint endpoint;

  /** What the peer does once it is connected. */
  enum Part {
    /** Sends one byte, and then only drives its worker. */
    IDLE,
    /** Sends back the first active message. */
    ECHO,
    /** Sends back the first active message, with its device memory from a CUDA pool. */
    ECHO_FROM_POOL,
    /** Sends back batches of tagged messages, from the {@link Memory} that a property names. */
    MIRROR,
    /** Keeps sending and receiving large messages. */
    CHURN,
    /** Starts large sends of each kind, and stops driving them. */
    STALL,
    /** Sends {@link #FLOOD} numbered messages of 64 bytes. */
    FLOOD
  }

  Remote(Worker worker, Part part) throws Exception {
    this(worker, part, UnaryOperator.identity());
  }

  Remote(Worker worker, Part part, UnaryOperator<Child.Builder> settings) throws Exception {
    CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
    try (Listener listener =
        worker.listen(Pair.ANY_PORT, request -> accepted.complete(request.accept()))) {
      String port = Integer.toString(listener.address().getPort());
      child =
          settings
              .apply(Child.jvm(Remote.class, part.name(), port).deadline(Duration.ofMinutes(1)))
              .start();
      try {
        endpoint = accepted.get(60, TimeUnit.SECONDS);
        endpoint.amRecv().await(PATIENCE).close();
      } catch (Exception e) {
        child.close();
        throw new AssertionError("The peer did not connect:\n" + child.await().output(), e);
      }
    }
  }

  /** Returns a worker's address as a word, for a child's command line or output. */
  public static String hex(Worker worker) {
    return HexFormat.of().formatHex(worker.address().toBytes());
  }

  /** Reads what {@link #hex} gave. */
  public static Address address(String hex) {
    return Address.fromBytes(HexFormat.of().parseHex(hex));
  }

  @Override
  public void close() {
    child.close();
  }

  public static void main(String[] args) throws Exception {
    Part part = Part.valueOf(args[0]);
    if (part == Part.ECHO_FROM_POOL) {
      Rmm.initialize(RmmAllocationMode.CUDA_ASYNC, null, 1L << 30);
    }
    Worker worker =
        Context.create()
            .createWorker(part == Part.STALL ? ProgressMode.CALLER : ProgressMode.THREAD);
    Endpoint endpoint =
        worker.connect(
            new InetSocketAddress(Pair.ANY_PORT.getAddress(), Integer.parseInt(args[1])));
    endpoint.amSend(new byte[1]).await();
    endpoint.flush().await();
    System.out.println("connected");
    switch (part) {
      case ECHO, ECHO_FROM_POOL -> echo(endpoint, part);
      case MIRROR -> mirror(endpoint, Memory.valueOf(System.getProperty("memory")));
      case CHURN -> churn(endpoint);
      case STALL -> stall(endpoint);
      case FLOOD -> flood(endpoint);
      default -> {}
    }
    System.out.println("played");
    // The pipe closes if the parent dies.
    System.in.read();
  }

  private static void echo(Endpoint endpoint, Part part) {
    try (AmMessage message = endpoint.amRecv().await()) {
      if (part == Part.ECHO_FROM_POOL && !(message.buffer() instanceof DeviceMemoryBuffer)) {
        throw new AssertionError("arrived in " + message.buffer());
      }
      endpoint.amSend(message.buffer()).await();
    }
  }

  /** An active message gives each batch's count and size. */
  private static void mirror(Endpoint endpoint, Memory memory) {
    while (true) {
      String[] batch = new String(Bytes.take(endpoint.amRecv().await())).split(" ");
      long size = Long.parseLong(batch[1]);
      try (MemoryBuffer buffer = memory.allocate(Long.parseLong(batch[0]) * size)) {
        List<Request<?>> requests = new ArrayList<>();
        for (long offset = 0; offset < buffer.getLength(); offset += size) {
          requests.add(endpoint.tagRecv(buffer, offset, size, TAG));
        }
        Request.awaitAll(requests);
        for (long offset = 0; offset < buffer.getLength(); offset += size) {
          requests.add(endpoint.tagSend(buffer, offset, size, TAG));
        }
        Request.awaitAll(requests);
      }
    }
  }

  /** Returns only by throwing, once the other side is gone. */
  static void churn(Endpoint endpoint) {
    try (MemoryBuffer out = HostMemoryBuffer.allocateRaw(LARGE);
        MemoryBuffer in = HostMemoryBuffer.allocateRaw(LARGE)) {
      while (true) {
        CompletableFuture.allOf(
                endpoint.tagSend(out, TAG).toFuture(), endpoint.tagRecv(in, TAG).toFuture())
            .join();
        System.out.println("churning");
      }
    }
  }

  private static void stall(Endpoint endpoint) {
    int kind =
        (int) endpoint.worker().tagRecv(new byte[0], TAG, TagMask.ANY).await().senderTag().value();
    MemoryBuffer large = HostMemoryBuffer.allocateRaw(LARGE);
    large.noWarnLeakExpected();
    switch (kind) {
      case 0 -> endpoint.tagSend(large, TAG);
      case 1 -> endpoint.streamSend(large);
      default -> endpoint.amSend(large);
    }
    endpoint.worker().progress();
  }

  private static void flood(Endpoint endpoint) {
    int window = 256;
    Queue<Request<Void>> sends = new ArrayDeque<>();
    try (HostMemoryBuffer slots = HostMemoryBuffer.allocateRaw(64 * window)) {
      for (long i = 0; i < FLOOD; i++) {
        if (sends.size() == window) {
          sends.remove().await();
        }
        slots.setLong(i % window * 64, i);
        sends.add(endpoint.tagSend(slots, i % window * 64, 64, TAG));
      }
      Request.awaitAll(sends);
    }
  }
}
