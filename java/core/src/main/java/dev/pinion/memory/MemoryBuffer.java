package dev.pinion.memory;

import dev.pinion.internal.Buffers;
import java.lang.ref.Reference;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A counted range of host or device memory outside the Java heap.
 *
 * <p>The count starts at 1, and whoever holds a count closes it once. The last close gives the
 * memory back, as soon as no copy or transfer needs it. Any thread may use a buffer; its count
 * changes under its monitor. A bad range is an {@link IndexOutOfBoundsException}, and use after the
 * last close an {@link IllegalStateException}.
 */
public abstract class MemoryBuffer implements AutoCloseable {
  /** Read by {@link Buffers}. */
  @SuppressWarnings("unused")
  private static final Buffers.Access ACCESS =
      new Buffers.Access() {
        @Override
        public long handle(MemoryBuffer buffer) {
          return buffer.handle();
        }

        @Override
        public long offset(MemoryBuffer buffer) {
          return buffer.offset();
        }

        @Override
        public MemoryBuffer adopt(long handle) {
          long anchor = NativeBuffers.anchorOrKind(handle);
          return anchor < 0
              ? new DeviceMemoryBuffer(handle)
              : HostMemoryBuffer.adopt(handle, anchor);
        }
      };

  /** Where the memory starts. */
  protected final long address;

  /** Its size in bytes. */
  protected final long length;

  /** Names the buffer in logs; unique in the process. */
  protected final long id;

  /** Frees a subclass's memory or lets go of a slice's parent; else null. */
  protected final @Nullable MemoryBufferCleaner cleaner;

  /** Whether the memory has been given back. */
  protected boolean closed;

  /** The count, guarded by the buffer's monitor. */
  protected int refCount = 1;

  /** Shared with slices. Memory that Pinion did not allocate gets one at its first use. */
  private @Nullable NativeBuffer entry;

  private @Nullable EventHandler eventHandler;

  /** Hears of every close, on the thread that closes. What it throws reaches that caller. */
  public interface EventHandler {
    /** Runs on the closing thread, with the buffer's monitor held, after any free. */
    void onClosed(int refCount);
  }

  /**
   * Frees the memory of a subclass. Its buffer owns it and calls it at the last close, whose caller
   * gets what it throws. After a leak, a daemon thread calls it.
   */
  public abstract static class MemoryBufferCleaner extends MemoryCleaner.Cleaner {
    /** Creates one for an open buffer. */
    public MemoryBufferCleaner() {}
  }

  private static final class SliceCleaner extends MemoryBufferCleaner {
    private final long offset;
    private @Nullable MemoryBuffer parent;

    SliceCleaner(MemoryBuffer parent, long address) {
      this.parent = parent;
      offset = parent.offset() + address - parent.address;
    }

    @Override
    protected boolean cleanImpl(boolean logErrorIfNotClean) {
      MemoryBuffer released = parent;
      if (released == null) {
        return false;
      }
      parent = null;
      if (logErrorIfNotClean) {
        MemoryCleaner.reportLeak("A slice of " + released, history);
      }
      released.close();
      return true;
    }

    @Override
    public boolean isClean() {
      return parent == null;
    }
  }

  /** Owns an entry of the native table. */
  @SuppressWarnings("this-escape")
  MemoryBuffer(long handle) {
    address = NativeBuffer.address(handle);
    length = NativeBuffer.length(handle);
    id = MemoryCleaner.nextId();
    cleaner = null;
    entry = new NativeBuffer(this, handle);
  }

  /**
   * Wraps memory that {@code cleaner} frees, at the last close or after a leak. The subclass
   * vouches for the memory, also for as long as asynchronous work uses it.
   */
  @SuppressWarnings("this-escape")
  protected MemoryBuffer(long address, long length, @Nullable MemoryBufferCleaner cleaner) {
    if (length < 0) {
      throw new IllegalArgumentException("the length is negative: " + length);
    }
    this.address = address;
    this.length = length;
    this.cleaner = cleaner;
    id = cleaner != null ? cleaner.id : MemoryCleaner.nextId();
    if (cleaner != null) {
      MemoryCleaner.register(this, cleaner);
    }
  }

  /** Wraps memory that is someone else's: the count is 0, and closing does nothing. */
  protected MemoryBuffer(long address, long length) {
    this(address, length, (MemoryBufferCleaner) null);
    refCount = 0;
  }

  /** Makes a slice, which takes over one count that the caller has added to {@code parent}. */
  protected MemoryBuffer(long address, long length, MemoryBuffer parent) {
    this(address, length, new SliceCleaner(parent, address));
    entry = parent.entry();
  }

  /** Returns the size in bytes, also after closing. */
  public final long getLength() {
    return length;
  }

  /** Returns the address, also after closing; 0 for an empty allocation. */
  public final long getAddress() {
    return address;
  }

  /** Throws unless the buffer is open and holds the range; {@code type} names the operation. */
  protected final void addressOutOfBoundsCheck(long address, long size, String type) {
    checkRange(address - this.address, size, type);
  }

  final void checkRange(long offset, long size, String operation) {
    checkOpen();
    if ((offset | size) < 0 || size > length - offset) {
      throw new IndexOutOfBoundsException(
          operation + ": " + size + " bytes at offset " + offset + " are outside " + this);
    }
  }

  private void checkOpen() {
    if (closed) {
      throw new IllegalStateException(this + " is closed");
    }
  }

  final long handle() {
    checkOpen();
    NativeBuffer known = entry;
    return (known != null ? known : entry()).handle;
  }

  private synchronized NativeBuffer entry() {
    checkOpen();
    if (entry == null) {
      long handle = NativeBuffers.borrow(address, length, this instanceof BaseDeviceMemoryBuffer);
      entry = new NativeBuffer(this, handle);
      entry.history().expectLeak();
    }
    return entry;
  }

  /** Where this buffer starts in the native buffer of its handle. */
  final long offset() {
    return cleaner instanceof SliceCleaner slice ? slice.offset : 0;
  }

  /** Checks a slice's range, adds the slice's count, and returns its address. */
  final synchronized long retainForSlice(long offset, long size) {
    checkRange(offset, size, "slice");
    incRefCount();
    return address + offset;
  }

  /** Returns a new buffer once {@code fill} has run, and closes it if that fails. */
  static <T extends MemoryBuffer> T filled(T buffer, Runnable fill) {
    try {
      fill.run();
      return buffer;
    } catch (RuntimeException | Error e) {
      buffer.close();
      throw e;
    }
  }

  /** Copies between any two buffers after the work on {@code stream}, and waits for the copy. */
  public final void copyFromMemoryBuffer(
      long destOffset, MemoryBuffer src, long srcOffset, long length, Cuda.Stream stream) {
    copy(destOffset, src, srcOffset, length, stream, true);
  }

  /**
   * Queues a copy between any two buffers. Either may be closed at once: its memory is kept until
   * the copy has run. A copy between two host buffers has run on return.
   */
  public final void copyFromMemoryBufferAsync(
      long destOffset, MemoryBuffer src, long srcOffset, long length, Cuda.Stream stream) {
    copy(destOffset, src, srcOffset, length, stream, false);
  }

  final void copy(
      long to, MemoryBuffer source, long from, long size, Cuda.Stream stream, boolean wait) {
    Objects.requireNonNull(stream, "stream");
    if (this instanceof HostMemoryBuffer host
        && source instanceof HostMemoryBuffer hostSource
        && !NativeBuffers.isCudaStarted()) {
      host.copyFromHostBuffer(to, hostSource, from, size);
      return;
    }
    checkRange(to, size, "copy destination");
    source.checkRange(from, size, "copy source");
    NativeBuffers.copy(
        handle(),
        offset() + to,
        source.handle(),
        source.offset() + from,
        size,
        stream.handle(),
        wait);
    Reference.reachabilityFence(this);
    Reference.reachabilityFence(source);
    Reference.reachabilityFence(stream);
  }

  /**
   * Keeps the memory from reuse until the work now queued on {@code stream} has ended, even if the
   * buffer is closed first. Call it after queuing your own kernels or copies on the buffer, unless
   * it is a device buffer and that is the stream that it was allocated on.
   */
  public final void recordUse(Cuda.Stream stream) {
    NativeBuffers.recordUse(handle(), stream.handle());
    Reference.reachabilityFence(this);
  }

  /** Returns a view of a range, with a count of its own. It keeps this buffer's memory. */
  public abstract MemoryBuffer slice(long offset, long len);

  /**
   * Returns a copy of the contents. Device memory is read after the work on the default stream.
   *
   * @throws IllegalStateException if it is too long for an array
   */
  public byte[] toByteArray() {
    if (length > Integer.MAX_VALUE) {
      throw new IllegalStateException(this + " is too long for an array");
    }
    if (this instanceof HostMemoryBuffer host) {
      byte[] bytes = new byte[(int) length];
      host.getBytes(bytes, 0, 0, length);
      return bytes;
    }
    try (HostMemoryBuffer host = HostMemoryBuffer.allocateRaw(length)) {
      host.copyFromMemoryBuffer(0, this, 0, length, Cuda.DEFAULT_STREAM);
      return host.toByteArray();
    }
  }

  /** Sets or, with null, clears the handler, and returns the previous one. */
  public synchronized @Nullable EventHandler setEventHandler(@Nullable EventHandler newHandler) {
    EventHandler previous = eventHandler;
    eventHandler = newHandler;
    return previous;
  }

  /** Returns the handler, or null. */
  public synchronized @Nullable EventHandler getEventHandler() {
    return eventHandler;
  }

  /** Mutes the report of a leak; the memory is still freed. */
  public synchronized void noWarnLeakExpected() {
    if (cleaner != null) {
      cleaner.noWarnLeakExpected();
    } else {
      history().expectLeak();
    }
  }

  /** Adds a count, for one more owner to close. */
  public synchronized void incRefCount() {
    checkOpen();
    if (isCounted()) {
      refCount = Math.incrementExact(refCount);
      if (Settings.DEBUG_COUNTS) {
        history().record("retained");
      }
    }
  }

  /** Returns the count. */
  public synchronized int getRefCount() {
    return refCount;
  }

  /**
   * Drops a count, and frees the memory at 0.
   *
   * @throws IllegalStateException if the count was 0 already
   */
  @Override
  public synchronized void close() {
    if (!isCounted()) {
      return;
    }
    refCount--;
    if (Settings.DEBUG_COUNTS) {
      history().record("closed");
    }
    try {
      if (refCount == 0 && !closed) {
        free();
      } else if (refCount < 0) {
        throw new IllegalStateException(
            "Close called too many times " + this + (Settings.DEBUG_COUNTS ? history() : ""));
      }
    } finally {
      if (eventHandler != null) {
        eventHandler.onClosed(refCount);
      }
    }
  }

  private void free() {
    invalidate();
    if (entry != null && !(cleaner instanceof SliceCleaner)) {
      entry.free();
    }
    if (cleaner != null) {
      cleaner.clean(false);
    }
  }

  /** Whether the memory is freed by Pinion, rather than by a subclass or by someone else. */
  final boolean ownsItsEntry() {
    return cleaner == null && isCounted();
  }

  /** A view is open at a count of 0, and stays so. */
  private boolean isCounted() {
    return refCount != 0 || closed;
  }

  private History history() {
    return cleaner != null ? cleaner.history : (entry != null ? entry : entry()).history();
  }

  /** Makes every later use throw. The caller holds the monitor. */
  void invalidate() {
    closed = true;
  }

  @Override
  public String toString() {
    return getClass().getSimpleName()
        + "{address=0x"
        + Long.toHexString(address)
        + ", length="
        + length
        + ", id="
        + id
        + "}";
  }
}
