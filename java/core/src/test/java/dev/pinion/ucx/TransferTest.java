package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.memory.Cuda;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Every kind of transfer, on host memory, in every way of driving a worker. */
class TransferTest {
  private static final int[] SIZES = {0, 1, 8, 100, 1000, 8191, 8192, 100_000, 3 << 20};

  @ParameterizedTest
  @EnumSource
  void everyKindOfTransferCarriesEverySize(Pair.Kind kind) {
    try (Pair pair = kind.open();
        PinnedPool pool = PinnedPool.builder(8 << 20).build()) {
      for (int size : SIZES) {
        byte[] data = Bytes.random(size);
        try (HostMemoryBuffer pageable = Bytes.host(data);
            HostMemoryBuffer pinned = pool.allocate(size)) {
          exchange(pair, data, pageable, pinned);
          exchange(pair, data, pinned, pageable);
        }
      }
      List<String> transports = pair.client.transports();
      assertEquals(
          kind != Pair.Kind.TCP,
          transports.contains("sysv") || transports.contains("posix"),
          "" + transports);
      eventually(() -> pool.getStatistics().usedBytes() == 0);
      assertEquals(0, pair.clientWorker.inflightRequests() + pair.serverWorker.inflightRequests());
    }
  }

  /** Moves {@code data}, which {@code from} holds, into {@code to} in every way there is. */
  static void exchange(Pair pair, byte[] data, MemoryBuffer from, MemoryBuffer to) {
    clear(to);
    Request<Void> sent = pair.client.tagSend(from, TAG);
    assertEquals(new TagInfo(TAG, data.length), pair.await(pair.server.tagRecv(to, TAG)));
    pair.await(sent);
    assertArrayEquals(data, Bytes.of(to), "tag");

    clear(to);
    Request<Void> streamed = pair.server.streamRecv(to);
    pair.await(pair.client.streamSend(from));
    pair.await(streamed);
    assertArrayEquals(data, Bytes.of(to), "stream");

    pair.await(pair.client.amSend(from));
    try (AmMessage message = pair.await(pair.server.amRecv())) {
      assertArrayEquals(data, Bytes.of(message.buffer()), "active message");
      assertEquals(from instanceof HostMemoryBuffer, message.buffer() instanceof HostMemoryBuffer);
    }

    sent = pair.client.tagMultiSend(List.of(from, from), TAG);
    List<MemoryBuffer> frames = pair.await(pair.server.tagMultiRecv(TAG));
    pair.await(sent);
    assertEquals(2, frames.size());
    for (MemoryBuffer frame : frames) {
      assertArrayEquals(data, Bytes.of(frame), "frame");
      assertEquals(from instanceof HostMemoryBuffer, frame instanceof HostMemoryBuffer);
      frame.close();
    }

    if (data.length > 0) {
      clear(to);
      try (MemoryHandle target = pair.context.register(to);
          RemoteKey key = RemoteKey.fromBytes(target.remoteKey().toBytes())) {
        pair.await(pair.client.memPut(from, key, 0));
        pair.await(pair.client.flush());
        assertArrayEquals(data, Bytes.of(to), "put");
        clear(from);
        pair.await(pair.client.memGet(from, key, 0));
        assertArrayEquals(data, Bytes.of(from), "get");
      }
    }
  }

  private static void clear(MemoryBuffer buffer) {
    if (buffer instanceof HostMemoryBuffer host) {
      host.setMemory(0, host.getLength(), (byte) 0);
    } else if (buffer.getLength() > 0) {
      Cuda.memset(buffer.getAddress(), (byte) 0, buffer.getLength());
    }
  }

  @Test
  void rangesSlicesArraysAndByteBuffersUseJustTheirBytes() {
    byte[] data = Bytes.random(100);
    try (Pair pair = new Pair();
        HostMemoryBuffer whole = Bytes.host(data);
        HostMemoryBuffer slice = whole.slice(10, 50)) {
      byte[] array = new byte[30];
      pair.client.tagSend(slice, 5, 20, TAG);
      assertEquals(20, pair.await(pair.server.tagRecv(array, TAG)).length());
      assertArrayEquals(Arrays.copyOf(Arrays.copyOfRange(data, 15, 35), 30), array);

      ByteBuffer direct = ByteBuffer.allocateDirect(40).position(8).limit(18);
      pair.client.streamSend(ByteBuffer.wrap(data, 3, 10).asReadOnlyBuffer());
      pair.await(pair.server.streamRecv(direct));
      assertEquals(ByteBuffer.wrap(data, 3, 10), direct);

      ByteBuffer heap = ByteBuffer.allocate(40).position(4).slice().position(6);
      pair.client.tagSend(direct, TAG);
      pair.await(pair.server.tagRecv(heap, TAG));
      assertEquals(direct, heap.limit(16));

      assertThrows(IndexOutOfBoundsException.class, () -> pair.client.tagSend(slice, 40, 11, TAG));
      assertThrows(IndexOutOfBoundsException.class, () -> pair.server.tagRecv(slice, -1, 1, TAG));
      assertThrows(
          ReadOnlyBufferException.class, () -> pair.server.tagRecv(direct.asReadOnlyBuffer(), TAG));
      HostMemoryBuffer closed = Bytes.host(data);
      closed.close();
      assertThrows(IllegalStateException.class, () -> pair.client.tagSend(closed, TAG));
    }
  }

  @Test
  void masksProbesAndReservationsFindTheOldestMatch() {
    try (Pair pair = new Pair()) {
      Worker worker = pair.serverWorker;
      assertTrue(worker.tagProbe(TAG, TagMask.ANY).isEmpty());
      pair.client.tagSend(Bytes.random(3), Tag.of(0x105));
      pair.client.tagSend(Bytes.random(20_000), Tag.of(0x206));
      pair.client.tagSend(Bytes.random(5), Tag.of(0x207));
      pair.client.tagSend(Bytes.random(6), Tag.of(-1));
      eventually(() -> worker.tagProbe(Tag.of(-1), TagMask.FULL).isPresent());

      TagMessage reserved = worker.tagReserve(Tag.of(0x200), TagMask.of(0xf00)).orElseThrow();
      assertEquals(new TagInfo(Tag.of(0x206), 20_000), reserved.info());
      TagInfo next = pair.await(worker.tagRecv(new byte[9], Tag.of(0x200), TagMask.of(0xf00)));
      assertEquals(new TagInfo(Tag.of(0x207), 5), next);

      byte[] large = new byte[20_000];
      assertThrows(IllegalArgumentException.class, () -> reserved.receive(ByteBuffer.allocate(8)));
      pair.await(reserved.receive(ByteBuffer.wrap(large)));
      assertArrayEquals(Bytes.random(20_000), large);
      assertThrows(IllegalStateException.class, () -> reserved.receive(ByteBuffer.wrap(large)));

      worker.tagReserve(TAG, TagMask.ANY).orElseThrow().close();
      assertEquals(6, worker.tagProbe(TAG, TagMask.ANY).orElseThrow().length());
    }
  }

  @Test
  void aLongerMessageFailsItsReceiveAndNothingElse() {
    try (Pair pair = new Pair()) {
      for (int size : new int[] {9, 50_000}) {
        pair.client.tagSend(Bytes.random(size), TAG);
        String text =
            assertThrows(
                    MessageTruncatedException.class,
                    () -> pair.await(pair.server.tagRecv(new byte[8], TAG)))
                .getMessage();
        assertEquals("a message of " + size + " bytes does not fit a buffer of 8", text);
      }
      assertTrue(pair.server.isAlive());
    }
  }

  @Test
  void aStreamIsCutWhereverTheReceiverLikes() {
    byte[] data = Bytes.random(200_000);
    try (Pair pair = new Pair()) {
      byte[] read = new byte[data.length];
      Request<Void> cancelled = pair.server.streamRecv(new byte[4]);
      cancelled.cancel();
      assertThrows(CanceledException.class, () -> pair.await(cancelled));
      Request<Void> early = pair.server.streamRecv(ByteBuffer.wrap(read, 0, 30_001));
      for (int at = 0; at < data.length; at += 12_500) {
        pair.await(pair.client.streamSend(ByteBuffer.wrap(data, at, 12_500)));
      }
      pair.await(early);
      pair.await(pair.server.streamRecv(ByteBuffer.wrap(read, 30_001, 2)));
      pair.await(pair.server.streamRecv(ByteBuffer.wrap(read, 30_003, data.length - 30_003)));
      assertArrayEquals(data, read);
      assertEquals(0, pair.serverWorker.unclaimedBytes());
    }
  }

  @Test
  void overlappingMultiFrameMessagesOnOneTagStayApart() {
    int[] counts = {0, 1, 100, 101, 250};
    try (Pair pair = new Pair()) {
      Request<?> head = pair.server.tagMultiRecv(TAG);
      Request<?> queued = pair.server.tagMultiRecv(TAG);
      var receives = Pair.times(counts.length, i -> pair.server.tagMultiRecv(TAG));
      queued.cancel();
      head.cancel();
      assertThrows(
          CanceledException.class, () -> Request.awaitAll(List.of(head, queued), Pair.PATIENCE));
      for (int count : counts) {
        List<HostMemoryBuffer> frames = Pair.times(count, i -> Bytes.host(Bytes.random(i * 93)));
        pair.client.tagMultiSend(frames, TAG);
        frames.forEach(MemoryBuffer::close);
      }
      for (int message = 0; message < counts.length; message++) {
        List<MemoryBuffer> frames = pair.await(receives.get(message));
        assertEquals(counts[message], frames.size());
        for (int i = 0; i < frames.size(); i++) {
          assertArrayEquals(Bytes.random(i * 93), Bytes.of(frames.get(i)));
          frames.get(i).close();
        }
      }
    }
  }

  @Test
  void putsAndGetsStayInsideTheKey() {
    byte[] guarded = Bytes.random(300);
    try (Pair pair = new Pair();
        Pair other = new Pair();
        HostMemoryBuffer whole = Bytes.host(guarded);
        HostMemoryBuffer middle = whole.slice(100, 100);
        MemoryHandle target = pair.context.register(middle)) {
      RemoteKey key = target.remoteKey();
      assertEquals(List.of(middle.getAddress(), 100L), List.of(key.baseAddress(), key.size()));
      for (long offset : new long[] {93, 100, -1, Long.MAX_VALUE, Long.MIN_VALUE}) {
        assertThrows(
            IndexOutOfBoundsException.class, () -> pair.client.memPut(new byte[8], key, offset));
        assertThrows(
            IndexOutOfBoundsException.class, () -> pair.client.memGet(new byte[8], key, offset));
      }
      byte[] bytes = key.toBytes();
      assertThrows(
          InvalidParamException.class,
          () -> RemoteKey.fromBytes(Arrays.copyOf(bytes, bytes.length - 1)));
      bytes[bytes.length - 3]++;
      assertThrows(InvalidParamException.class, () -> RemoteKey.fromBytes(bytes));

      byte[] last = new byte[8];
      other.await(other.client.memGet(last, key, 92));
      assertArrayEquals(Arrays.copyOfRange(guarded, 192, 200), last);
      key.close();
      assertThrows(IllegalStateException.class, () -> pair.client.memPut(new byte[8], key, 0));
      pair.await(pair.clientWorker.flush());
      assertArrayEquals(guarded, Bytes.of(whole));
    }
  }

  @Test
  void memoryThatUcxAllocatesOutlivesItsHandleWhileABufferHoldsIt() {
    try (Pair pair = new Pair()) {
      MemoryHandle handle = pair.context.allocate(4096);
      MemoryBuffer view = handle.buffer().slice(8, 16);
      pair.client.memPut(Bytes.random(16), handle.remoteKey(), 8);
      pair.await(pair.client.flush());
      handle.close();
      assertThrows(IllegalStateException.class, handle::remoteKey);
      assertArrayEquals(Bytes.random(16), Bytes.of(view));
      view.close();
    }
  }

  @Test
  void aPinnedPoolIsRegisteredOnceAndReleasedWithIt() {
    try (Pair pair = new Pair()) {
      try (PinnedPool pool = PinnedPool.builder(1 << 20).build()) {
        for (int i = 0; i < 5; i++) {
          try (HostMemoryBuffer from = pool.allocate(100_000 + i);
              HostMemoryBuffer to = pool.allocate(200_000)) {
            Request.awaitAll(List.of(pair.client.tagSend(from, TAG), pair.server.tagRecv(to, TAG)));
          }
        }
        assertEquals(1, pair.context.registeredPools());
      }
      eventually(() -> pair.context.registeredPools() == 0);
    }
  }

  @Test
  void aMissingFeatureIsNamed() {
    try (Pair pair = new Pair(Context.builder().features(Feature.TAG), worker -> worker)) {
      assertFalse(pair.context.features().contains(Feature.AM));
      assertTrue(
          assertThrows(UnsupportedException.class, pair.server::amRecv)
              .getMessage()
              .contains("Feature.AM"));
      assertThrows(UnsupportedException.class, () -> pair.client.amSend(new byte[1]));
      assertThrows(UnsupportedException.class, () -> pair.client.streamSend(new byte[1]));
      assertThrows(UnsupportedException.class, () -> pair.context.allocate(8));
      pair.client.tagSend(new byte[1], TAG);
      assertEquals(1, pair.await(pair.server.tagRecv(new byte[1], TAG)).length());
    }
  }
}
