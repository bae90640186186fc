package dev.pinion.benchmarks;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongSupplier;
import java.util.stream.IntStream;

/** Times a case and prints its samples for the harness. {@code meter.hpp} does the same in C++. */
final class Meter {
  private static final int COUNTER_SPACING = 16;
  private static final int WARM_UP_MILLIS = 1200;
  private static final int PERIOD_MILLIS = 100;
  private static final int PERIODS = 7;

  private Meter() {}

  /** A piece of work that one thread repeats. */
  interface Step {
    /** Returns how many operations it did. */
    int run() throws Exception;
  }

  /** Prepares a thread's step, on that thread. */
  interface Setup {
    Step prepare(int thread) throws Exception;
  }

  /** A step, and the same work with a look at its outcome. */
  record Checked(Step step, Step check) {}

  /** Prepares a thread's step and check, on that thread. */
  interface CheckedSetup {
    Checked prepare(int thread) throws Exception;
  }

  /** Repeats a step on each thread for good, and returns their count of operations so far. */
  static LongSupplier start(int threads, Setup setup) throws InterruptedException {
    AtomicLongArray counters = new AtomicLongArray((threads + 1) * COUNTER_SPACING);
    CountDownLatch started = new CountDownLatch(threads);
    for (int i = 0; i < threads; i++) {
      int thread = i;
      new Thread(
              () -> {
                try {
                  Step step = setup.prepare(thread);
                  started.countDown();
                  repeat(step, counters, (thread + 1) * COUNTER_SPACING);
                } catch (Exception e) {
                  throw new IllegalStateException(e);
                }
              })
          .start();
    }
    started.await();
    return () ->
        IntStream.rangeClosed(1, threads).mapToLong(i -> counters.get(i * COUNTER_SPACING)).sum();
  }

  /**
   * Like {@link #measure}. When the timing is over, each thread runs {@code check} in place of one
   * step, and a check that throws ends the process with no samples.
   */
  static void measureAndCheck(int threads, CheckedSetup setup) throws InterruptedException {
    AtomicBoolean timed = new AtomicBoolean();
    CountDownLatch checked = new CountDownLatch(threads);
    Setup checking =
        thread -> {
          Checked work = setup.prepare(thread);
          return () -> {
            if (timed.get()) {
              work.check.run();
              checked.countDown();
              Thread.currentThread().join();
            }
            return work.step.run();
          };
        };
    double[] samples = sample(start(threads, checking));
    timed.set(true);
    checked.await();
    finish(samples);
  }

  private static void repeat(Step step, AtomicLongArray counters, int index) throws Exception {
    for (long done = 0; ; ) {
      done += step.run();
      counters.setOpaque(index, done);
    }
  }

  /** Prints the wall time per operation of several periods, and ends the process. */
  static void measure(LongSupplier total) throws InterruptedException {
    finish(sample(total));
  }

  /** Returns the wall time per operation of several periods. */
  static double[] sample(LongSupplier total) throws InterruptedException {
    long done = nextTotal(total, WARM_UP_MILLIS);
    double[] samples = new double[PERIODS];
    long start = System.nanoTime();
    for (int period = 0; period < PERIODS; period++) {
      long before = done;
      done = nextTotal(total, PERIOD_MILLIS);
      long end = System.nanoTime();
      samples[period] = (double) (end - start) / (done - before);
      start = end;
    }
    return samples;
  }

  /** Periods begin and end just after a step does, so that slow steps are not cut in two. */
  private static long nextTotal(LongSupplier total, int millis) throws InterruptedException {
    Thread.sleep(millis);
    long before = total.getAsLong();
    while (total.getAsLong() == before) {
      LockSupport.parkNanos(20_000);
    }
    return total.getAsLong();
  }

  /** Prints the samples and ends the process. */
  static void finish(double... samples) {
    for (double sample : samples) {
      System.out.println("sample " + sample);
    }
    Runtime.getRuntime().halt(0);
  }
}
