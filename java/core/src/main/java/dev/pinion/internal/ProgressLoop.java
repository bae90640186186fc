package dev.pinion.internal;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * Drives one native transport engine and ends its operations. Internal; any thread may use it.
 *
 * <p>Every native call that may produce events goes between {@link #enter} and {@link #leave}, in a
 * {@code try} and its {@code finally}. The lock is not reentrant, and no user code may run under
 * it: hand that to {@link #dispatch}.
 *
 * <p>A thread that waits polls the engine itself for as long as things happen. Only then does it
 * park and leave the work to the progress thread or, if there is none, sleep on the engine.
 */
public abstract class ProgressLoop {
  /** What {@link #tryPoll} returns when another thread has the engine. */
  static final int TAKEN = 4;

  private static final long DEFAULT_SPIN_NANOS = 100_000;

  /** A thread spins this many times longer while a transfer is under way. */
  private static final int TRANSFER_SPIN_FACTOR = 10;

  private static final long YIELD_AFTER_NANOS = 8_000;
  private static final int PASSES = 16;

  private static final int ROUNDS_WITHOUT_CLOCK = 8;
  private static final int ARM_ATTEMPTS = 8;
  private static final long FIRST_UNARMED_SLEEP_NANOS = 50_000;
  private static final long LONGEST_UNARMED_SLEEP_NANOS = 8_000_000;

  /** A native sleep cannot be interrupted, so a caller's is cut into slices. */
  private static final long SLEEP_SLICE_NANOS = 50_000_000;

  private static final long PARK_SLICE_NANOS = 1_000_000;

  /** Who drives progress when nobody waits. */
  public enum Mode {
    /** A thread that sleeps when idle. */
    THREAD,
    /** A thread that never sleeps. */
    POLLING_THREAD,
    /** Nobody. */
    CALLER
  }

  final SpinLock lock = new SpinLock();
  private final Errands errands = new Errands(this);
  private final long engine;
  private final String name;
  private final EventReader events;
  final Callbacks callbacks;
  private final @Nullable ProgressThread thread;
  private final boolean callersPoll;
  private final Queue<Runnable> deferred = new ArrayDeque<>();
  private volatile boolean closed;
  private volatile boolean sleeping;
  private boolean sleeperPresent;
  private @Nullable List<Runnable> chores;
  private long spinNanos = DEFAULT_SPIN_NANOS;
  private int watchers;
  private int armRefusals;
  private long unarmedSleep;

  /** Whether the thread that has the lock is polling for a future. */
  private boolean joining;

  /** The futures that such a thread has seen the end of, and will probably join next. */
  private List<OperationFuture<?>> unsettled = new ArrayList<>();

  /**
   * Takes over {@code engine}, a handle in {@code transport::LOOPS}. With {@code exclusive}, only
   * the progress thread polls.
   */
  @SuppressWarnings("this-escape")
  protected ProgressLoop(long engine, String name, Mode mode, boolean exclusive) {
    this.engine = engine;
    this.name = name;
    boolean threaded = mode != Mode.CALLER;
    events = new EventReader(engine);
    callbacks = new Callbacks(this, threaded ? name + "-callbacks" : null);
    thread = threaded ? new ProgressThread(this, mode == Mode.POLLING_THREAD) : null;
    callersPoll = !(threaded && exclusive);
  }

  /** Sets for how long a silent engine is polled. Call it before {@link #start}. */
  public final void setSpin(long nanos) {
    spinNanos = nanos;
  }

  /** Starts the progress thread, if the mode has one. It runs {@code hook} first. */
  public final void start(Runnable hook) {
    if (thread != null) {
      thread.start(name + "-progress", hook);
    }
  }

  /**
   * Takes one of the transport's own events, under the lock. It must not call the engine: see
   * {@link #defer}.
   */
  protected abstract void onEvent(
      int kind, int key, long first, long second, long third, byte[] payload);

  /** Returns the progress thread, or null if there is none. */
  public final @Nullable Thread progressThread() {
    return thread == null ? null : thread.thread();
  }

  /** Returns whether {@link #close} has been called. */
  public final boolean isClosed() {
    return closed;
  }

  /** Takes the lock. Once the loop is closed, native calls under it fail on their stale handles. */
  public final void enter() {
    lock.lock();
  }

  /** Takes the lock, unless so many threads want it that it is better to {@link #delegate}. */
  public final boolean tryEnter() {
    if (errands.haveAnotherRunner()) {
      return false;
    }
    if (lock.tryLock()) {
      return true;
    }
    if (lock.isWanted()) {
      return false;
    }
    lock.lock();
    return true;
  }

  /**
   * Has an errand run under the lock by whichever thread has it. Returns its result, or null if the
   * caller has to make the call itself.
   */
  public final <T> @Nullable T delegate(Errand<T> errand) {
    errands.submit(errand);
    return errand.outcome();
  }

  /** Handles the events so far, gives up the lock, and wakes whoever sleeps on the engine. */
  public final void leave() {
    boolean asleep = sleeping;
    if (asleep) {
      sleeping = false;
    }
    try {
      drain();
      if (errands.areWaiting()) {
        errands.run();
      }
    } finally {
      if (asleep) {
        wake();
      }
      unlock();
    }
  }

  /** Like {@link #leave}, after a call that left the engine with nothing new to do. */
  public final void leaveQuietly() {
    if (errands.areWaiting()) {
      leave();
      return;
    }
    try {
      drain();
    } finally {
      unlock();
    }
  }

  private void unlock() {
    joining = false;
    List<Runnable> due = chores;
    if (due == null) {
      lock.unlock();
      return;
    }
    chores = null;
    lock.unlock();
    due.forEach(Callbacks::runGuarded);
  }

  /**
   * Has {@code chore} run on this thread as soon as it has given up the lock. It is for work that
   * may call user code and that a transfer waits for, such as allocating its buffer.
   */
  public final void afterLeaving(Runnable chore) {
    if (chores == null) {
      chores = new ArrayList<>();
    }
    chores.add(chore);
  }

  /** Handles the events so far. Call it under the lock, before a second native call. */
  public final void drain() {
    while (!closed && (events.hasEvents() || !deferred.isEmpty())) {
      events.drain(this);
      Runnable step = deferred.poll();
      if (step != null) {
        step.run();
      }
    }
  }

  /** Has {@code step} run under the lock, after the events in hand. It may call the engine once. */
  public final void defer(Runnable step) {
    deferred.add(step);
  }

  /** Ties an operation to the key that its native call returned. Call it under the lock. */
  public final <O extends Operation<?>> O track(O operation, int key) {
    operation.key = key;
    events.put(key, operation);
    return operation;
  }

  /** Returns the pending operation with this key, if any. Call it under the lock. */
  public final @Nullable Operation<?> operation(int key) {
    return events.get(key);
  }

  /** Returns the tracked operations that are pending. Call it under the lock. */
  public final List<Operation<?>> pending() {
    return events.pending();
  }

  /** Queues user code. Without a progress thread, it runs in the next wait or {@link #poll}. */
  public final void dispatch(Runnable callback) {
    callbacks.add(callback);
  }

  /** Runs the queued callbacks here, if they have no thread. Call it outside the lock. */
  public final boolean runCallbacksIfThreadless() {
    return thread == null && callbacks.runHere();
  }

  /** Makes one pass without blocking. Returns whether anything advanced. */
  public final boolean poll() {
    int outcome = 0;
    if (mayPoll()) {
      noteCaller();
      enter();
      try {
        outcome = pollOnce();
      } finally {
        leave();
      }
    }
    return runCallbacksIfThreadless() | (outcome & NativeProgress.ADVANCED) != 0;
  }

  /**
   * Makes a pass and, if nothing advanced, waits for an event, a {@link #wake} or the timeout and
   * makes another. It may return early. Returns whether anything advanced.
   */
  public final boolean poll(long nanos) {
    if (poll()) {
      return true;
    }
    if (thread == null) {
      rest(null, Math.min(nanos, SLEEP_SLICE_NANOS));
    } else {
      LockSupport.parkNanos(this, Math.min(nanos, PARK_SLICE_NANOS));
    }
    return poll();
  }

  /** Ends the current or the next sleep on the engine. */
  public final void wake() {
    NativeProgress.wake(engine);
  }

  /**
   * Runs {@code task} on the progress thread, before or after a pass, and waits for it. Returns
   * false if it was withdrawn, unstarted, at the timeout or an interrupt. With no progress thread,
   * or on it, the task runs at once.
   */
  public final boolean runTask(boolean before, Runnable task, long nanos) {
    if (thread == null || thread.thread() == Thread.currentThread()) {
      task.run();
      return true;
    }
    return thread.submit(before ? thread.before : thread.after, task, nanos);
  }

  /**
   * Under the lock, runs {@code shutDown} to end the transport, handles its last events, fails what
   * is still tracked with {@code cause}, and runs {@code tidy}. Then it stops the threads. Deferred
   * steps are dropped, and later calls do nothing.
   */
  public final void close(Runnable shutDown, Runnable tidy, Failure cause) {
    enter();
    try {
      if (closed) {
        return;
      }
      try {
        shutDown.run();
        events.drain(this);
      } finally {
        closed = true;
        events.pending().forEach(operation -> operation.fail(cause));
        NativeProgress.close(engine);
        tidy.run();
      }
    } finally {
      unlock();
    }
    callbacks.close();
    runCallbacksIfThreadless();
    if (thread != null) {
      thread.join();
    }
  }

  /**
   * Has a future settled, under the lock. Waking the callback thread for each of a batch would cost
   * more than the transfers, so the futures that a joining thread comes across are first left to
   * it.
   */
  final void settleSoon(OperationFuture<?> future) {
    if (joining) {
      unsettled.add(future);
    } else {
      dispatch(new Callbacks.Settling(future));
    }
  }

  /** Takes the futures that {@link #settleSoon} has left. */
  final List<OperationFuture<?>> takeUnsettled() {
    if (unsettled.isEmpty()) {
      return List.of();
    }
    lock.lock();
    List<OperationFuture<?>> taken = unsettled;
    unsettled = new ArrayList<>();
    lock.unlock();
    return taken;
  }

  final void countWatchers(int change) {
    watchers += change;
  }

  /** A hint, read without the lock. */
  final boolean isWatched() {
    return watchers != 0 || !unsettled.isEmpty();
  }

  final void expectProgress() {
    if (thread != null && !callbacks.isCurrentThread()) {
      thread.expect();
    }
  }

  final void handOver() {
    if (thread != null) {
      thread.handOver();
    }
  }

  private boolean mayPoll() {
    return callersPoll || progressThread() == Thread.currentThread();
  }

  private void noteCaller() {
    if (thread != null) {
      thread.noteCaller();
    }
  }

  /** Polls unless the lock is held or, in most rounds, wanted. Returns the bits, or TAKEN. */
  final int tryPoll(int round, boolean forFuture) {
    if ((lock.isWanted() && (round & 15) != 15) || !lock.tryLock()) {
      return TAKEN;
    }
    try {
      joining = forFuture && thread != null;
      int outcome = closed ? 0 : NativeProgress.poll(engine, spinNanos == 0 ? 1 : PASSES);
      if ((outcome & NativeProgress.ADVANCED) != 0) {
        armRefusals = 0;
      }
      return outcome;
    } finally {
      leave();
    }
  }

  /** Makes one pass, under the lock. */
  final int pollOnce() {
    return closed ? 0 : NativeProgress.poll(engine, 1);
  }

  /** Says whether to poll again after so long without progress, and yields if that is due. */
  final boolean keepSpinning(long idleNanos, int outcome) {
    boolean transferring = (outcome & NativeProgress.TRANSFERRING) != 0;
    if ((transferring ? idleNanos / TRANSFER_SPIN_FACTOR : idleNanos) >= spinNanos) {
      return false;
    }
    if (idleNanos >= YIELD_AFTER_NANOS || outcome == TAKEN) {
      Thread.yield();
    }
    return true;
  }

  /** Polls until the goal is reached, the time is up or the engine has gone quiet. */
  final boolean spin(Goal goal, long nanos, boolean forFuture) {
    boolean polls = mayPoll();
    long start = 0;
    long activeAt = 0;
    boolean advanced = true;
    for (int round = 0; !goal.isReached(); round++) {
      int outcome = TAKEN;
      if (polls) {
        noteCaller();
        outcome =
            callersPoll && errands.haveAnotherRunner()
                ? errands.poll(goal, round)
                : tryPoll(round, forFuture);
        runCallbacksIfThreadless();
      }
      advanced |= (outcome & NativeProgress.ADVANCED) != 0;
      if (outcome == TAKEN) {
        Thread.onSpinWait();
      }
      if (round >= 0 && round < ROUNDS_WITHOUT_CLOCK || goal.isReached()) {
        continue;
      }
      long now = System.nanoTime();
      start = round == ROUNDS_WITHOUT_CLOCK ? now : start;
      activeAt = advanced ? now : activeAt;
      advanced = false;
      if (now - start >= nanos
          || closed
          || Thread.currentThread().isInterrupted()
          || !keepSpinning(now - activeAt, outcome)) {
        return goal.isReached();
      }
    }
    return true;
  }

  final boolean await(Operation<?> operation, long nanos) {
    if (nanos == Long.MAX_VALUE) {
      return spin(operation, nanos, false) || block(operation, System.nanoTime(), nanos);
    }
    long start = System.nanoTime();
    return spin(operation, nanos, false) || block(operation, start, nanos);
  }

  private boolean block(Operation<?> operation, long start, long nanos) {
    Thread self = Thread.currentThread();
    Runnable unpark = () -> LockSupport.unpark(self);
    if (!operation.watch(unpark)) {
      return true;
    }
    boolean alone = thread == null || thread.thread() == self;
    handOver();
    while (!operation.isReached()) {
      long left = nanos - (System.nanoTime() - start);
      if (left <= 0 || self.isInterrupted()) {
        return !operation.unwatch(unpark);
      }
      if (!alone) {
        LockSupport.parkNanos(operation, left);
        continue;
      }
      rest(operation, Math.min(left, SLEEP_SLICE_NANOS));
      if (poll()) {
        spin(operation, nanos - (System.nanoTime() - start), false);
      }
    }
    return true;
  }

  /** Sleeps on the engine, unless another thread does or the goal has been reached. */
  final void rest(@Nullable Goal goal, long nanos) {
    boolean taken;
    long limit = nanos;
    enter();
    try {
      if (closed || (goal != null ? goal.isReached() : !unsettled.isEmpty())) {
        return;
      }
      taken = sleeperPresent;
      if (!taken) {
        if (NativeProgress.arm(engine)) {
          armRefusals = 0;
        } else if (armRefusals < ARM_ATTEMPTS) {
          armRefusals++;
          unarmedSleep = FIRST_UNARMED_SLEEP_NANOS;
          return;
        } else {
          // The transport has work that cannot advance, such as sends to a peer that has stopped.
          limit = Math.min(nanos, unarmedSleep);
          unarmedSleep = Math.min(unarmedSleep + unarmedSleep / 8, LONGEST_UNARMED_SLEEP_NANOS);
        }
        sleeperPresent = true;
        sleeping = true;
      }
    } finally {
      lock.unlock();
    }
    if (taken) {
      LockSupport.parkNanos(this, Math.min(nanos, PARK_SLICE_NANOS));
      return;
    }
    NativeProgress.sleep(engine, limit);
    enter();
    sleeping = false;
    sleeperPresent = false;
    lock.unlock();
  }
}
