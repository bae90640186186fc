package dev.pinion.soak;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.loopback;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import dev.pinion.fabric.FabricException;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PageableMemory;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.Chaos.Shelf;
import dev.pinion.soak.UcxPeer.Mode;
import dev.pinion.soak.UcxPeer.Transport;
import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresFabric;
import dev.pinion.testing.Soak;
import dev.pinion.ucx.AmCallbackId;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.AmOptions;
import dev.pinion.ucx.ConnectionRequest;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.MemoryType;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.TagMessage;
import dev.pinion.ucx.UcxException;
import dev.pinion.ucx.Worker;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BiConsumer;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Random calls, closes and cancels on shared memory, UCX and libfabric objects give exceptions at
 * worst.
 */
@RequiresFabric
class ChaosTest {
  @Test
  void anyCallMayRaceWithAnyOther(@TempDir Path folder) throws Exception {
    Path file = Files.write(folder.resolve("mapped"), new byte[HostMemoryCalls.LARGEST]);
    long seconds = Soak.size(6, 600);
    String output =
        Child.jvm(Calls.class, "" + Soak.seed(), "" + seconds, "" + file)
            .options("-Xmx256m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off")
            .options("-Dorg.slf4j.simpleLogger.log.dev.pinion.internal=warn")
            .options("-Dorg.slf4j.simpleLogger.log.dev.pinion.memory=warn")
            .deadline(Duration.ofSeconds(seconds + 120))
            .run()
            .assertSuccess();
    assertFalse(output.matches("(?s).*(panic|leak|threw\\R).*"), output);
    output.lines().filter(line -> line.startsWith("Chaos")).forEach(System.out::println);
  }

  static final class Calls {
    private static final int LARGEST = 300_000;
    private static final Duration MOMENT = Duration.ofMillis(2);
    private static final AmCallbackId CALLBACK = AmCallbackId.of("soak", 1);

    private final Chaos chaos =
        new Chaos(
            List.of(
                UcxException.class,
                FabricException.class,
                ReadOnlyBufferException.class,
                IllegalStateException.class,
                IllegalArgumentException.class,
                IndexOutOfBoundsException.class,
                CompletionException.class));
    private final Shelf<Worker> workers = chaos.shelf(6, 1, worker -> worker.close(MOMENT));
    private final Shelf<Context> contexts = chaos.shelf(2, 1, Context::close);
    private final Shelf<Listener> listeners = chaos.shelf(6, 4, Listener::close);
    private final Shelf<ConnectionRequest> clients = chaos.shelf(4, 4, ConnectionRequest::reject);
    private final Shelf<Endpoint> endpoints = chaos.shelf(24, 6, each -> each.closeAsync(MOMENT));
    private final Shelf<Request<?>> requests = chaos.shelf(64, 200, Request::cancel);
    private final Shelf<TagMessage> reserved = chaos.shelf(4, 20, TagMessage::close);
    private final Shelf<MemoryHandle> handles = chaos.shelf(6, 10, MemoryHandle::close);
    private final Shelf<RemoteKey> keys = chaos.shelf(6, 10, RemoteKey::close);
    private final Shelf<MemoryBuffer> buffers = chaos.shelf(32, 50, MemoryBuffer::close);
    private final Shelf<PinnedPool> pools = chaos.shelf(2, 2, PinnedPool::close);
    private final ByteBuffer direct = ByteBuffer.allocateDirect(LARGEST);
    private final LongAdder submitted = new LongAdder();
    private final LongAdder succeeded = new LongAdder();
    private final LongAdder failed = new LongAdder();

    public static void main(String[] args) throws Exception {
      // Received messages come from this pool too.
      PinnedMemoryPool.initialize(64 << 20, 0, true);
      Calls calls = new Calls();
      calls.addLifeCycles();
      calls.addTransfers();
      calls.addQueries();
      HostMemoryCalls.add(calls.chaos, calls.buffers, calls.pools, new File(args[2]));
      FabricCalls fabric = new FabricCalls(calls.chaos, calls.buffers);
      String report =
          calls.chaos.run(Duration.ofSeconds(Long.parseLong(args[1])), Long.parseLong(args[0]));
      eventually(() -> calls.succeeded.sum() + calls.failed.sum() >= calls.submitted.sum());
      assertEquals(calls.submitted.sum(), calls.succeeded.sum() + calls.failed.sum());
      eventually(() -> PinnedMemoryPool.getStatistics().usedBytes() == 0);
      eventually(() -> PageableMemory.getUsedBytes() == 0);
      System.out.printf(
          "Chaos: %s; %s UCX requests succeeded and %s failed; %s%n",
          report, calls.succeeded, calls.failed, fabric.report());
    }

    private static int size(Random random) {
      return (int) Math.pow(LARGEST, Math.sqrt(random.nextDouble())) - 1;
    }

    private static Tag tag(Random random) {
      return Tag.of(random.nextInt(3));
    }

    private static <T> T oneOf(Random random, T[] values) {
      return values[random.nextInt(values.length)];
    }

    /** The two sides sometimes disagree on failure detection. */
    private static boolean detects(Random random) {
      return random.nextInt(20) > 0;
    }

    private void addLifeCycles() {
      chaos.add(2, r -> contexts.put(oneOf(r, Transport.values()).context().build()));
      chaos.add(3, this::makeWorker);
      chaos.add(2, r -> pools.put(PinnedPool.builder(4 * LARGEST).withoutGpu().build()));
      chaos.add(100, r -> buffers.put(PinnedMemoryPool.allocate(size(r))));
      chaos.add(50, r -> buffers.put(pools.any(r).allocate(size(r))));
      chaos.add(20, r -> buffers.put(buffers.any(r).slice(r.nextInt(8), size(r) / 8)));
      chaos.add(6, r -> listen(workers.any(r), clients::put));
      chaos.add(20, r -> endpoints.put(clients.any(r).accept(detects(r))));
      chaos.add(
          15, r -> endpoints.put(workers.any(r).connect(listeners.any(r).address(), detects(r))));
      chaos.add(15, r -> connectByAddress(workers.any(r), workers.any(r), r));
      chaos.add(3, r -> endpoints.any(r).close(r.nextBoolean() ? MOMENT : Duration.ZERO));
      chaos.add(20, r -> expose(endpoints.any(r).worker().context().register(buffers.any(r))));
      chaos.add(5, r -> expose(contexts.any(r).allocate(size(r))));
      chaos.add(10, r -> keys.put(handles.any(r).remoteKey()));
    }

    private void makeWorker(Random random) {
      Worker worker = oneOf(random, Mode.values()).worker(contexts.any(random));
      workers.put(worker).registerAmCallback(CALLBACK, AmMessage::close);
      listen(worker, client -> endpoints.put(client.accept()));
    }

    private void listen(Worker worker, Function<ConnectionRequest, ?> handler) {
      listeners.put(
          worker.listen(loopback(0), client -> chaos.attempt(() -> handler.apply(client))));
    }

    private void connectByAddress(Worker from, Worker to, Random random) {
      endpoints.put(from.connect(to.address(), detects(random)));
      if (random.nextInt(4) > 0) {
        endpoints.put(to.connect(from.address(), detects(random)));
      }
    }

    private void expose(MemoryHandle handle) {
      keys.put(handles.put(handle).remoteKey());
    }

    private void addTransfers() {
      AmOptions called = AmOptions.DEFAULT.withCallback(CALLBACK);
      transfer(200, (to, r) -> to.tagSend(buffers.any(r), tag(r)));
      transfer(50, (to, r) -> to.tagSend(direct.slice(0, size(r)), tag(r)));
      transfer(150, (from, r) -> from.tagRecv(buffers.any(r), tag(r)));
      transfer(50, (from, r) -> from.tagRecv(direct.slice(0, size(r)), tag(r)));
      transfer(100, (any, r) -> any.worker().tagRecv(new byte[size(r)], tag(r), TagMask.FULL));
      transfer(20, (any, r) -> reserved.any(r).receive(buffers.any(r)));
      transfer(100, (to, r) -> to.streamSend(buffers.any(r)));
      transfer(100, (from, r) -> from.streamRecv(buffers.any(r)));
      transfer(100, (to, r) -> to.amSend(buffers.any(r)));
      transfer(50, (to, r) -> to.amSend(new byte[size(r)], called));
      transfer(120, (from, r) -> from.amRecv());
      transfer(50, (to, r) -> to.tagMultiSend(List.of(buffers.any(r), buffers.any(r)), Tag.of(3)));
      transfer(50, (from, r) -> from.tagMultiRecv(Tag.of(3)));
      transfer(100, (to, r) -> to.memPut(buffers.any(r), keys.any(r), r.nextInt(8)));
      transfer(100, (from, r) -> from.memGet(buffers.any(r), keys.any(r), r.nextInt(8)));
      transfer(50, (to, r) -> r.nextBoolean() ? to.flush() : to.worker().flush());
    }

    private void transfer(int weight, BiFunction<Endpoint, Random, Request<?>> submit) {
      BiConsumer<Object, Throwable> count =
          (result, failure) -> {
            if (result instanceof AmMessage message) {
              message.close();
            } else if (result instanceof List<?> frames) {
              frames.forEach(frame -> ((MemoryBuffer) frame).close());
            }
            (failure == null ? succeeded : failed).increment();
          };
      chaos.add(
          weight,
          random -> {
            Request<?> request = submit.apply(endpoints.any(random), random);
            submitted.increment();
            request.onCompletion(count);
            if (random.nextInt(4) == 0) {
              requests.put(request);
            }
          });
    }

    private void addQueries() {
      chaos.add(60, r -> requests.any(r).await(Duration.ofNanos(r.nextInt(500_000))));
      chaos.add(20, r -> Request.awaitAny(List.of(requests.any(r), requests.any(r)), MOMENT));
      chaos.add(
          20, r -> endpoints.any(r).flush().toFuture().orTimeout(1, TimeUnit.MILLISECONDS).join());
      chaos.add(10, r -> awaitInterrupted(requests.any(r)));
      chaos.add(300, r -> workers.any(r).progress());
      chaos.add(10, r -> workers.any(r).progress(MOMENT));
      chaos.add(10, r -> workers.any(r).signal());
      chaos.add(10, r -> workers.any(r).runAfterProgress(() -> requests.closeAny(r), MOMENT));
      chaos.add(20, r -> workers.any(r).tagProbe(tag(r), TagMask.ANY));
      chaos.add(30, r -> workers.any(r).tagReserve(tag(r), TagMask.FULL).ifPresent(reserved::put));
      chaos.add(5, r -> workers.any(r).cancelInflightRequests());
      chaos.add(5, r -> endpoints.any(r).cancelInflightRequests());
      chaos.add(5, r -> endpoints.any(r).transports());
      chaos.add(2, r -> endpoints.any(r).info());
      chaos.add(2, r -> workers.any(r).info());
      chaos.add(2, r -> contexts.any(r).info());
      chaos.add(
          4,
          r ->
              workers
                  .any(r)
                  .registerAmAllocator(
                      MemoryType.HOST, r.nextBoolean() ? HostMemoryBuffer::allocate : null));
    }

    private static void awaitInterrupted(Request<?> request) {
      Thread.currentThread().interrupt();
      request.await();
    }
  }
}
