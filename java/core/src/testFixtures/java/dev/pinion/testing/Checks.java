package dev.pinion.testing;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.junit.jupiter.api.function.Executable;

/** Assertions, waits and threads for tests of any area. */
public final class Checks {
  private static final Duration PATIENCE = Duration.ofSeconds(30);

  private Checks() {}

  /** What each of several threads does. */
  public interface Task {
    void run(int thread) throws Exception;
  }

  public static void failsWith(Class<? extends Throwable> type, String text, Executable call) {
    String message = assertThrows(type, call).getMessage();
    assertTrue(message.contains(text), message);
  }

  public static void inParallel(int threads, Task task) throws Exception {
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

  public static <T> T onNewThread(Callable<T> call) throws Exception {
    FutureTask<T> task = new FutureTask<>(call);
    Thread thread = new Thread(task);
    thread.start();
    thread.join();
    return task.get();
  }

  /** Starts a task on a new thread. */
  public static <T> CompletableFuture<T> async(Supplier<T> task) {
    return CompletableFuture.supplyAsync(task, body -> new Thread(body).start());
  }

  /** Fails unless the condition holds within 30 seconds. */
  public static void eventually(BooleanSupplier condition) {
    long start = System.nanoTime();
    while (!condition.getAsBoolean()) {
      if (System.nanoTime() - start > PATIENCE.toNanos()) {
        throw new AssertionError("it did not happen in " + PATIENCE);
      }
      pause(Duration.ofNanos(100_000));
    }
  }

  public static void pause(Duration time) {
    long end = System.nanoTime() + time.toNanos();
    for (long left = time.toNanos(); left > 0; left = end - System.nanoTime()) {
      LockSupport.parkNanos(left);
    }
  }

  public static InetSocketAddress loopback(int port) {
    return new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
  }
}
