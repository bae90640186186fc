package dev.pinion.internal;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The Java half of the request table: reads the ring that {@code transport::Events} writes, and
 * ends the operations that it names. Used only under its loop's lock.
 */
final class EventReader {
  private static final int USED = 0;
  private static final int MORE = 4;
  private static final int HEADER_BYTES = 8;
  private static final int RECORD_BYTES = 40;
  private static final int DONE = 0;
  private static final int FAILED = 1;
  private static final byte[] EMPTY = {};

  private final long engine;
  private final ByteBuffer ring;
  private @Nullable Operation<?>[] operations = new Operation<?>[64];

  EventReader(long engine) {
    this.engine = engine;
    ring = NativeProgress.ring(engine).order(ByteOrder.nativeOrder());
  }

  void put(int key, Operation<?> operation) {
    if (key >= operations.length) {
      operations = Arrays.copyOf(operations, Math.max(key + 1, operations.length * 2));
    }
    operations[key] = operation;
  }

  @Nullable Operation<?> get(int key) {
    return key < operations.length ? operations[key] : null;
  }

  List<Operation<?>> pending() {
    List<Operation<?>> pending = new ArrayList<>();
    for (Operation<?> operation : operations) {
      if (operation != null) {
        pending.add(operation);
      }
    }
    return pending;
  }

  boolean hasEvents() {
    return ring.getInt(USED) != 0;
  }

  void drain(ProgressLoop loop) {
    while (hasEvents()) {
      int end = HEADER_BYTES + ring.getInt(USED);
      for (int at = HEADER_BYTES; at < end; ) {
        int length = (int) ring.getLong(at + 32);
        try {
          read(loop, at, length);
        } catch (RuntimeException | OutOfMemoryError e) {
          loop.dispatch(() -> Callbacks.report("A transport event was lost", e));
        }
        at += RECORD_BYTES + ((length + 7) & ~7);
      }
      ring.putInt(USED, 0);
      if (ring.getInt(MORE) != 0) {
        NativeProgress.refill(engine);
      }
    }
  }

  private void read(ProgressLoop loop, int at, int length) {
    int kind = ring.getInt(at);
    int key = ring.getInt(at + 4);
    long first = ring.getLong(at + 8);
    long second = ring.getLong(at + 16);
    long third = ring.getLong(at + 24);
    if (kind != DONE && kind != FAILED) {
      loop.onEvent(kind, key, first, second, third, payload(at, length));
      return;
    }
    Operation<?> operation = get(key);
    if (operation != null) {
      operations[key] = null;
      if (kind == DONE) {
        operation.succeed(first, second, third);
      } else {
        operation.fail(Failure.of(first, second, payload(at, length)));
      }
    }
  }

  private byte[] payload(int at, int length) {
    if (length == 0) {
      return EMPTY;
    }
    byte[] payload = new byte[length];
    ring.get(at + RECORD_BYTES, payload);
    return payload;
  }
}
