package dev.pinion.internal;

/** What a thread drives a {@link ProgressLoop} for. */
abstract class Goal {
  abstract boolean isReached();
}
