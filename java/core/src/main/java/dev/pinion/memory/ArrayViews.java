package dev.pinion.memory;

import java.nio.ByteBuffer;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** Moves arrays to and from windows without a native call. The callers have checked the ranges. */
final class ArrayViews {
  /** The longest range that {@link #fill} takes. */
  static final int SHORT_FILL = 1024;

  private static final @Nullable Run[] RUNS = new Run[256];

  private ArrayViews() {}

  /** Equal bytes. The field is final, so a racing reader sees them filled. */
  private record Run(byte[] bytes) {}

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

  /** Fills part of an array of bytes, ints or longs from a view in native order. */
  static void read(ByteBuffer view, Object array, int index, int count) {
    if (array instanceof long[] longs) {
      view.asLongBuffer().get(0, longs, index, count);
    } else if (array instanceof int[] ints) {
      view.asIntBuffer().get(0, ints, index, count);
    } else {
      view.get(0, (byte[]) array, index, count);
    }
  }

  /** Writes part of an array of numbers to a view in native order. */
  static void write(ByteBuffer view, Object array, int index, int count) {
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
