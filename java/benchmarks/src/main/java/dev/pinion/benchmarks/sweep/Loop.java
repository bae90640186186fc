package dev.pinion.benchmarks.sweep;

/** One contender's way to repeat an operation. */
interface Loop {
  /** Runs the operation so many times, and returns the nanoseconds that count. */
  double time(int times) throws Exception;

  /** Runs once more, untimed, and throws if the wrong bytes arrive. */
  default void verify() throws Exception {}

  /** One operation on a fixture. */
  interface Step<F> {
    void run(F fixture) throws Exception;

    default Step<F> then(Step<F> next) {
      return fixture -> {
        run(fixture);
        next.run(fixture);
      };
    }

    default Step<F> repeated(int times) {
      return fixture -> {
        for (int i = 0; i < times; i++) {
          run(fixture);
        }
      };
    }
  }

  /** All steps share this call site, so the JIT can neither inline one nor hoist it. */
  static <F> Loop of(F fixture, Step<F> step) {
    return times -> {
      long start = System.nanoTime();
      for (int i = 0; i < times; i++) {
        step.run(fixture);
      }
      return System.nanoTime() - start;
    };
  }
}
