package dev.pinion.memory;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Owns one entry of the native buffer table, and frees it if its buffer is collected unclosed.
 *
 * <p>It is listed under the entry's slot number. That slot is this buffer's alone until it is
 * closed, so leak protection needs no lock and no map.
 */
final class NativeBuffer extends MemoryCleaner.Watch {
  /** {@code PAGE_SLOTS} in {@code src/handle.rs}. */
  private static final int PAGE_SLOTS = 1024;

  private static @Nullable Page[] pages = new Page[64];

  final long handle;
  private @Nullable History history;

  /** The native records of some slots, which start with address and length, and their owners. */
  private record Page(ByteBuffer records, int stride, @Nullable NativeBuffer[] owners) {}

  NativeBuffer(MemoryBuffer buffer, long handle) {
    super(buffer);
    this.handle = handle;
    if (Settings.DEBUG_COUNTS) {
      history = new History();
    }
    page(handle).owners[slot(handle)] = this;
  }

  static long address(long handle) {
    Page page = page(handle);
    return page.records.getLong(slot(handle) * page.stride);
  }

  static long length(long handle) {
    Page page = page(handle);
    return page.records.getLong(slot(handle) * page.stride + Long.BYTES);
  }

  private static int slot(long handle) {
    return (int) handle & (PAGE_SLOTS - 1);
  }

  private static Page page(long handle) {
    int number = (int) handle >>> Integer.numberOfTrailingZeros(PAGE_SLOTS);
    // A page has only final fields, so it is safe to read without the lock.
    Page[] known = pages;
    Page page = number < known.length ? known[number] : null;
    return page != null ? page : addPage(number);
  }

  private static synchronized Page addPage(int number) {
    if (number >= pages.length) {
      pages = Arrays.copyOf(pages, 2 * number);
    }
    Page page = pages[number];
    if (page == null) {
      ByteBuffer records = NativeBuffers.records(number).order(ByteOrder.nativeOrder());
      page = new Page(records, records.capacity() / PAGE_SLOTS, new NativeBuffer[PAGE_SLOTS]);
      pages[number] = page;
    }
    return page;
  }

  static synchronized List<NativeBuffer> all() {
    return Arrays.stream(pages)
        .filter(Objects::nonNull)
        .flatMap(page -> Arrays.stream(page.owners))
        .filter(Objects::nonNull)
        .toList();
  }

  /** The caller holds the buffer's monitor, or the buffer is gone. */
  History history() {
    if (history == null) {
      history = new History();
    }
    return history;
  }

  /** Frees the entry. The caller holds the buffer's monitor, and the buffer was open. */
  void free() {
    page(handle).owners[slot(handle)] = null;
    NativeBuffers.close(handle);
  }

  @Override
  void sweep(boolean onlyDevice) {
    Object buffer = get();
    synchronized (buffer != null ? buffer : this) {
      boolean open = page(handle).owners[slot(handle)] == this;
      boolean borrowed = buffer instanceof MemoryBuffer live && !live.ownsItsEntry();
      if (!open || borrowed || onlyDevice && !NativeBuffers.isDevice(handle)) {
        return;
      }
      try {
        MemoryCleaner.reportLeak(describe(), history());
      } finally {
        // Its stack traces have grown by being printed, and the buffer may still be reachable.
        history = null;
        if (buffer != null) {
          ((MemoryBuffer) buffer).invalidate();
        }
        free();
      }
    }
  }

  private String describe() {
    String kind =
        NativeBuffers.isDevice(handle)
            ? "device"
            : NativeBuffers.isPinned(handle) ? "pinned" : "host";
    return String.format("A %s buffer of %d bytes at 0x%x", kind, length(handle), address(handle));
  }
}
