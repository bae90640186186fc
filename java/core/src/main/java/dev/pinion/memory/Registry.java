package dev.pinion.memory;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A set for members that come and go quickly, and whose hash codes count up. Any thread may use it.
 *
 * <p>A member takes the slot of its hash code with one atomic update. Only one that finds its slot
 * taken pays for a hash table.
 */
final class Registry<T> {
  private static final int SLOTS = 16 * 1024;

  private final AtomicReferenceArray<@Nullable T> slots = new AtomicReferenceArray<>(SLOTS);
  private final Set<T> overflow = ConcurrentHashMap.newKeySet();

  private static int slotOf(Object member) {
    return member.hashCode() & (SLOTS - 1);
  }

  void add(T member) {
    if (!slots.compareAndSet(slotOf(member), null, member)) {
      overflow.add(member);
    }
  }

  void remove(T member) {
    if (!slots.compareAndSet(slotOf(member), member, null)) {
      overflow.remove(member);
    }
  }

  boolean contains(T member) {
    return slots.get(slotOf(member)) == member || overflow.contains(member);
  }

  void forEach(Consumer<T> action) {
    for (int slot = 0; slot < SLOTS; slot++) {
      T member = slots.get(slot);
      if (member != null) {
        action.accept(member);
      }
    }
    overflow.forEach(action);
  }
}
