package dev.pinion.benchmarks;

import dev.pinion.memory.CudaMemoryBuffer;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** One thread's messages on Pinion's public API. */
final class PinionLink implements Exchange.Link {
  private static final int FRAMES = 4;

  private enum Kind {
    TAG,
    FUTURE,
    STREAM,
    AM,
    MULTI
  }

  private final Exchange exchange;
  private final Endpoint endpoint;
  private final Kind[] kinds;
  private final Tag[] tags;
  private final MemoryBuffer[] buffers;
  private final Request<?>[] requests;
  private final CompletableFuture<?>[] futures;

  PinionLink(Options options, Exchange exchange, Endpoint endpoint, int thread) {
    this.exchange = exchange;
    this.endpoint = endpoint;
    int slots = exchange.ack + 1;
    kinds = new Kind[slots];
    tags = new Tag[slots];
    buffers = new MemoryBuffer[slots];
    requests = new Request<?>[slots];
    futures = new CompletableFuture<?>[slots];
    MemoryBuffer memory = allocate(options, exchange);
    for (int slot = 0; slot < exchange.ack; slot++) {
      kinds[slot] = Kind.valueOf(options.constant("op"));
      tags[slot] = Tag.of(exchange.tag(thread, slot));
      buffers[slot] = memory.slice(exchange.offset(slot), exchange.size);
      Pattern.fill(buffers[slot], slot);
    }
    kinds[exchange.ack] = Kind.TAG;
    tags[exchange.ack] = Tag.of(exchange.tag(thread, exchange.ack));
    buffers[exchange.ack] = PinnedMemoryPool.allocate(exchange.length(exchange.ack));
  }

  static MemoryBuffer allocate(Options options, Exchange exchange) {
    long size = exchange.span();
    String side = exchange.isServer() ? "into" : "from";
    if (options.is(side, "async")) {
      Rmm.initialize(RmmAllocationMode.CUDA_ASYNC, null, size + Transfers.POOL_SLACK);
      return DeviceMemoryBuffer.allocate(size);
    }
    if (options.is(side, "plain")) {
      return CudaMemoryBuffer.allocate(size);
    }
    HostMemoryBuffer buffer = PinnedMemoryPool.allocate(size);
    buffer.setMemory(0, size, (byte) 1);
    return buffer;
  }

  @Override
  public void send(int slot) {
    MemoryBuffer buffer = buffers[slot];
    post(
        slot,
        switch (kinds[slot]) {
          case TAG, FUTURE -> endpoint.tagSend(buffer, tags[slot]);
          case STREAM -> endpoint.streamSend(buffer);
          case AM -> endpoint.amSend(buffer);
          case MULTI -> endpoint.tagMultiSend(Collections.nCopies(FRAMES, buffer), tags[slot]);
        });
  }

  @Override
  public void receive(int slot) {
    post(
        slot,
        switch (kinds[slot]) {
          case TAG, FUTURE -> endpoint.tagRecv(buffers[slot], tags[slot]);
          case STREAM -> endpoint.streamRecv(buffers[slot]);
          case AM -> endpoint.amRecv();
          case MULTI -> endpoint.tagMultiRecv(tags[slot]);
        });
  }

  private void post(int slot, Request<?> request) {
    if (kinds[slot] == Kind.FUTURE) {
      futures[slot] = request.toFuture().thenApply(result -> Boolean.TRUE);
    } else {
      requests[slot] = request;
    }
  }

  private Object result(int slot) {
    return kinds[slot] == Kind.FUTURE ? futures[slot].join() : requests[slot].await();
  }

  @Override
  public Exchange.Link checking() {
    return new Exchange.Link() {
      @Override
      public void send(int slot) {
        PinionLink.this.send(slot);
      }

      @Override
      public void receive(int slot) {
        Pattern.wipe(buffers[slot]);
        PinionLink.this.receive(slot);
      }

      @Override
      public void await(int slot) {
        if (exchange.isInbound(slot)) {
          arrived(slot)
              .forEach(buffer -> Pattern.check((MemoryBuffer) buffer, exchange.origin(slot)));
        }
        PinionLink.this.await(slot);
      }
    };
  }

  private List<?> arrived(int slot) {
    Object result = result(slot);
    if (result instanceof AmMessage message) {
      return List.of(message.buffer());
    }
    return result instanceof List<?> frames ? frames : List.of(buffers[slot]);
  }

  @Override
  public void await(int slot) {
    Object result = result(slot);
    if (result instanceof AmMessage message) {
      message.close();
    } else if (kinds[slot] == Kind.MULTI && result instanceof List<?> frames) {
      frames.forEach(frame -> ((MemoryBuffer) frame).close());
    }
  }
}
