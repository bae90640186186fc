package dev.pinion.benchmarks;

import dev.pinion.memory.HostMemoryBuffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * Reads and writes of host memory from Java, in Pinion's buffer and in a direct {@link ByteBuffer}.
 */
final class Access {
  /** Takes each sum, so that the JIT cannot drop the reads. */
  static volatile long sink;

  private Access() {}

  static void run(Options options) throws InterruptedException {
    int size = options.number("size", 0);
    String operation = options.text("op");
    Runnable pass = options.has("bytebuffer") ? direct(operation, size) : pinion(operation, size);
    Meter.measure(
        Meter.start(
            1,
            thread ->
                () -> {
                  pass.run();
                  return 1;
                }));
  }

  private static Runnable pinion(String operation, int size) {
    Allocations.startPinnedPool(size);
    HostMemoryBuffer buffer = HostMemoryBuffer.allocate(size);
    byte[] array = new byte[size];
    return switch (operation) {
      case "getLong" ->
          () -> {
            long sum = 0;
            for (int offset = 0; offset < size; offset += Long.BYTES) {
              sum += buffer.getLong(offset);
            }
            sink = sum;
          };
      case "setLong" ->
          () -> {
            for (int offset = 0; offset < size; offset += Long.BYTES) {
              buffer.setLong(offset, offset);
            }
          };
      case "getBytes" -> () -> buffer.getBytes(array, 0, 0, size);
      case "setBytes" -> () -> buffer.setBytes(0, array, 0, size);
      default -> throw new IllegalArgumentException(operation);
    };
  }

  private static Runnable direct(String operation, int size) {
    ByteBuffer buffer =
        ByteBuffer.allocateDirect(size + 256).alignedSlice(256).order(ByteOrder.nativeOrder());
    byte[] array = new byte[size];
    return switch (operation) {
      case "getLong" ->
          () -> {
            long sum = 0;
            for (int offset = 0; offset < size; offset += Long.BYTES) {
              sum += buffer.getLong(offset);
            }
            sink = sum;
          };
      case "setLong" ->
          () -> {
            for (int offset = 0; offset < size; offset += Long.BYTES) {
              buffer.putLong(offset, offset);
            }
          };
      case "getBytes" -> () -> buffer.get(0, array);
      case "setBytes" -> () -> buffer.put(0, array);
      default -> throw new IllegalArgumentException(operation);
    };
  }
}
