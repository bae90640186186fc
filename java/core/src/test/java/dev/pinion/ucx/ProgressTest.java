package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.inParallel;
import static dev.pinion.testing.Checks.pause;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotSame;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.testing.Bytes;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Waits, futures, callbacks and the progress thread. */
class ProgressTest {
  private static final Duration MOMENT = Duration.ofMillis(30);

  @ParameterizedTest
  @EnumSource
  void waitsEndAtTheirDeadlineOrAnInterruptAndLeaveTheRequestPending(Pair.Kind kind)
      throws Exception {
    try (Pair pair = kind.open()) {
      Request<TagInfo> request = pair.server.tagRecv(new byte[1], TAG);
      assertThrows(TimedOutException.class, () -> request.await(Duration.ZERO));
      assertThrows(TimedOutException.class, () -> request.await(MOMENT));
      CompletableFuture<TagInfo> future = request.toFuture();
      assertThrows(TimeoutException.class, () -> future.get(30, TimeUnit.MILLISECONDS));

      Thread self = Thread.currentThread();
      CompletableFuture.delayedExecutor(30, TimeUnit.MILLISECONDS).execute(self::interrupt);
      assertThrows(WaitInterruptedException.class, request::await);
      assertThrows(InterruptedException.class, future::get);

      assertEquals(1, pair.server.inflightRequests());
      pair.client.tagSend(new byte[1], TAG);
      pair.driveUntil(future::isDone);
      assertEquals(request.await(Duration.ofSeconds(Long.MAX_VALUE)), future.join());
    }
  }

  @ParameterizedTest
  @EnumSource
  void manyThreadsShareTwoWorkers(Pair.Kind kind) throws Exception {
    share(kind.open());
  }

  @Test
  void workersThatNeverSpinMissNoEvent() throws Exception {
    share(new Pair(worker -> worker.spin(Duration.ZERO)));
  }

  @ParameterizedTest
  @EnumSource(ProgressMode.class)
  void callsThatQueueForAWorkerKeepTheirOrderAndTheirExceptions(ProgressMode mode)
      throws Exception {
    try (Context context = Context.create();
        Worker worker = context.createWorker(mode)) {
      Endpoint self = worker.connect(worker.address());
      Endpoint closed = worker.connect(worker.address());
      closed.close();
      CyclicBarrier together = new CyclicBarrier(6);
      inParallel(
          together.getParties(),
          thread -> {
            Tag tag = Tag.of(thread);
            try (HostMemoryBuffer out = Bytes.host(Bytes.random(64, thread));
                HostMemoryBuffer in = Bytes.host(new byte[64])) {
              for (int round = 0; round < 20; round++) {
                if (thread == 0) {
                  worker.loop.enter();
                  together.await();
                  pause(Duration.ofMillis(2));
                  worker.loop.leave();
                } else {
                  together.await();
                }
                if (thread == round % together.getParties()) {
                  var refusal =
                      assertThrows(IllegalStateException.class, () -> closed.tagSend(out, tag));
                  assertTrue(Arrays.toString(refusal.getStackTrace()).contains("tagSend"));
                }
                List<Request<?>> requests = new ArrayList<>();
                for (int at = 0; at < 64; at++) {
                  requests.add(self.tagRecv(in, at, 1, tag));
                  requests.add(self.tagSend(out, at, 1, tag));
                }
                Request.awaitAll(requests, PATIENCE);
                assertArrayEquals(out.toByteArray(), in.toByteArray());
                assertEquals("Request[succeeded]", requests.get(0).toString());
                in.setMemory(0, 64, (byte) 0);
                together.await();
              }
            }
          });
    }
  }

  private static void share(Pair pair) throws Exception {
    ExecutorService threads = Executors.newCachedThreadPool();
    try (pair) {
      for (Future<?> done :
          Pair.times(
              8,
              i ->
                  threads.submit(
                      () ->
                          pingPong(
                              i % 2 == 0 ? pair.client : pair.server,
                              Tag.of(i / 2),
                              i % 2 == 0)))) {
        done.get(90, TimeUnit.SECONDS);
      }
    } finally {
      threads.shutdownNow();
    }
  }

  private static void pingPong(Endpoint endpoint, Tag tag, boolean first) {
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(20_000)) {
      for (long turn = 0; turn < 300; turn++) {
        if (turn % 2 == 0 == first) {
          buffer.setLong(0, turn);
          endpoint.tagSend(buffer, 0, turn % 7 == 0 ? 20_000 : 8, tag).await(PATIENCE);
        } else {
          endpoint.tagRecv(buffer, tag).toFuture().join();
          assertEquals(turn, buffer.getLong(0));
        }
      }
    }
  }

  @Test
  void aContinuationIsOffTheProgressThreadAndMayBlockThrowOrWait() throws Exception {
    try (Pair pair = new Pair()) {
      Endpoint server = pair.server;
      server
          .tagRecv(new byte[1], Tag.of(1))
          .onCompletion(
              (info, failure) -> {
                throw new IllegalStateException("thrown on purpose");
              });
      CompletableFuture<Boolean> release = new CompletableFuture<>();
      CompletableFuture<Thread> ranOn =
          server
              .tagRecv(new byte[1], Tag.of(2))
              .toFuture()
              .thenApply(
                  info -> {
                    server
                        .tagRecv(new byte[1], Tag.of(3))
                        .toFuture()
                        .thenCompose(
                            third -> {
                              var later = server.tagRecv(new byte[1], Tag.of(5)).toFuture();
                              pair.client.tagSend(new byte[1], Tag.of(5));
                              return later;
                            })
                        .join();
                    server.tagSend(new byte[1], Tag.of(4));
                    release.join();
                    return Thread.currentThread();
                  });
      List.of(1, 2, 3).forEach(tag -> pair.client.tagSend(new byte[1], Tag.of(tag)));
      pair.await(pair.client.tagRecv(new byte[1], Tag.of(4)));
      // The server's callback is blocked, and this send ends only if its worker is driven.
      pair.await(pair.client.amSend(new byte[100_000]));
      release.complete(true);
      assertNotSame(
          pair.serverWorker.progressThread().orElseThrow(), ranOn.get(30, TimeUnit.SECONDS));
      assertTrue(ranOn.join().isDaemon());
    }
  }

  @ParameterizedTest
  @EnumSource
  void aChainOfCallbacksNeedsNoStackAndMayCloseItsWorker(ProgressMode mode) {
    try (Context context = Context.create();
        Worker worker = context.createWorker(mode)) {
      CompletableFuture<Boolean> closed = new CompletableFuture<>();
      chain(worker.connect(worker.address()), 20_000, closed);
      eventually(
          () -> {
            if (mode == ProgressMode.CALLER && !closed.isDone()) {
              worker.progress(MOMENT);
            }
            return closed.isDone();
          });
    }
  }

  private static void chain(Endpoint self, int left, CompletableFuture<Boolean> closed) {
    if (left == 0) {
      self.worker().close();
      closed.complete(true);
      return;
    }
    self.tagSend(new byte[0], TAG);
    self.tagRecv(new byte[0], TAG).onCompletion((info, failure) -> chain(self, left - 1, closed));
  }

  @Test
  void waitsThatTimeOutLeaveNothingOnTheFuture() {
    try (Pair pair = new Pair()) {
      CompletableFuture<TagInfo> future = pair.server.tagRecv(new byte[1], TAG).toFuture();
      for (int wait = 0; wait < 100; wait++) {
        assertThrows(TimeoutException.class, () -> future.get(200, TimeUnit.MICROSECONDS));
      }
      assertTrue(future.getNumberOfDependents() <= 1);
      pair.client.tagSend(new byte[1], TAG);
      assertEquals(1, future.join().length());
    }
  }

  @Test
  void futuresFailCancelAndTimeOut() {
    try (Pair pair = new Pair()) {
      Request<TagInfo> request = pair.server.tagRecv(new byte[1], TAG);
      CompletableFuture<TagInfo> other = request.toFuture();
      CompletableFuture<TagInfo> timed = request.toFuture().orTimeout(30, TimeUnit.MILLISECONDS);
      assertInstanceOf(
          TimeoutException.class, assertThrows(ExecutionException.class, timed::get).getCause());
      assertTrue(request.toFuture().cancel(false));
      assertInstanceOf(
          CanceledException.class, assertThrows(ExecutionException.class, other::get).getCause());
      assertInstanceOf(CanceledException.class, request.error().orElseThrow());
    }
  }

  @ParameterizedTest
  @EnumSource
  void waitsForManyRequestsAcrossWorkers(ProgressMode mode) {
    try (Pair pair = new Pair(worker -> worker.progressMode(mode))) {
      Request<?> never = pair.server.tagRecv(new byte[1], Tag.of(1));
      Request<?> large = pair.server.tagRecv(new byte[100_000], TAG);
      assertThrows(TimedOutException.class, () -> Request.awaitAny(List.of(never, large), MOMENT));
      Request.awaitAll(List.of(pair.client.tagSend(new byte[100_000], TAG), large), PATIENCE);
      Request<?> small = pair.client.tagRecv(new byte[1], TAG);
      pair.server.tagSend(new byte[1], TAG);
      assertSame(small, Request.awaitAny(List.of(never, small), PATIENCE));
      assertThrows(TimedOutException.class, () -> Request.awaitAll(List.of(small, never), MOMENT));
      assertEquals(1, pair.serverWorker.cancelInflightRequests());
      assertThrows(CanceledException.class, () -> Request.awaitAll(List.of(small, never)));
    }
  }

  @Test
  void theHookAndTasksRunOnTheProgressThread() {
    AtomicReference<Thread> hooked = new AtomicReference<>();
    CompletableFuture<Boolean> release = new CompletableFuture<>();
    Runnable hook =
        () -> {
          hooked.set(Thread.currentThread());
          release.join();
        };
    try (Context context = Context.create();
        Worker worker =
            context.workerBuilder().onProgressThreadStart(hook).delayedSubmission(true).build()) {
      AtomicBoolean ran = new AtomicBoolean();
      assertFalse(worker.runBeforeProgress(() -> ran.set(true), MOMENT));

      Endpoint self = worker.connect(worker.address());
      Request<Void> withdrawn = self.tagSend(new byte[1], TAG);
      Request<Void> delayed = self.tagSend(new byte[2], TAG);
      withdrawn.cancel();
      assertThrows(TimedOutException.class, () -> delayed.await(MOMENT));
      release.complete(true);
      assertEquals(2, self.tagRecv(new byte[2], TAG).await(PATIENCE).length());
      assertThrows(CanceledException.class, withdrawn::await);

      assertTrue(
          worker.runAfterProgress(
              () -> assertSame(hooked.get(), Thread.currentThread()), PATIENCE));
      assertSame(hooked.get(), worker.progressThread().orElseThrow());
      assertThrows(
          NumberFormatException.class,
          () -> worker.runBeforeProgress(() -> Integer.parseInt("x"), PATIENCE));
      assertFalse(ran.get());
    }
  }

  @Test
  void moreCompletionsThanTheRingHoldsAllArrive() {
    try (Pair pair = new Pair();
        HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(1)) {
      var requests = Pair.times(100_000, i -> pair.server.tagRecv(buffer, Tag.of(i)));
      pair.server.close();
      assertTrue(requests.stream().allMatch(Request::isCompleted));
    }
  }
}
