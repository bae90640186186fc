package dev.pinion.memory;

import dev.pinion.internal.Daemons;
import java.lang.ref.ReferenceQueue;
import java.lang.ref.WeakReference;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The leak backstop: frees what is garbage-collected without being closed, and logs an error.
 *
 * <p>Any thread may use it. With {@code -Dpinion.refcount.debug=true}, reports say where the object
 * was created and counted, and what is still open at exit is reported too, except for the resources
 * that {@link Rmm} is using.
 */
public final class MemoryCleaner {
  private static final Logger LOG = LoggerFactory.getLogger(MemoryCleaner.class);
  private static final long TIDY_MILLIS = 100;
  private static final int ID_BATCH = 1024;
  private static final AtomicLong IDS = new AtomicLong(1);

  /** Each thread's next id and the end of its batch. */
  private static final ThreadLocal<long[]> OWN_IDS = ThreadLocal.withInitial(() -> new long[2]);

  private static final ReferenceQueue<Object> COLLECTED = new ReferenceQueue<>();
  private static final Registry<Registration> REGISTERED = new Registry<>();
  private static final @Nullable Thread EXIT_HOOK =
      Settings.DEBUG_COUNTS ? Daemons.onExit("pinion-leak-sweep", () -> sweep(false)) : null;

  private static boolean started;

  /** Only the cleaner thread uses it. */
  private static long lastTidy = System.nanoTime();

  private MemoryCleaner() {}

  /**
   * Frees one object's native part. Its owner calls {@link #clean}, from any thread, and gets what
   * {@link #cleanImpl} throws.
   */
  public abstract static class Cleaner {
    /** Names the object in reports. */
    public final long id = nextId();

    final History history = new History();
    private @Nullable Registration registration;

    /** Creates one for an open object. */
    public Cleaner() {}

    /** In debug mode, records where the count rose. */
    public final void addRef() {
      history.record("retained");
    }

    /** In debug mode, records where the count fell. */
    public final void delRef() {
      history.record("closed");
    }

    /** In debug mode, logs the message with the recorded changes. */
    public final void logRefCountDebug(String message) {
      if (Settings.DEBUG_COUNTS) {
        LOG.error("{} (id {}){}", message, id, history);
      }
    }

    /** Frees the native part, and returns whether there was any left to free. */
    public final boolean clean(boolean logErrorIfNotClean) {
      if (registration != null) {
        REGISTERED.remove(registration);
      }
      return cleanImpl(logErrorIfNotClean && !isLeakExpected());
    }

    /** Returns whether {@link #noWarnLeakExpected} was called. */
    public final boolean isLeakExpected() {
      return history.isLeakExpected();
    }

    /** Does the work of {@link #clean}. It may be called again, and must then do nothing. */
    protected abstract boolean cleanImpl(boolean logErrorIfNotClean);

    /** Mutes the report of a leak; the memory is still freed. */
    public void noWarnLeakExpected() {
      history.expectLeak();
    }

    /** Returns whether the native part has been freed. */
    public abstract boolean isClean();
  }

  /** Learns when an object is collected. */
  abstract static class Watch extends WeakReference<Object> {
    Watch(Object watched) {
      super(watched, COLLECTED);
    }

    /** Frees the object's native part as a leak, unless it has been freed. */
    abstract void sweep(boolean onlyDevice);
  }

  private static final class Registration extends Watch {
    private final Cleaner cleaner;
    private final boolean onDevice;

    Registration(Object watched, Cleaner cleaner) {
      super(watched);
      this.cleaner = cleaner;
      onDevice = watched instanceof BaseDeviceMemoryBuffer;
    }

    /** A new object's identity hash costs a call into the JVM. */
    @Override
    public int hashCode() {
      return (int) cleaner.id;
    }

    @Override
    public boolean equals(@Nullable Object other) {
      return this == other;
    }

    @Override
    void sweep(boolean onlyDevice) {
      Object watched = get();
      if (watched instanceof RmmDeviceMemoryResource resource && Rmm.uses(resource)) {
        return;
      }
      synchronized (watched != null ? watched : this) {
        if ((onDevice || !onlyDevice) && REGISTERED.contains(this)) {
          if (watched instanceof MemoryBuffer buffer) {
            buffer.invalidate();
          }
          cleaner.clean(true);
        }
      }
    }
  }

  /** Returns whether debug mode is on, and with it a last leak sweep at exit. */
  public static boolean configuredDefaultShutdownHook() {
    return Settings.DEBUG_COUNTS;
  }

  /** Takes the last leak sweep out of the JVM's shutdown hooks, for the caller to run. */
  public static Runnable removeDefaultShutdownHook() {
    if (EXIT_HOOK != null) {
      Runtime.getRuntime().removeShutdownHook(EXIT_HOOK);
    }
    return () -> sweep(false);
  }

  /** Frees and reports every open device buffer. Using one afterwards throws. */
  public static void cleanAllRmmBlockers() {
    sweep(true);
  }

  static long nextId() {
    long[] ids = OWN_IDS.get();
    if (ids[0] == ids[1]) {
      ids[0] = IDS.getAndAdd(ID_BATCH);
      ids[1] = ids[0] + ID_BATCH;
    }
    return ids[0]++;
  }

  /** Has {@code cleaner} run if {@code watched} is collected first. */
  static void register(Object watched, Cleaner cleaner) {
    start();
    cleaner.registration = new Registration(watched, cleaner);
    REGISTERED.add(cleaner.registration);
  }

  static void reportLeak(String what, History history) {
    if (!history.isLeakExpected()) {
      LOG.error("{} was leaked: it was never closed.{}", what, history);
    }
  }

  static void start() {
    if (!started) {
      startOnce();
    }
  }

  private static synchronized void startOnce() {
    if (!started) {
      started = true;
      Daemons.start("pinion-cleaner", MemoryCleaner::run);
    }
  }

  private static void sweep(boolean onlyDevice) {
    Consumer<Watch> step = watch -> watch.sweep(onlyDevice);
    NativeBuffer.all().forEach(buffer -> guarded(step, buffer));
    REGISTERED.forEach(other -> guarded(step, other));
  }

  private static void run() {
    Consumer<ReferenceQueue<Object>> step = MemoryCleaner::sweepOrTidy;
    while (true) {
      guarded(step, COLLECTED);
    }
  }

  private static void sweepOrTidy(ReferenceQueue<Object> collected) {
    try {
      if (collected.remove(TIDY_MILLIS) instanceof Watch watch) {
        watch.sweep(false);
      }
    } catch (InterruptedException e) {
      LOG.debug("The cleaner ignores interrupts: it must last as long as the buffers do");
    }
    if (System.nanoTime() - lastTidy >= TimeUnit.MILLISECONDS.toNanos(TIDY_MILLIS)) {
      lastTidy = System.nanoTime();
      NativeBuffers.tidy();
      Windows.tidy();
    }
  }

  /** One failing cleaner or handler must not stop the others, and nor must a full heap. */
  private static <T> void guarded(Consumer<T> step, T subject) {
    try {
      step.accept(subject);
    } catch (RuntimeException | Error e) {
      try {
        LOG.error("Cleaning up failed", e);
      } catch (OutOfMemoryError noRoomToLog) {
        // The next step may find room again.
      }
    }
  }
}
