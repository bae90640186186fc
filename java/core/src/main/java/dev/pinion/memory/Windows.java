package dev.pinion.memory;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.jspecify.annotations.Nullable;

/**
 * Direct {@code ByteBuffer}s over the address space, through which Java reads host memory.
 *
 * <p>A window starts at each whole GiB and is almost 2 GiB long, so any range of under 1 GiB lies
 * inside the window of its first byte. Buffers share windows, which makes them cheap to create.
 *
 * <p>Pinion never unmaps its host memory, so a window is always safe to touch. The exception is a
 * pool that the CUDA driver allocated. It has windows of its own, which keep its memory until they
 * are garbage-collected.
 */
final class Windows {
  private static final int SHIFT = 30;

  /** The longest range that is sure to fit its window. */
  static final int REACH = (1 << SHIFT) - 1;

  static final ByteBuffer NONE = ByteBuffer.allocateDirect(0);

  private static final Map<Long, Window> SHARED = new ConcurrentHashMap<>();
  private static final @Nullable Window[] RECENT = new Window[256];
  private static final List<Anchored> ANCHORED = new CopyOnWriteArrayList<>();

  /** One anchor for each closed pool that its windows may still keep. */
  private static final Set<Long> RETIRED = ConcurrentHashMap.newKeySet();

  private Windows() {}

  private record Window(long number, ByteBuffer bytes) {}

  /** The windows of a driver-allocated pool. */
  record Anchored(long address, long size, long anchor, List<ByteBuffer> windows) {}

  /** Starts its thread only if it is needed. */
  private static final class Lazy {
    static final Cleaner CLEANER = Cleaner.create();
  }

  /** Returns where an address lies in its window. */
  static int index(long address) {
    return (int) address & REACH;
  }

  /** Returns the window for a new buffer. */
  static ByteBuffer own(long address) {
    if (!ANCHORED.isEmpty()) {
      for (Anchored pool : ANCHORED) {
        if (address >= pool.address && address < pool.address + pool.size) {
          return pool.windows.get((int) ((address >>> SHIFT) - (pool.address >>> SHIFT)));
        }
      }
    }
    return shared(address);
  }

  /** Returns a window that keeps no memory: the caller keeps its own window reachable. */
  static ByteBuffer shared(long address) {
    long number = address >>> SHIFT;
    int place = (int) number & (RECENT.length - 1);
    Window window = RECENT[place];
    if (window == null || window.number != number) {
      window = SHARED.computeIfAbsent(number, n -> new Window(n, open(n)));
      RECENT[place] = window;
    }
    return window.bytes;
  }

  private static ByteBuffer open(long number) {
    // Only empty buffers have the address 0.
    return number == 0 ? NONE : ordered(NativeBuffers.view(number << SHIFT, Integer.MAX_VALUE));
  }

  static ByteBuffer ordered(ByteBuffer bytes) {
    return bytes.order(ByteOrder.nativeOrder());
  }

  /** Returns a view of any length that keeps the memory of {@code window} as that does. */
  static ByteBuffer view(long address, int length, ByteBuffer window) {
    ByteBuffer view = ordered(NativeBuffers.view(address, length));
    Lazy.CLEANER.register(view, () -> Reference.reachabilityFence(window));
    return view;
  }

  static Anchored anchor(long pool, long address, long size) {
    ByteBuffer[] windows =
        new ByteBuffer[(int) (((address + size) >>> SHIFT) - (address >>> SHIFT)) + 1];
    long[] anchors = new long[windows.length];
    Arrays.setAll(anchors, i -> NativePinned.anchor(pool));
    for (int i = 0; i < windows.length; i++) {
      long anchor = anchors[i];
      windows[i] = open((address >>> SHIFT) + i);
      Lazy.CLEANER.register(windows[i], () -> NativePinned.dropAnchor(anchor));
    }
    Anchored anchored = new Anchored(address, size, anchors[0], List.of(windows));
    ANCHORED.add(anchored);
    return anchored;
  }

  static void retire(Anchored pool) {
    ANCHORED.removeIf(other -> other == pool);
    RETIRED.add(pool.anchor);
  }

  /** Asks for one collection when only its windows keep a closed pool's memory. */
  static void tidy() {
    if (RETIRED.removeIf(NativePinned::isLastOwner)) {
      System.gc();
    }
  }
}
