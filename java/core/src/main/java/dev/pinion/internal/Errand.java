package dev.pinion.internal;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import org.jspecify.annotations.Nullable;

/**
 * A call that one thread has another make under a loop's lock, once. Internal. It is a class and no
 * lambda, so that the other core has only one object to fetch.
 *
 * @param <T> the result
 */
public abstract class Errand<T> {
  private static final VarHandle DONE =
      SpinLock.handle(MethodHandles.lookup(), "done", boolean.class);

  @Nullable Errand<?> older;
  volatile boolean done;
  private @Nullable T result;
  private @Nullable Error error;

  /** Makes one that has not run. */
  protected Errand() {}

  /** Does the work. It must not depend on its thread, and an exception must leave nothing done. */
  protected abstract T call();

  final void run() {
    try {
      result = call();
    } catch (RuntimeException expected) {
      // Its owner repeats the call, and so gets a stack trace of its own.
    } catch (Error e) {
      error = e;
    } finally {
      DONE.setRelease(this, true);
    }
  }

  /** Leaves the call to its owner. */
  final void decline() {
    done = true;
  }

  final @Nullable T outcome() {
    if (error != null) {
      throw error;
    }
    return result;
  }
}
