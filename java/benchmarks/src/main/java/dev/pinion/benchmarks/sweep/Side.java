package dev.pinion.benchmarks.sweep;

import dev.pinion.memory.HostMemoryBuffer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.Random;

/** One end of a connection: the bytes that it sends, and those that it has received. */
abstract class Side {
  static final InetSocketAddress ANY_PORT =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);

  private static final Random RANDOM = new Random(1);

  /** Where messages lie. */
  enum Memory {
    PINNED,
    PAGEABLE,
    DIRECT,
    ARRAY
  }

  /** Which way payloads go between the first side and the second. */
  enum Flow {
    THERE,
    BACK,
    BOTH,
    /** The operation carries only its own bytes, and checks them. */
    NONE
  }

  /** Two connected sides. */
  record Pair<S extends Side>(S first, S second) {}

  final int size;
  final HostMemoryBuffer source;
  final HostMemoryBuffer target;

  /** Views of the two buffers, or for the last two kinds of memory what is used in their place. */
  final ByteBuffer out;

  final ByteBuffer in;

  /** While set, a message that arrives in memory of its own is copied to {@link #in}. */
  volatile boolean verifying;

  Side(Scope scope, Memory memory) {
    size = Math.max(scope.size, 1);
    source = scope.own(HostMemoryBuffer.allocate(size, memory != Memory.PAGEABLE));
    target = scope.own(HostMemoryBuffer.allocate(size, memory != Memory.PAGEABLE));
    out = view(source, memory);
    in = view(target, memory);
    // Untouched pages all map to one page of zeros, which would be read from the cache.
    scramble(out);
  }

  private ByteBuffer view(HostMemoryBuffer buffer, Memory memory) {
    return switch (memory) {
      case DIRECT -> ByteBuffer.allocateDirect(size);
      case ARRAY -> ByteBuffer.allocate(size);
      default -> buffer.asByteBuffer();
    };
  }

  /** Lets the other side finish. */
  void progress() throws Exception {}

  private static void scramble(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.capacity()];
    RANDOM.nextBytes(bytes);
    buffer.clear().put(0, bytes);
  }

  /** Gives a loop the check that one more run moves new bytes, all of them. */
  static Loop verified(Pair<?> pair, Flow flow, Loop loop) {
    if (flow == Flow.NONE) {
      return loop;
    }
    return new Loop() {
      @Override
      public double time(int times) throws Exception {
        return loop.time(times);
      }

      @Override
      public void verify() throws Exception {
        Side first = pair.first;
        Side second = pair.second;
        scramble(first.out);
        scramble(second.out);
        first.verifying = true;
        second.verifying = true;
        loop.time(1);
        if (flow != Flow.BACK && !first.out.clear().equals(second.in.clear())
            || flow != Flow.THERE && !second.out.clear().equals(first.in.clear())) {
          throw new IllegalStateException("other bytes arrived than were sent");
        }
      }
    };
  }
}
