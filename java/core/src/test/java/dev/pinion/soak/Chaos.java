package dev.pinion.soak;

import dev.pinion.testing.Checks;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;

/** Has 16 threads make random calls on shared objects, which may throw only what is expected. */
final class Chaos {
  private static final int THREADS = 16;

  private final List<Class<? extends Throwable>> expected;
  private final List<Consumer<Random>> calls = new ArrayList<>();
  private final List<Shelf<?>> shelves = new ArrayList<>();
  private final LongAdder returned = new LongAdder();
  private final LongAdder threw = new LongAdder();

  Chaos(List<Class<? extends Throwable>> expected) {
    this.expected = expected;
  }

  /** Objects of one type. One that is closed stays within reach until another takes its place. */
  final class Shelf<T> {
    private final AtomicReferenceArray<T> places;
    private final Consumer<? super T> closer;
    private volatile int stale;

    private Shelf(int size, Consumer<? super T> closer) {
      places = new AtomicReferenceArray<>(size);
      this.closer = closer;
    }

    T any(Random random) {
      T found = places.get(random.nextInt(places.length()));
      if (found == null) {
        throw new Vacant();
      }
      return found;
    }

    /** Shelves an object, and closes the one that it displaces. */
    <U extends T> U put(U object) {
      int place = stale;
      stale = ThreadLocalRandom.current().nextInt(places.length());
      close(places.getAndSet(place, object));
      return object;
    }

    void closeAny(Random random) {
      int place = random.nextInt(places.length());
      stale = place;
      close(places.get(place));
    }

    private void close(T object) {
      if (object != null) {
        attempt(() -> closer.accept(object));
      }
    }

    private void clear() {
      for (int place = 0; place < places.length(); place++) {
        close(places.getAndSet(place, null));
      }
    }
  }

  /** Abandons a call whose object has yet to be made. */
  private static final class Vacant extends RuntimeException {
    Vacant() {
      super(null, null, false, false);
    }
  }

  /** Makes a shelf, and adds the closing of its objects to the calls. */
  <T> Shelf<T> shelf(int size, int closeWeight, Consumer<? super T> closer) {
    Shelf<T> shelf = new Shelf<>(size, closer);
    shelves.add(shelf);
    add(closeWeight, shelf::closeAny);
    return shelf;
  }

  /** Adds a call, which is drawn in proportion to its weight. */
  void add(int weight, Consumer<Random> call) {
    calls.addAll(Collections.nCopies(weight, call));
  }

  /** Runs a call. Anything unexpected ends the JVM, since it may be inside a callback. */
  void attempt(Runnable call) {
    try {
      call.run();
      returned.increment();
    } catch (Vacant ignored) {
      // Nothing was called.
    } catch (Throwable thrown) {
      threw.increment();
      if (expected.stream().noneMatch(type -> type.isInstance(thrown))) {
        thrown.printStackTrace();
        Runtime.getRuntime().halt(1);
      }
    }
  }

  /**
   * Makes calls for so long, empties the shelves in the order of their making, and says what ran.
   */
  String run(Duration time, long seed) throws Exception {
    long start = System.nanoTime();
    Checks.inParallel(
        THREADS,
        thread -> {
          Random random = new Random(seed * THREADS + thread);
          while (System.nanoTime() - start < time.toNanos()) {
            attempt(() -> calls.get(random.nextInt(calls.size())).accept(random));
            Thread.interrupted();
          }
        });
    clear();
    return "%d threads made %d calls in %d s, of which %d threw"
        .formatted(THREADS, returned.sum() + threw.sum(), time.toSeconds(), threw.sum());
  }

  /** Closes all that is on the shelves. */
  void clear() {
    shelves.forEach(Shelf::clear);
  }
}
