package dev.pinion.benchmarks;

import com.sun.management.OperatingSystemMXBean;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.ProgressMode;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.Worker;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.util.concurrent.CompletableFuture;

/** Pinion's side of the UCX benchmarks, with default settings. */
final class Transfers {
  static final long POOL_SLACK = 16 << 20;

  private Transfers() {}

  static void run(Options options) throws InterruptedException {
    Exchange exchange = new Exchange(options);
    Allocations.startPinnedPool(exchange.span() + POOL_SLACK);

    Context context =
        options.has("tls")
            ? Context.builder().config("TLS", options.text("tls")).build()
            : Context.create();
    ProgressMode mode =
        options.is("mode", "polling")
            ? ProgressMode.POLLING_THREAD
            : ProgressMode.valueOf(options.constant("mode"));
    Endpoint endpoint = connect(exchange, context.createWorker(mode));
    switch (options.text("op")) {
      case "put", "get" -> oneSided(options, exchange, endpoint);
      case "idle" -> idle(exchange, endpoint);
      default -> exchange.run(thread -> new PinionLink(options, exchange, endpoint, thread));
    }
    Thread.currentThread().join();
    Reference.reachabilityFence(endpoint);
  }

  private static Endpoint connect(Exchange exchange, Worker worker) {
    if (!exchange.isServer()) {
      return worker.connect(exchange.address);
    }
    CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
    Exchange.announce(
        worker.listen(exchange.address, peer -> accepted.complete(peer.accept())).address());
    while (!accepted.isDone()) {
      worker.progress();
    }
    return accepted.join();
  }

  /**
   * The client lends its memory, and the server writes a window of it and flushes, or reads one.
   */
  private static void oneSided(Options options, Exchange exchange, Endpoint endpoint)
      throws InterruptedException {
    MemoryBuffer memory = PinionLink.allocate(options, exchange);
    if (!exchange.isServer()) {
      Context context = endpoint.worker().context();
      try (MemoryHandle lent =
          options.has("mapped") ? context.allocate(exchange.span()) : context.register(memory)) {
        endpoint.amSend(lent.remoteKey().toBytes()).await();
        while (true) {
          endpoint.worker().progress();
        }
      }
    }
    RemoteKey key = receiveKey(endpoint);
    Meter.Step write = window(exchange, endpoint, memory, key, true);
    Meter.Step read = window(exchange, endpoint, memory, key, false);
    Meter.Step check =
        () -> {
          exchange.forEachSlot(memory, Pattern::fill);
          write.run();
          Pattern.wipe(memory);
          read.run();
          exchange.forEachSlot(memory, Pattern::check);
          return 0;
        };
    Meter.Step timed = options.is("op", "put") ? write : read;
    Meter.measureAndCheck(1, thread -> new Meter.Checked(timed, check));
  }

  private static Meter.Step window(
      Exchange exchange, Endpoint endpoint, MemoryBuffer memory, RemoteKey key, boolean put) {
    Request<?>[] requests = new Request<?>[exchange.ack];
    return () -> {
      for (int slot = 0; slot < requests.length; slot++) {
        long offset = exchange.offset(slot);
        requests[slot] =
            put
                ? endpoint.memPut(memory, offset, exchange.size, key, offset)
                : endpoint.memGet(memory, offset, exchange.size, key, offset);
      }
      for (Request<?> request : requests) {
        request.await();
      }
      if (put) {
        endpoint.flush().await();
      }
      return requests.length;
    };
  }

  private static RemoteKey receiveKey(Endpoint endpoint) {
    try (AmMessage message = endpoint.amRecv().await()) {
      byte[] bytes = new byte[(int) message.buffer().getLength()];
      ((HostMemoryBuffer) message.buffer()).getBytes(bytes, 0, 0, bytes.length);
      return RemoteKey.fromBytes(bytes);
    }
  }

  /** The whole process's share of a core, after one message and with a receive still posted. */
  private static void idle(Exchange exchange, Endpoint endpoint) throws InterruptedException {
    if (!exchange.isServer()) {
      endpoint.tagSend(new byte[8], Tag.of(0)).await();
      return;
    }
    endpoint.tagRecv(new byte[8], Tag.of(0)).await();
    endpoint.tagRecv(new byte[8], Tag.of(0));
    OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    Thread.sleep(500);
    long cpu = system.getProcessCpuTime();
    long start = System.nanoTime();
    // The kernel counts CPU time in steps of 10 ms.
    Thread.sleep(5000);
    Meter.finish(100.0 * (system.getProcessCpuTime() - cpu) / (System.nanoTime() - start));
  }
}
