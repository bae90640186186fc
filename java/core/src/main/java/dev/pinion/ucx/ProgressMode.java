package dev.pinion.ucx;

/**
 * Who drives a {@link Worker} while no thread waits on it. A waiting thread drives it in all modes.
 */
public enum ProgressMode {
  /** A daemon thread, which spins while there is work and sleeps when there is none. */
  THREAD,
  /** A daemon thread that never sleeps. It takes a core, and answers sooner after a pause. */
  POLLING_THREAD,
  /** Nobody: transfers and callbacks advance only in waits and in {@link Worker#progress()}. */
  CALLER
}
