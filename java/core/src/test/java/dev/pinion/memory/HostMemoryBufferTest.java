package dev.pinion.memory;

import static dev.pinion.testing.Bytes.GIB;
import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.failsWith;
import static dev.pinion.testing.Checks.inParallel;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Bytes;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.MemoryHandle;
import java.io.ByteArrayInputStream;
import java.io.EOFException;
import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.nio.channels.FileChannel.MapMode;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

class HostMemoryBufferTest {
  @Test
  void valuesAreNativeOrderAtAnyOffset() {
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(32)) {
      buffer.setByte(0, (byte) -7);
      buffer.setShort(1, (short) -300);
      buffer.setInt(3, 0x01020304);
      buffer.setLong(7, Long.MIN_VALUE + 5);
      buffer.setFloat(15, 1.5f);
      buffer.setDouble(19, -2.25);
      buffer.setBoolean(31, true);
      assertEquals(
          List.of((byte) -7, (short) -300, 0x01020304, Long.MIN_VALUE + 5, 1.5f, -2.25, true),
          List.of(
              buffer.getByte(0),
              buffer.getShort(1),
              buffer.getInt(3),
              buffer.getLong(7),
              buffer.getFloat(15),
              buffer.getDouble(19),
              buffer.getBoolean(31)));
      ByteBuffer view = buffer.asByteBuffer(3, 4);
      assertEquals(ByteOrder.nativeOrder(), view.order());
      assertEquals(0x01020304, view.getInt());
      assertEquals(4, buffer.getByte(3));
    }
  }

  @Test
  void arraysCountInElementsAndOffsetsInBytes() {
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(64)) {
      buffer.setShorts(1, new short[] {1, 2, 3}, 1, 2);
      buffer.setInts(5, new int[] {4, 5, 6}, 1, 2);
      buffer.setLongs(13, new long[] {7, 8, 9}, 1, 2);
      buffer.setFloats(29, new float[] {1, 2}, 1, 1);
      buffer.setDoubles(33, new double[] {3, 4}, 1, 1);
      int[] ints = new int[3];
      long[] longs = new long[3];
      buffer.getInts(ints, 1, 5, 2);
      buffer.getLongs(longs, 0, 13, 2);
      assertArrayEquals(new int[] {0, 5, 6}, ints);
      assertArrayEquals(new long[] {8, 9, 0}, longs);
      assertEquals(
          List.of((short) 3, 2f, 4d),
          List.of(buffer.getShort(3), buffer.getFloat(29), buffer.getDouble(33)));
    }
  }

  @Test
  void badRangesAreRefused() {
    try (HostMemoryBuffer buffer = Bytes.host(Bytes.repeated(1, 16))) {
      for (long offset : new long[] {-1, 9, 16, 1L << 32, Long.MAX_VALUE, Long.MIN_VALUE}) {
        List<Executable> calls =
            List.of(
                () -> buffer.getLong(offset),
                () -> buffer.setLong(offset, 0),
                () -> buffer.setBytes(offset, new byte[8], 0, 8),
                () -> buffer.setBytes(0, new byte[16], offset, 8),
                () -> buffer.setLongs(0, new long[2], 0, offset),
                () -> buffer.setInts(0, new int[10], offset, 2),
                () -> buffer.getLongs(new long[1], 0, offset, 1),
                () -> buffer.setMemory(offset, 8, (byte) 0),
                () -> buffer.copyFromHostBuffer(0, buffer, offset, 8),
                () -> buffer.slice(8, offset),
                () -> buffer.asByteBuffer(offset, 8));
        calls.forEach(call -> assertThrows(IndexOutOfBoundsException.class, call));
      }
      assertArrayEquals(Bytes.repeated(1, 16), Bytes.of(buffer));
      assertEquals(1, buffer.getRefCount());
    }
    failsWith(IllegalArgumentException.class, "negative", () -> HostMemoryBuffer.allocateRaw(-1));
    failsWith(
        OutOfMemoryError.class,
        "Could not allocate native memory: ",
        () -> HostMemoryBuffer.allocateRaw(Long.MAX_VALUE));
  }

  @Test
  void anEmptyBufferHasAddressZero() {
    try (HostMemoryBuffer empty = HostMemoryBuffer.allocate(0);
        HostMemoryBuffer slice = empty.slice(0, 0)) {
      assertEquals(0, empty.getAddress());
      assertEquals(0, slice.asByteBuffer().capacity());
      assertArrayEquals(new byte[0], Bytes.of(slice));
      assertThrows(IndexOutOfBoundsException.class, () -> empty.getByte(0));
    }
  }

  @Test
  void slicesKeepTheirParentAndReportEachClose() {
    List<Integer> counts = new ArrayList<>();
    HostMemoryBuffer parent = Bytes.host(new byte[] {0, 1, 2, 3, 4});
    assertNull(parent.setEventHandler(counts::add));
    HostMemoryBuffer slice = parent.slice(1, 4);
    HostMemoryBuffer nested = slice.slice(1, 2);
    assertNull(slice.getEventHandler());
    parent.close();
    slice.close();
    assertArrayEquals(new byte[] {2, 3}, Bytes.of(nested));
    nested.close();
    failsWith(
        IllegalStateException.class,
        "Close called too many times HostMemoryBuffer{address=0x",
        parent::close);
    assertEquals(List.of(1, 0, -1), counts);
    assertEquals(5, parent.getLength());
    List<Executable> uses =
        List.of(
            () -> parent.getByte(0),
            () -> nested.setByte(0, (byte) 1),
            parent::incRefCount,
            () -> parent.slice(0, 1),
            parent::asByteBuffer);
    uses.forEach(use -> failsWith(IllegalStateException.class, "is closed", use));
  }

  @Test
  void anyNumberOfLeakedSlicesLetGoOfTheirParent() {
    try (HostMemoryBuffer parent = HostMemoryBuffer.allocateRaw(8)) {
      List<HostMemoryBuffer> slices = new ArrayList<>();
      for (int i = 0; i < 50_000; i++) {
        slices.add(parent.slice(0, 8));
        slices.get(i).noWarnLeakExpected();
      }
      IntStream.range(0, 10_000).forEach(i -> slices.get(5 * i).close());
      assertEquals(40_001, parent.getRefCount());
      slices.clear();
      eventually(
          () -> {
            System.gc();
            return parent.getRefCount() == 1;
          });
    }
  }

  @Test
  void copiesMayOverlapAndStreamsMustBeLongEnough() throws IOException {
    byte[] bytes = Bytes.random(300_000);
    try (HostMemoryBuffer buffer = HostMemoryBuffer.allocate(300_001)) {
      buffer.copyFromStream(0, new ByteArrayInputStream(bytes), bytes.length);
      buffer.copyFromHostBuffer(1, buffer, 0, bytes.length);
      try (HostMemoryBuffer copy = buffer.sliceWithCopy(1, bytes.length)) {
        buffer.setMemory(0, buffer.getLength(), (byte) 9);
        assertArrayEquals(bytes, Bytes.of(copy));
      }
      assertArrayEquals(Bytes.repeated(9, 300_001), Bytes.of(buffer));
      assertThrows(
          EOFException.class,
          () -> buffer.copyFromStream(0, new ByteArrayInputStream(bytes), 300_001));
    }
  }

  @Test
  void copiesAndFillsOfEveryLengthActAsOnAnArray() {
    Random random = new Random(1);
    byte[] model = Bytes.random(200_000);
    try (HostMemoryBuffer whole = Bytes.host(model);
        HostMemoryBuffer slice = whole.slice(5, model.length - 5)) {
      for (int step = 0; step < 300; step++) {
        int length = random.nextInt(1 << random.nextInt(18));
        int from = random.nextInt(64);
        int to = random.nextInt(64);
        if (step % 3 == 0) {
          slice.setMemory(to, length, (byte) step);
          Arrays.fill(model, 5 + to, 5 + to + length, (byte) step);
        } else {
          slice.setBytes(from, Bytes.random(length, step), 0, length);
          System.arraycopy(Bytes.random(length, step), 0, model, 5 + from, length);
          whole.copyFromHostBuffer(to, slice, from, length);
          System.arraycopy(model, 5 + from, model, to, length);
        }
        assertArrayEquals(model, Bytes.of(whole));
      }
    }
  }

  @Test
  void buffersMayBeLargerThanTwoGibibytes() {
    try (HostMemoryBuffer huge = HostMemoryBuffer.allocateRaw(5 * GIB)) {
      long boundary = GIB - huge.getAddress() % GIB;
      for (long edge : new long[] {boundary, boundary + GIB, GIB, 2 * GIB, 4 * GIB, 5 * GIB - 16}) {
        for (long offset = Math.max(0, edge - 10); offset < edge + 2; offset++) {
          huge.setLong(offset, ~offset);
          try (HostMemoryBuffer slice = huge.slice(offset, 8)) {
            assertEquals(~offset, slice.getLong(0));
            assertEquals(
                ~offset, ByteBuffer.wrap(Bytes.of(slice)).order(ByteOrder.nativeOrder()).getLong());
          }
          assertEquals(~offset, huge.asByteBuffer(offset, 8).getLong());
          assertEquals(~offset, huge.getLong(offset));
          long[] longs = {0, offset};
          huge.setLongs(offset, longs, 1, 1);
          huge.getLongs(longs, 0, offset, 1);
          assertEquals(List.of(offset, offset), List.of(longs[0], huge.getLong(offset)));
        }
      }
      huge.asByteBuffer(GIB, Integer.MAX_VALUE).put(Integer.MAX_VALUE - 1, (byte) 5);
      assertEquals(5, huge.getByte(3 * GIB - 2));
      assertThrows(IndexOutOfBoundsException.class, huge::asByteBuffer);
    }
  }

  @Test
  void filesMapAtAnyOffset(@TempDir Path folder) throws IOException {
    byte[] bytes = Bytes.random(20_000);
    File file = Files.write(folder.resolve("some data"), bytes).toFile();
    try (HostMemoryBuffer writable =
            HostMemoryBuffer.mapFile(file, MapMode.READ_WRITE, 4099, 9000);
        HostMemoryBuffer readOnly = HostMemoryBuffer.mapFile(file, MapMode.READ_ONLY, 4099, 9000);
        HostMemoryBuffer slice = readOnly.slice(1, 8)) {
      readOnly.load();
      assertArrayEquals(Arrays.copyOfRange(bytes, 4099, 13_099), Bytes.of(readOnly));
      writable.setLong(1, 77);
      assertEquals(77, slice.getLong(0));
      assertEquals(77, Files.readAllBytes(file.toPath())[4100]);
      assertThrows(ReadOnlyBufferException.class, () -> slice.setByte(0, (byte) 1));
      assertThrows(ReadOnlyBufferException.class, () -> readOnly.setLongs(0, new long[1], 0, 1));
      failsWith(IllegalArgumentException.class, "read-only", () -> slice.setMemory(0, 1, (byte) 1));
      Files.write(file.toPath(), new byte[1]);
      failsWith(IllegalStateException.class, "truncated", () -> Bytes.of(readOnly));
    }
    failsWith(
        IOException.class,
        "pass its end",
        () -> HostMemoryBuffer.mapFile(file, MapMode.READ_ONLY, 0, 2));
    failsWith(
        IOException.class,
        "absent",
        () -> HostMemoryBuffer.mapFile(new File("absent"), MapMode.READ_ONLY, 0, 2));
    assertThrows(
        UnsupportedOperationException.class,
        () -> HostMemoryBuffer.mapFile(file, MapMode.PRIVATE, 0, 1));
  }

  @Test
  void aFileMayBeLargerThanMemory(@TempDir Path folder) throws IOException {
    File file = folder.resolve("sparse").toFile();
    long size = 900 * GIB;
    try (RandomAccessFile sparse = new RandomAccessFile(file, "rw")) {
      sparse.seek(size - 1);
      sparse.write(7);
    }
    for (MapMode mode : List.of(MapMode.READ_ONLY, MapMode.READ_WRITE)) {
      try (HostMemoryBuffer mapped = HostMemoryBuffer.mapFile(file, mode, 0, size)) {
        assertEquals(7, mapped.getByte(size - 1));
      }
    }
  }

  @Test
  void aViewOutlivesItsBufferHarmlessly() {
    HostMemoryBuffer buffer = HostMemoryBuffer.allocateRaw(100 * MIB);
    ByteBuffer view = buffer.asByteBuffer().putLong(50 * MIB, 1);
    buffer.close();
    assertEquals(0, view.getLong(50 * MIB), "the pages went back to the system");
  }

  @Test
  void aLateWriteMeetsNoReadOnlyPage(@TempDir Path folder) throws IOException {
    File file = Files.write(folder.resolve("data"), new byte[4096]).toFile();
    ByteBuffer view;
    try (HostMemoryBuffer writable = HostMemoryBuffer.mapFile(file, MapMode.READ_WRITE, 0, 4096)) {
      view = writable.asByteBuffer();
    }
    try (HostMemoryBuffer readOnly = HostMemoryBuffer.mapFile(file, MapMode.READ_ONLY, 0, 4096)) {
      view.put(0, (byte) 1);
      assertEquals(0, readOnly.getByte(0));
    }
  }

  @Test
  void aViewKeepsTransportMemoryMapped() throws InterruptedException {
    ByteBuffer view;
    try (Context context = Context.create();
        MemoryHandle memory = context.allocate(8 * MIB)) {
      view = ((HostMemoryBuffer) memory.buffer()).asByteBuffer().put(4 * MIB, (byte) 6);
    }
    System.gc();
    Thread.sleep(200);
    assertEquals(6, view.get(4 * MIB));
  }

  @Test
  void aFarWindowKeepsTransportMemoryMapped() throws InterruptedException {
    long far = GIB + 8L;
    ByteBuffer window;
    long address;
    try (Context context = Context.create();
        MemoryHandle memory = context.allocate(far + Long.BYTES)) {
      HostMemoryBuffer buffer = (HostMemoryBuffer) memory.buffer();
      buffer.setLong(far, 6);
      assertEquals(6, buffer.asByteBuffer(far, Long.BYTES).getLong());
      address = buffer.getAddress() + far;
      window = buffer.windowAt(far, Long.BYTES);
    }
    System.gc();
    Thread.sleep(200);
    assertEquals(6, window.getLong(Windows.index(address)));
  }

  @Test
  void racingUsesAndClosesOnlyThrow() throws Exception {
    long before = PageableMemory.getUsedBytes();
    AtomicReferenceArray<HostMemoryBuffer> shared = new AtomicReferenceArray<>(4);
    IntStream.range(0, 4).forEach(i -> shared.set(i, HostMemoryBuffer.allocateRaw(8)));
    inParallel(
        8,
        thread -> {
          Random random = new Random(thread);
          for (int i = 0; i < 20_000; i++) {
            HostMemoryBuffer buffer = shared.get(random.nextInt(4));
            try {
              switch (random.nextInt(4)) {
                case 0 ->
                    shared
                        .getAndSet(
                            random.nextInt(4),
                            HostMemoryBuffer.allocateRaw(8 << random.nextInt(14)))
                        .close();
                case 1 -> buffer.setLong(buffer.getLength() - 8, i);
                case 2 -> buffer.setMemory(0, buffer.getLength(), (byte) i);
                default -> buffer.slice(0, 8).close();
              }
            } catch (IllegalStateException | IndexOutOfBoundsException closedMeanwhile) {
              assertEquals(0, buffer.getRefCount());
            }
          }
        });
    IntStream.range(0, 4).forEach(i -> shared.get(i).close());
    assertTrue(PageableMemory.getUsedBytes() <= before);
  }

  @Test
  void subclassesBringTheirOwnMemory() {
    AtomicInteger cleaned = new AtomicInteger();
    MemoryBuffer.MemoryBufferCleaner cleaner =
        new MemoryBuffer.MemoryBufferCleaner() {
          @Override
          protected boolean cleanImpl(boolean logErrorIfNotClean) {
            return cleaned.getAndIncrement() == 0;
          }

          @Override
          public boolean isClean() {
            return cleaned.get() > 0;
          }
        };
    try (HostMemoryBuffer memory = Bytes.host(Bytes.random(9));
        MemoryBuffer own =
            new MemoryBuffer(memory.getAddress(), 9, cleaner) {
              @Override
              public MemoryBuffer slice(long offset, long len) {
                throw new UnsupportedOperationException();
              }
            }) {
      assertArrayEquals(Bytes.random(9), Bytes.of(own));
      assertEquals(0, cleaned.get());
    }
    assertEquals(1, cleaned.get());
  }
}
