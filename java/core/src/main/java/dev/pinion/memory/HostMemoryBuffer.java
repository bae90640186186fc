package dev.pinion.memory;

import java.io.EOFException;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel.MapMode;
import org.jspecify.annotations.Nullable;

/**
 * Pinned or pageable host memory, or a mapped file. Values are in native byte order, at any offset.
 *
 * <p>It is owned, shared and closed as {@link MemoryBuffer} says. Reads and writes take no lock;
 * one that races with the last close may see another buffer's data, and cannot crash the JVM.
 */
public class HostMemoryBuffer extends MemoryBuffer {
  private static final int STREAM_PIECE = 32 * 1024;

  /** Past this, the native call no longer counts, and its copy holds up no garbage collection. */
  private static final int SHORT_COPY = 64 * 1024;

  // On Java 17, a loop of stores is twice as fast through these as through ByteBuffer's methods.
  private static final VarHandle SHORTS = viewAs(short[].class);
  private static final VarHandle INTS = viewAs(int[].class);
  private static final VarHandle LONGS = viewAs(long[].class);
  private static final VarHandle FLOATS = viewAs(float[].class);
  private static final VarHandle DOUBLES = viewAs(double[].class);

  /** The window of the first byte. */
  private ByteBuffer window;

  /** How many bytes {@link #window} serves; 0 once closed, so one check covers both. */
  private int near;

  /** Whether {@link #window} keeps the memory, so that closing has to let go of it. */
  private boolean anchored;

  /** A file can shrink or be read-only, which only a native copy turns into a clear exception. */
  private boolean mapped;

  /** Owns a native buffer, from a pool that has these windows or needs none. */
  HostMemoryBuffer(long handle, Windows.@Nullable Anchored windows) {
    super(handle);
    window = windows != null ? windows.at(address) : Windows.shared(address);
    anchored = windows != null;
    near = (int) Math.min(length, Windows.REACH);
  }

  private HostMemoryBuffer(long address, long length, HostMemoryBuffer parent) {
    super(address, length, parent);
    anchored = parent.anchored;
    mapped = parent.mapped;
    int index = Windows.index(address);
    boolean sameWindow = address - index == parent.address - Windows.index(parent.address);
    window =
        sameWindow
            ? parent.window
            : like(parent.window, Windows.view(address - index, Integer.MAX_VALUE, parent.window));
    near = (int) Math.min(length, Windows.REACH);
  }

  private static VarHandle viewAs(Class<?> array) {
    return MethodHandles.byteBufferViewVarHandle(array, ByteOrder.nativeOrder());
  }

  /** Owns a native buffer of any origin, with its anchor or 0. */
  static HostMemoryBuffer adopt(long handle, long anchor) {
    HostMemoryBuffer buffer = new HostMemoryBuffer(handle, null);
    if (anchor != 0) {
      buffer.anchored = true;
      // A pool watches its own memory.
      buffer.window =
          Windows.anchored(buffer.address, anchor, buffer.isPinned() ? 0 : buffer.length);
    }
    return buffer;
  }

  /** Allocates from the installed allocator, pinned if that is preferred and possible. */
  public static HostMemoryBuffer allocate(long bytes, boolean preferPinned) {
    return DefaultHostMemoryAllocator.get().allocate(bytes, preferPinned);
  }

  /** Allocates with the preference of {@code dev.pinion.memory.prefer-pinned}, true if unset. */
  public static HostMemoryBuffer allocate(long bytes) {
    return allocate(bytes, Settings.PREFER_PINNED);
  }

  /**
   * Allocates pageable memory, which is not zeroed.
   *
   * @throws OutOfMemoryError if the system or the limit of {@link PageableMemory} refuses
   */
  public static HostMemoryBuffer allocateRaw(long bytes) {
    return new HostMemoryBuffer(NativeBuffers.allocatePageable(bytes), null);
  }

  /**
   * Maps part of a file, at any offset. The range must be inside the file.
   *
   * @throws UnsupportedOperationException for a mode other than read-only or read-write
   */
  public static HostMemoryBuffer mapFile(File path, MapMode mode, long offset, long length)
      throws IOException {
    if (mode != MapMode.READ_ONLY && mode != MapMode.READ_WRITE) {
      throw new UnsupportedOperationException("a file cannot be mapped as " + mode);
    }
    boolean writable = mode == MapMode.READ_WRITE;
    HostMemoryBuffer buffer =
        new HostMemoryBuffer(NativeBuffers.mapFile(path.getPath(), writable, offset, length), null);
    buffer.mapped = true;
    if (!writable) {
      buffer.window = Windows.ordered(buffer.window.asReadOnlyBuffer());
    }
    return buffer;
  }

  /**
   * Reads a mapped file's bytes into memory now, so that later reads need not wait for the disk.
   *
   * @throws IOException if the disk fails; kernels before 5.14 cannot tell, and only start to read
   */
  public final void load() throws IOException {
    NativeBuffers.load(handle(), offset(), length);
    Reference.reachabilityFence(this);
  }

  /** Returns whether the memory is from a pinned pool. */
  public final boolean isPinned() {
    return NativeHandle.use(this, NativeBuffers.isPinned(handle()));
  }

  @Override
  final void invalidate() {
    super.invalidate();
    near = 0;
    if (anchored) {
      window = Windows.shared(0);
    }
  }

  /** It compares ints, because those are the checks that the JIT can take out of a loop. */
  private boolean isNear(long offset, int size) {
    int at = (int) offset;
    return at == offset && at >= 0 && at <= near - size;
  }

  /** Whether the range is open, valid, and served by the window as it was before this call. */
  private boolean isNearRange(long offset, long size) {
    return (offset | size) >= 0 && offset < near && size <= near - offset;
  }

  private int nearIndex(long offset) {
    return Windows.index(address) + (int) offset;
  }

  final ByteBuffer windowAt(long offset, int size) {
    ByteBuffer own = window;
    if (isNear(offset, size)) {
      return own;
    }
    checkRange(offset, size, "access");
    return anchored
        ? Windows.keeping(address + offset, own)
        : like(own, Windows.shared(address + offset));
  }

  private int indexOf(long offset, int size) {
    int at = (int) offset;
    return at == offset && at <= Windows.REACH - size
        ? nearIndex(offset)
        : Windows.index(address + offset);
  }

  private static ByteBuffer like(ByteBuffer model, ByteBuffer bytes) {
    return model.isReadOnly() ? Windows.ordered(bytes.asReadOnlyBuffer()) : bytes;
  }

  /** Returns a view of the whole buffer, which must be under 2 GiB. */
  public final ByteBuffer asByteBuffer() {
    if (length > Integer.MAX_VALUE) {
      throw new IndexOutOfBoundsException(this + " is too long for one ByteBuffer");
    }
    return asByteBuffer(0, (int) length);
  }

  /** Returns a direct view in native order. It holds no count: stop using it before closing. */
  public final ByteBuffer asByteBuffer(long offset, int length) {
    ByteBuffer own = window;
    checkRange(offset, length, "asByteBuffer");
    long index = Windows.index(address) + offset;
    if (index + length <= own.capacity()) {
      return Windows.ordered(own.slice((int) index, length));
    }
    return like(own, Windows.view(address + offset, length, own));
  }

  /** Reads the byte at a byte offset. */
  public final byte getByte(long offset) {
    byte value = windowAt(offset, Byte.BYTES).get(indexOf(offset, Byte.BYTES));
    Reference.reachabilityFence(this);
    return value;
  }

  /** Writes a byte at a byte offset. */
  public final void setByte(long offset, byte value) {
    windowAt(offset, Byte.BYTES).put(indexOf(offset, Byte.BYTES), value);
    Reference.reachabilityFence(this);
  }

  /** Reads the short at a byte offset. */
  public final short getShort(long offset) {
    short value = (short) SHORTS.get(windowAt(offset, Short.BYTES), indexOf(offset, Short.BYTES));
    Reference.reachabilityFence(this);
    return value;
  }

  /** Writes a short at a byte offset. */
  public final void setShort(long offset, short value) {
    SHORTS.set(windowAt(offset, Short.BYTES), indexOf(offset, Short.BYTES), value);
    Reference.reachabilityFence(this);
  }

  /** Reads the int at a byte offset. */
  public final int getInt(long offset) {
    int value = (int) INTS.get(windowAt(offset, Integer.BYTES), indexOf(offset, Integer.BYTES));
    Reference.reachabilityFence(this);
    return value;
  }

  /** Writes an int at a byte offset. */
  public final void setInt(long offset, int value) {
    INTS.set(windowAt(offset, Integer.BYTES), indexOf(offset, Integer.BYTES), value);
    Reference.reachabilityFence(this);
  }

  /** Reads the long at a byte offset. */
  public final long getLong(long offset) {
    long value = (long) LONGS.get(windowAt(offset, Long.BYTES), indexOf(offset, Long.BYTES));
    Reference.reachabilityFence(this);
    return value;
  }

  /** Writes a long at a byte offset. */
  public final void setLong(long offset, long value) {
    LONGS.set(windowAt(offset, Long.BYTES), indexOf(offset, Long.BYTES), value);
    Reference.reachabilityFence(this);
  }

  /** Reads the float at a byte offset. */
  public final float getFloat(long offset) {
    float value = (float) FLOATS.get(windowAt(offset, Float.BYTES), indexOf(offset, Float.BYTES));
    Reference.reachabilityFence(this);
    return value;
  }

  /** Writes a float at a byte offset. */
  public final void setFloat(long offset, float value) {
    FLOATS.set(windowAt(offset, Float.BYTES), indexOf(offset, Float.BYTES), value);
    Reference.reachabilityFence(this);
  }

  /** Reads the double at a byte offset. */
  public final double getDouble(long offset) {
    double value =
        (double) DOUBLES.get(windowAt(offset, Double.BYTES), indexOf(offset, Double.BYTES));
    Reference.reachabilityFence(this);
    return value;
  }

  /** Writes a double at a byte offset. */
  public final void setDouble(long offset, double value) {
    DOUBLES.set(windowAt(offset, Double.BYTES), indexOf(offset, Double.BYTES), value);
    Reference.reachabilityFence(this);
  }

  /** Reads a byte, and returns whether it is not 0. */
  public final boolean getBoolean(long offset) {
    return getByte(offset) != 0;
  }

  /** Writes the byte 1 or 0. */
  public final void setBoolean(long offset, boolean value) {
    setByte(offset, (byte) (value ? 1 : 0));
  }

  /** Reads {@code len} bytes into an array. */
  public final void getBytes(byte[] dst, long dstOffset, long srcOffset, long len) {
    ByteBuffer own = window;
    if (isNearRange(srcOffset, len) && (int) dstOffset == dstOffset) {
      own.get(nearIndex(srcOffset), dst, (int) dstOffset, (int) len);
      Reference.reachabilityFence(this);
    } else {
      ArrayViews.copy(false, this, srcOffset, dst, Byte.BYTES, dstOffset, len);
    }
  }

  /** Writes {@code len} bytes of an array. */
  public final void setBytes(long offset, byte[] data, long srcOffset, long len) {
    ByteBuffer own = window;
    if (isNearRange(offset, len) && (int) srcOffset == srcOffset) {
      own.put(nearIndex(offset), data, (int) srcOffset, (int) len);
      Reference.reachabilityFence(this);
    } else {
      ArrayViews.copy(true, this, offset, data, Byte.BYTES, srcOffset, len);
    }
  }

  /** Reads {@code count} ints from a byte offset into an array. */
  public final void getInts(int[] dst, long dstIndex, long srcOffset, int count) {
    ArrayViews.read(this, srcOffset, dst, dstIndex, count);
  }

  /** Reads {@code count} longs from a byte offset into an array. */
  public final void getLongs(long[] dst, long dstIndex, long srcOffset, int count) {
    ArrayViews.read(this, srcOffset, dst, dstIndex, count);
  }

  /** Writes {@code len} shorts of an array, from index {@code srcOffset}, at a byte offset. */
  public final void setShorts(long offset, short[] data, long srcOffset, long len) {
    ArrayViews.write(this, offset, data, srcOffset, len);
  }

  /** Writes {@code len} ints of an array, from index {@code srcOffset}, at a byte offset. */
  public final void setInts(long offset, int[] data, long srcOffset, long len) {
    ArrayViews.write(this, offset, data, srcOffset, len);
  }

  /** Writes {@code len} longs of an array, from index {@code srcOffset}, at a byte offset. */
  public final void setLongs(long offset, long[] data, long srcOffset, long len) {
    ArrayViews.write(this, offset, data, srcOffset, len);
  }

  /** Writes {@code len} floats of an array, from index {@code srcOffset}, at a byte offset. */
  public final void setFloats(long offset, float[] data, long srcOffset, long len) {
    ArrayViews.write(this, offset, data, srcOffset, len);
  }

  /** Writes {@code len} doubles of an array, from index {@code srcOffset}, at a byte offset. */
  public final void setDoubles(long offset, double[] data, long srcOffset, long len) {
    ArrayViews.write(this, offset, data, srcOffset, len);
  }

  /** Returns a view of elements, or null unless they are near and the index is an int. */
  final @Nullable ByteBuffer nearElements(long offset, int width, long index, long count) {
    ByteBuffer own = window;
    return (int) index == index && (int) count == count && isNearRange(offset, count * width)
        ? Windows.ordered(own.slice(nearIndex(offset), (int) count * width))
        : null;
  }

  /** Returns a view of a range of at most {@link Windows#REACH} bytes, with no native call. */
  final ByteBuffer piece(long offset, int size) {
    return Windows.ordered(windowAt(offset, size).slice(indexOf(offset, size), size));
  }

  /** Fills a range with one byte. */
  public final void setMemory(long offset, long length, byte value) {
    ByteBuffer own = window;
    if (length <= ArrayViews.SHORT_FILL && !mapped && isNearRange(offset, length)) {
      ArrayViews.fill(own, nearIndex(offset), (int) length, value);
    } else {
      checkRange(offset, length, "setMemory");
      NativeBuffers.fillOnHost(handle(), offset() + offset, length, value);
    }
    Reference.reachabilityFence(this);
  }

  /** Copies on the CPU. The ranges may overlap. */
  public final void copyFromHostBuffer(
      long destOffset, HostMemoryBuffer srcData, long srcOffset, long length) {
    ByteBuffer to = window;
    ByteBuffer from = srcData.window;
    if (length <= SHORT_COPY
        && !(mapped | srcData.mapped)
        && isNearRange(destOffset, length)
        && srcData.isNearRange(srcOffset, length)) {
      to.put(nearIndex(destOffset), from, srcData.nearIndex(srcOffset), (int) length);
    } else {
      checkRange(destOffset, length, "copy destination");
      srcData.checkRange(srcOffset, length, "copy source");
      NativeBuffers.copyOnHost(
          handle(), offset() + destOffset, srcData.handle(), srcData.offset() + srcOffset, length);
    }
    Reference.reachabilityFence(this);
    Reference.reachabilityFence(srcData);
  }

  /**
   * Reads exactly {@code byteLength} bytes from a stream.
   *
   * @throws EOFException if the stream ends first; what it gave is in the buffer
   */
  public final void copyFromStream(long destOffset, InputStream in, long byteLength)
      throws IOException {
    checkRange(destOffset, byteLength, "copyFromStream");
    byte[] piece = new byte[(int) Math.min(byteLength, STREAM_PIECE)];
    for (long done = 0; done < byteLength; ) {
      int read = in.read(piece, 0, (int) Math.min(piece.length, byteLength - done));
      if (read < 0) {
        throw new EOFException("the stream ended after " + done + " of " + byteLength + " bytes");
      }
      setBytes(destOffset + done, piece, 0, read);
      done += read;
    }
  }

  /** Copies a whole device buffer to offset 0 on the default stream, and waits. */
  public final void copyFromDeviceBuffer(BaseDeviceMemoryBuffer deviceMemoryBuffer) {
    copyFromDeviceBuffer(deviceMemoryBuffer, Cuda.DEFAULT_STREAM);
  }

  /** Copies a whole device buffer to offset 0, and waits for the stream. */
  public final void copyFromDeviceBuffer(
      BaseDeviceMemoryBuffer deviceMemoryBuffer, Cuda.Stream stream) {
    copy(0, deviceMemoryBuffer, 0, deviceMemoryBuffer.length, stream, true);
  }

  /** Queues a copy of a whole device buffer to offset 0. Either buffer may be closed at once. */
  public final void copyFromDeviceBufferAsync(
      BaseDeviceMemoryBuffer deviceMemoryBuffer, Cuda.Stream stream) {
    copy(0, deviceMemoryBuffer, 0, deviceMemoryBuffer.length, stream, false);
  }

  @Override
  public final synchronized HostMemoryBuffer slice(long offset, long len) {
    return new HostMemoryBuffer(retainForSlice(offset, len), len, this);
  }

  /** Returns an independent copy of a range, from {@link #allocate(long)}. */
  public final HostMemoryBuffer sliceWithCopy(long offset, long len) {
    checkRange(offset, len, "sliceWithCopy");
    HostMemoryBuffer copy = allocate(len);
    return filled(copy, () -> copy.copyFromHostBuffer(0, this, offset, len));
  }

  /** Prints a hex dump to standard output, five words to a row. */
  public void printBuffer() {
    printBuffer(5);
  }

  /** Prints a hex dump to standard output, in words of four bytes. */
  public void printBuffer(int wordsPerRow) {
    if (wordsPerRow <= 0) {
      throw new IllegalArgumentException("a row needs at least one word, not " + wordsPerRow);
    }
    System.out.println("BUFFER length = " + length + ", address = 0x" + Long.toHexString(address));
    StringBuilder row = new StringBuilder();
    for (long end = 1; end <= length; end++) {
      row.append(String.format("%02x", getByte(end - 1)));
      if (end % (4L * wordsPerRow) == 0 || end == length) {
        System.out.println(row);
        row.setLength(0);
      } else if (end % 4 == 0) {
        row.append(' ');
      }
    }
  }
}
