package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.Table.ALL;
import static dev.pinion.benchmarks.sweep.Table.SOME;
import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Loop.Step;
import dev.pinion.memory.Cuda;
import dev.pinion.memory.HostMemoryBuffer;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.MappedByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.channels.FileChannel.MapMode;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Reads, writes and copies of host memory. The peer is the JDK's own way, on the same memory and
 * the same arrays, because their alignment alone moves a copy's time by a tenth.
 */
final class HostRows {
  private static final int[] BULK = {3, 777, 9 << 10, 64 << 10, 300 << 10, (5 << 20) + 1};
  private static final int[] SCAN = {777, 64 << 10, (5 << 20) + 1};
  private static final int[] TYPED = {24, 9 << 10, (5 << 20) + 1};

  private final int size;
  private final HostMemoryBuffer buffer;
  private final HostMemoryBuffer other;
  private final ByteBuffer direct;
  private final ByteBuffer otherDirect;
  private final byte[] bytes;
  private final short[] shorts;
  private final int[] ints;
  private final long[] longs;
  private final float[] floats;
  private final double[] doubles;
  private int cursor;

  // They take what was read, so that the JIT cannot drop the reads.
  private long sum;
  private @Nullable Object kept;

  private HostRows(Scope scope) {
    size = scope.size == 0 ? 4096 : scope.size;
    buffer = scope.own(HostMemoryBuffer.allocate(size));
    other = scope.own(HostMemoryBuffer.allocate(size));
    direct = buffer.asByteBuffer();
    otherDirect = other.asByteBuffer();
    bytes = new byte[size];
    shorts = new short[size / 2];
    ints = new int[size / 4];
    longs = new long[size / 8];
    floats = new float[size / 4];
    doubles = new double[size / 8];
  }

  /** Adds rows whose two contenders share one fixture. */
  private record Rows(Table table) {
    void add(String operation, int[] sizes, Step<HostRows> pinion, Step<HostRows> peer) {
      table.add(operation, sizes, scope -> scope.shared(HostRows::new), pinion, peer);
    }
  }

  static void addTo(Table table) {
    Rows rows = new Rows(table);
    table.against("direct ByteBuffer", Table.LEVEL);
    rows.add("get-scalars", UNSIZED, HostRows::getEach, HostRows::getEachDirect);
    rows.add("set-scalars", UNSIZED, HostRows::setEach, HostRows::setEachDirect);
    rows.add(
        "getBoolean-setBoolean",
        UNSIZED,
        h -> h.buffer.setBoolean(h.next(), h.buffer.getBoolean(h.next())),
        h -> h.direct.put(h.next(), (byte) (h.direct.get(h.next()) != 0 ? 1 : 0)));
    rows.add("getLong", SCAN, HostRows::getLongs, HostRows::getLongsDirect);
    rows.add("setLong", SCAN, HostRows::setLongs, HostRows::setLongsDirect);
    rows.add(
        "getBytes",
        BULK,
        h -> h.buffer.getBytes(h.bytes, 0, 0, h.size),
        h -> h.direct.get(0, h.bytes));
    rows.add(
        "setBytes",
        BULK,
        h -> h.buffer.setBytes(0, h.bytes, 0, h.size),
        h -> h.direct.put(0, h.bytes));
    rows.add(
        "getInts",
        TYPED,
        h -> h.buffer.getInts(h.ints, 0, 0, h.ints.length),
        h -> h.direct.asIntBuffer().get(h.ints));
    rows.add(
        "getLongs",
        TYPED,
        h -> h.buffer.getLongs(h.longs, 0, 0, h.longs.length),
        h -> h.direct.asLongBuffer().get(h.longs));
    rows.add(
        "setShorts",
        TYPED,
        h -> h.buffer.setShorts(0, h.shorts, 0, h.shorts.length),
        h -> h.direct.asShortBuffer().put(h.shorts));
    rows.add(
        "setInts",
        TYPED,
        h -> h.buffer.setInts(0, h.ints, 0, h.ints.length),
        h -> h.direct.asIntBuffer().put(h.ints));
    rows.add(
        "setLongs",
        TYPED,
        h -> h.buffer.setLongs(0, h.longs, 0, h.longs.length),
        h -> h.direct.asLongBuffer().put(h.longs));
    rows.add(
        "setFloats",
        TYPED,
        h -> h.buffer.setFloats(0, h.floats, 0, h.floats.length),
        h -> h.direct.asFloatBuffer().put(h.floats));
    rows.add(
        "setDoubles",
        TYPED,
        h -> h.buffer.setDoubles(0, h.doubles, 0, h.doubles.length),
        h -> h.direct.asDoubleBuffer().put(h.doubles));
    rows.add(
        "asByteBuffer",
        UNSIZED,
        h -> h.kept = h.buffer.asByteBuffer(8, 777),
        h -> h.kept = h.direct.slice(8, 777).order(h.direct.order()));
    rows.add(
        "toByteArray", SOME, h -> h.kept = h.buffer.toByteArray(), HostRows::toByteArrayDirect);
    Step<HostRows> copy = h -> h.direct.put(0, h.otherDirect, 0, h.size);
    rows.add(
        "copyFromHostBuffer", ALL, h -> h.buffer.copyFromHostBuffer(0, h.other, 0, h.size), copy);
    rows.add(
        "copyFromMemoryBuffer",
        SOME,
        h -> h.buffer.copyFromMemoryBuffer(0, h.other, 0, h.size, Cuda.DEFAULT_STREAM),
        copy);
    rows.add(
        "copyFromMemoryBufferAsync",
        SOME,
        h -> h.buffer.copyFromMemoryBufferAsync(0, h.other, 0, h.size, Cuda.DEFAULT_STREAM),
        copy);

    table.against("Arrays.fill", Table.LEVEL);
    rows.add(
        "setMemory",
        ALL,
        h -> h.buffer.setMemory(0, h.size, (byte) 7),
        h -> Arrays.fill(h.bytes, (byte) 7));
    table.against("Channels.newChannel", Table.LEVEL);
    rows.add(
        "copyFromStream",
        ALL,
        h -> h.buffer.copyFromStream(0, h.stream(), h.size),
        HostRows::readChannel);
    table.against("FileChannel.map", Table.LEVEL);
    table.add("mapFile", SOME, HostRows::file, HostRows::mapAndLoad, HostRows::mapAndLoadDirect);
  }

  /** An unaligned offset that moves on with each call. */
  private int next() {
    cursor = (cursor + 37) & 2047;
    return cursor;
  }

  private void getEach() {
    sum =
        buffer.getByte(next())
            + buffer.getShort(next())
            + buffer.getInt(next())
            + buffer.getLong(next())
            + Float.floatToRawIntBits(buffer.getFloat(next()))
            + Double.doubleToRawLongBits(buffer.getDouble(next()));
  }

  private void getEachDirect() {
    sum =
        direct.get(next())
            + direct.getShort(next())
            + direct.getInt(next())
            + direct.getLong(next())
            + Float.floatToRawIntBits(direct.getFloat(next()))
            + Double.doubleToRawLongBits(direct.getDouble(next()));
  }

  private void setEach() {
    buffer.setByte(next(), (byte) 1);
    buffer.setShort(next(), (short) 2);
    buffer.setInt(next(), 3);
    buffer.setLong(next(), 4);
    buffer.setFloat(next(), 5);
    buffer.setDouble(next(), 6);
  }

  private void setEachDirect() {
    direct.put(next(), (byte) 1).putShort(next(), (short) 2).putInt(next(), 3);
    direct.putLong(next(), 4).putFloat(next(), 5).putDouble(next(), 6);
  }

  private void getLongs() {
    HostMemoryBuffer from = buffer;
    long total = 0;
    for (int offset = 0, end = size - 7; offset < end; offset += Long.BYTES) {
      total += from.getLong(offset);
    }
    sum = total;
  }

  private void getLongsDirect() {
    ByteBuffer from = direct;
    long total = 0;
    for (int index = 0, end = size - 7; index < end; index += Long.BYTES) {
      total += from.getLong(index);
    }
    sum = total;
  }

  private void setLongs() {
    HostMemoryBuffer to = buffer;
    for (int offset = 0, end = size - 7; offset < end; offset += Long.BYTES) {
      to.setLong(offset, offset);
    }
  }

  private void setLongsDirect() {
    ByteBuffer to = direct;
    for (int index = 0, end = size - 7; index < end; index += Long.BYTES) {
      to.putLong(index, index);
    }
  }

  private void toByteArrayDirect() {
    byte[] copy = new byte[size];
    direct.get(0, copy);
    kept = copy;
  }

  private InputStream stream() {
    return new ByteArrayInputStream(bytes);
  }

  private void readChannel() throws IOException {
    ReadableByteChannel channel = Channels.newChannel(stream());
    for (direct.clear(); direct.hasRemaining(); ) {
      channel.read(direct);
    }
  }

  private record Stored(Path path, int size) {}

  private static Stored file(Scope scope) throws IOException {
    Path path = Files.write(Files.createTempFile("pinion-bench", null), new byte[scope.size]);
    scope.own(() -> Files.delete(path));
    return new Stored(path, scope.size);
  }

  private static void mapAndLoad(Stored file) throws IOException {
    try (HostMemoryBuffer mapped =
        HostMemoryBuffer.mapFile(file.path.toFile(), MapMode.READ_ONLY, 0, file.size)) {
      mapped.load();
    }
  }

  private static void mapAndLoadDirect(Stored file) throws IOException {
    try (FileChannel channel = FileChannel.open(file.path)) {
      MappedByteBuffer mapped = channel.map(MapMode.READ_ONLY, 0, file.size);
      Unmapper.free(mapped.load());
    }
  }
}
