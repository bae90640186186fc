package dev.pinion.benchmarks.sweep;

import java.util.ArrayDeque;
import java.util.Deque;
import org.jspecify.annotations.Nullable;

/** The size of the row being timed, and what must be closed after it. */
final class Scope {
  final int size;
  private final Deque<AutoCloseable> owned = new ArrayDeque<>();
  private @Nullable Object shared;

  Scope(int size) {
    this.size = size;
  }

  <T extends AutoCloseable> T own(T resource) {
    owned.push(resource);
    return resource;
  }

  /** Makes the row's one shared fixture at the first call. */
  @SuppressWarnings("unchecked")
  <T> T shared(Table.Maker<T> maker) throws Exception {
    if (shared == null) {
      shared = maker.make(this);
    }
    return (T) shared;
  }

  void close() throws Exception {
    while (!owned.isEmpty()) {
      owned.pop().close();
    }
  }
}
