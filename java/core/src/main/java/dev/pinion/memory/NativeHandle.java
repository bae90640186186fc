package dev.pinion.memory;

import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.LongConsumer;

/** Owns the handle of a stream, event, pool or resource, and closes it if its owner is leaked. */
final class NativeHandle extends MemoryCleaner.Cleaner {
  /** Still safe to pass after closing: native code then throws. */
  final long value;

  private final String noun;
  private final LongConsumer closer;
  private final AtomicBoolean open = new AtomicBoolean(true);

  private NativeHandle(String noun, long value, LongConsumer closer) {
    this.noun = noun;
    this.value = value;
    this.closer = closer;
  }

  /** Whoever passes {@link #value} to native code calls {@link #use} for the owner afterwards. */
  static NativeHandle own(Object owner, String noun, long value, LongConsumer closer) {
    NativeHandle handle = new NativeHandle(noun, value, closer);
    MemoryCleaner.register(owner, handle);
    return handle;
  }

  /** Keeps an owner from being collected, and its handle from being closed, until now. */
  static <T> T use(Object owner, T result) {
    Reference.reachabilityFence(owner);
    return result;
  }

  /** Closes it; a second time is an error. */
  void closeOnce(Object owner) {
    if (!clean(false)) {
      throw new IllegalStateException("Close called too many times " + owner);
    }
  }

  @Override
  protected boolean cleanImpl(boolean logErrorIfNotClean) {
    if (!open.getAndSet(false)) {
      return false;
    }
    if (logErrorIfNotClean) {
      MemoryCleaner.reportLeak("A " + noun + " (id " + id + ")", history);
    }
    closer.accept(value);
    return true;
  }

  @Override
  public boolean isClean() {
    return !open.get();
  }
}
