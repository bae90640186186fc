package dev.pinion.memory;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Direct {@code ByteBuffer}s over the address space, through which Java reads host memory.
 *
 * <p>A window starts at each whole GiB and is almost 2 GiB long, so any range of under 1 GiB lies
 * inside the window of its first byte. Buffers share windows, which makes them cheap to create.
 *
 * <p>Pinion never unmaps its host memory, so a window is always safe to touch. The exception is
 * memory that the CUDA driver or a transport allocated. It has windows of its own, which keep it
 * until they are garbage-collected.
 */
final class Windows {
  private static final int SHIFT = 30;

  /** The longest range that is sure to fit its window. */
  static final int REACH = (1 << SHIFT) - 1;

  /**
   * A collection is requested when windows alone keep this much; each range counts 1 MiB or more.
   */
  private static final long COLLECT_AT_BYTES = 64 << 20;

  private static final long LEAST_WEIGHT = 1 << 20;

  private static final Map<Long, Window> SHARED = new ConcurrentHashMap<>();
  private static final @Nullable Window[] RECENT = new Window[256];

  private static final @Nullable Keeping[] RECENT_KEEPING = new Keeping[256];

  /** The weights of anchors whose memory is waiting, or soon may be, for a collection. */
  private static final Map<Long, Long> WATCHED = new ConcurrentHashMap<>();

  private Windows() {}

  private record Window(long number, ByteBuffer bytes) {}

  private record Keeping(long number, Reference<ByteBuffer> kept, Reference<ByteBuffer> bytes) {}

  /** The windows of a driver-allocated pool. */
  record Anchored(long start, List<ByteBuffer> windows) {
    ByteBuffer at(long address) {
      return address == 0
          ? shared(0)
          : windows.get((int) ((address >>> SHIFT) - (start >>> SHIFT)));
    }
  }

  /** Starts its thread only if it is needed. */
  private static final class Lazy {
    static final Cleaner CLEANER = Cleaner.create();
  }

  /** Returns where an address lies in its window. */
  static int index(long address) {
    return (int) address & REACH;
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

  /** Returns the window of an address, which keeps the memory of {@code kept} as that does. */
  static ByteBuffer keeping(long address, ByteBuffer kept) {
    long number = address >>> SHIFT;
    int place = (int) number & (RECENT_KEEPING.length - 1);
    Keeping known = RECENT_KEEPING[place];
    ByteBuffer bytes =
        known != null && known.number == number && known.kept.refersTo(kept)
            ? known.bytes.get()
            : null;
    if (bytes == null) {
      bytes = view(number << SHIFT, Integer.MAX_VALUE, kept);
      RECENT_KEEPING[place] =
          new Keeping(number, new WeakReference<>(kept), new WeakReference<>(bytes));
    }
    return bytes;
  }

  private static ByteBuffer open(long number) {
    // JNI makes no view at the address 0, which only empty buffers have.
    return ordered(
        number == 0
            ? ByteBuffer.allocateDirect(0)
            : NativeBuffers.view(number << SHIFT, Integer.MAX_VALUE));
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

  /** Returns a window that has the anchor. Unless {@code size} is 0, its memory is watched. */
  static ByteBuffer anchored(long address, long anchor, long size) {
    ByteBuffer window = open(address >>> SHIFT);
    if (size > 0) {
      WATCHED.put(anchor, Math.max(size, LEAST_WEIGHT));
    }
    Lazy.CLEANER.register(
        window,
        () -> {
          WATCHED.remove(anchor);
          NativeBuffers.dropAnchor(anchor);
        });
    return window;
  }

  static Anchored ofPool(long pool, long address, long size) {
    ByteBuffer[] windows =
        new ByteBuffer[(int) (((address + size) >>> SHIFT) - (address >>> SHIFT)) + 1];
    Arrays.setAll(
        windows,
        i -> anchored(address + ((long) i << SHIFT), NativePinned.anchor(pool), i == 0 ? size : 0));
    return new Anchored(address, List.of(windows));
  }

  /** Asks for one collection when windows alone keep much memory. */
  static void tidy() {
    List<Long> idle = WATCHED.keySet().stream().filter(NativeBuffers::isLastOwner).toList();
    if (idle.stream().mapToLong(anchor -> WATCHED.getOrDefault(anchor, 0L)).sum()
        >= COLLECT_AT_BYTES) {
      idle.forEach(WATCHED::remove);
      System.gc();
    }
  }
}
