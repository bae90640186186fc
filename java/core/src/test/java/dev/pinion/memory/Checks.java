package dev.pinion.memory;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.function.Executable;

/** What the memory tests share. */
final class Checks {
  static final int MIB = 1 << 20;
  static final long GIB = 1L << 30;

  private Checks() {}

  interface Task {
    void run(int thread) throws Exception;
  }

  static void failsWith(Class<? extends Throwable> type, String text, Executable call) {
    String message = assertThrows(type, call).getMessage();
    assertTrue(message.contains(text), message);
  }

  static void eventually(BooleanSupplier condition) throws InterruptedException {
    assertTrue(Polling.until(Duration.ofSeconds(30), left -> condition.getAsBoolean()));
  }

  static void inParallel(int threads, Task task) throws Exception {
    List<FutureTask<Void>> tasks = new ArrayList<>();
    for (int i = 0; i < threads; i++) {
      int thread = i;
      tasks.add(
          new FutureTask<>(
              () -> {
                task.run(thread);
                return null;
              }));
      new Thread(tasks.get(i)).start();
    }
    for (FutureTask<Void> running : tasks) {
      running.get();
    }
  }

  static <T> T onNewThread(Callable<T> call) throws Exception {
    FutureTask<T> task = new FutureTask<>(call);
    Thread thread = new Thread(task);
    thread.start();
    thread.join();
    return task.get();
  }

  static byte[] randomBytes(int length) {
    byte[] bytes = new byte[length];
    new Random(length).nextBytes(bytes);
    return bytes;
  }

  static byte[] repeated(int value, int length) {
    byte[] bytes = new byte[length];
    Arrays.fill(bytes, (byte) value);
    return bytes;
  }

  /** Returns a pageable buffer with these bytes. */
  static HostMemoryBuffer bufferOf(byte[] bytes) {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(bytes.length);
    buffer.setBytes(0, bytes, 0, bytes.length);
    return buffer;
  }

  static byte[] contents(MemoryBuffer buffer) {
    byte[] bytes = new byte[(int) buffer.getLength()];
    try (HostMemoryBuffer host = HostMemoryBuffer.allocateRaw(bytes.length)) {
      host.copyFromMemoryBuffer(0, buffer, 0, bytes.length, Cuda.DEFAULT_STREAM);
      host.getBytes(bytes, 0, 0, bytes.length);
    }
    return bytes;
  }
}
