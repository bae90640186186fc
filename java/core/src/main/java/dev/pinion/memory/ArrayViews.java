package dev.pinion.memory;

import java.lang.ref.Reference;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Moves arrays to and from windows without a native call.
 *
 * <p>Each element type has a quick way of its own, because the JIT does without the views' objects
 * only where a method sees one type. That makes a short copy twice as fast.
 */
final class ArrayViews {
  /** The longest range that {@link #fill} takes. */
  static final int SHORT_FILL = 1024;

  private static final @Nullable Run[] RUNS = new Run[256];

  private ArrayViews() {}

  /** Equal bytes. The field is final, so a racing reader sees them filled. */
  private record Run(byte[] bytes) {}

  /** The caller has checked the range. */
  static void fill(ByteBuffer window, int at, int length, byte value) {
    Run run = RUNS[value & 0xff];
    if (run == null) {
      byte[] bytes = new byte[SHORT_FILL];
      Arrays.fill(bytes, value);
      run = new Run(bytes);
      RUNS[value & 0xff] = run;
    }
    window.put(at, run.bytes, 0, length);
  }

  static void read(HostMemoryBuffer buffer, long offset, int[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Integer.BYTES, index, count);
    if (view != null) {
      view.asIntBuffer().get(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(false, buffer, offset, array, Integer.BYTES, index, count);
    }
  }

  static void read(HostMemoryBuffer buffer, long offset, long[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Long.BYTES, index, count);
    if (view != null) {
      view.asLongBuffer().get(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(false, buffer, offset, array, Long.BYTES, index, count);
    }
  }

  static void write(HostMemoryBuffer buffer, long offset, short[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Short.BYTES, index, count);
    if (view != null) {
      view.asShortBuffer().put(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(true, buffer, offset, array, Short.BYTES, index, count);
    }
  }

  static void write(HostMemoryBuffer buffer, long offset, int[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Integer.BYTES, index, count);
    if (view != null) {
      view.asIntBuffer().put(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(true, buffer, offset, array, Integer.BYTES, index, count);
    }
  }

  static void write(HostMemoryBuffer buffer, long offset, long[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Long.BYTES, index, count);
    if (view != null) {
      view.asLongBuffer().put(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(true, buffer, offset, array, Long.BYTES, index, count);
    }
  }

  static void write(HostMemoryBuffer buffer, long offset, float[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Float.BYTES, index, count);
    if (view != null) {
      view.asFloatBuffer().put(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(true, buffer, offset, array, Float.BYTES, index, count);
    }
  }

  static void write(HostMemoryBuffer buffer, long offset, double[] array, long index, long count) {
    ByteBuffer view = buffer.nearElements(offset, Double.BYTES, index, count);
    if (view != null) {
      view.asDoubleBuffer().put(0, array, (int) index, (int) count);
      Reference.reachabilityFence(buffer);
    } else {
      copy(true, buffer, offset, array, Double.BYTES, index, count);
    }
  }

  /** Checks and copies any range, for an array of any type. */
  static void copy(
      boolean write,
      HostMemoryBuffer buffer,
      long offset,
      Object array,
      int width,
      long index,
      long count) {
    Objects.checkFromIndexSize(index, count, Array.getLength(array));
    buffer.checkRange(offset, count * width, "array copy");
    for (int done = 0; done < count; ) {
      int piece = (int) Math.min(count - done, Windows.REACH / width);
      ByteBuffer view = buffer.piece(offset + (long) done * width, piece * width);
      if (write) {
        write(view, array, (int) index + done, piece);
      } else {
        read(view, array, (int) index + done, piece);
      }
      done += piece;
    }
    Reference.reachabilityFence(buffer);
  }

  /** Fills part of an array of bytes, ints or longs from a view in native order. */
  private static void read(ByteBuffer view, Object array, int index, int count) {
    if (array instanceof long[] longs) {
      view.asLongBuffer().get(0, longs, index, count);
    } else if (array instanceof int[] ints) {
      view.asIntBuffer().get(0, ints, index, count);
    } else {
      view.get(0, (byte[]) array, index, count);
    }
  }

  /** Writes part of an array of numbers to a view in native order. */
  private static void write(ByteBuffer view, Object array, int index, int count) {
    if (array instanceof long[] longs) {
      view.asLongBuffer().put(0, longs, index, count);
    } else if (array instanceof int[] ints) {
      view.asIntBuffer().put(0, ints, index, count);
    } else if (array instanceof short[] shorts) {
      view.asShortBuffer().put(0, shorts, index, count);
    } else if (array instanceof float[] floats) {
      view.asFloatBuffer().put(0, floats, index, count);
    } else if (array instanceof double[] doubles) {
      view.asDoubleBuffer().put(0, doubles, index, count);
    } else {
      view.put(0, (byte[]) array, index, count);
    }
  }
}
