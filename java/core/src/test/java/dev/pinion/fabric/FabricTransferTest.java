package dev.pinion.fabric;

import static dev.pinion.fabric.Pair.PATIENCE;
import static dev.pinion.fabric.Pair.assertFails;
import static dev.pinion.fabric.Pair.fill;
import static dev.pinion.testing.Bytes.MIB;
import static dev.pinion.testing.Checks.async;
import static dev.pinion.testing.Checks.eventually;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.fabric.Journal.Disconnected;
import dev.pinion.fabric.Journal.Done;
import dev.pinion.fabric.Journal.Failed;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PageableMemory;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.RequiresFabric;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.channels.FileChannel.MapMode;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

@RequiresFabric
@Timeout(30)
class FabricTransferTest {

  @ParameterizedTest
  @EnumSource
  void messagesKeepTheirBytesImmediatesAndWorkIds(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.left, 3 * MIB + 3);
      MemoryRegion target = pair.allocate(pair.right, 3 * MIB + 9);
      byte[] sent = fill(source);
      for (int length : new int[] {0, 1, 128, 129, 9001, 3 * MIB}) {
        pair.toLeft.postRecv(target, 5, 3 * MIB + 1, Long.MIN_VALUE + length, pair.atRight.type);
        pair.toRight.postSend(source, 3, length, -1L - length, ~length, pair.atLeft.type);
        assertEquals(
            new Done("receive", Long.MIN_VALUE + length, ~length, length), pair.atRight.next());
        assertEquals(new Done("send", -1L - length, 0, length), pair.atLeft.next());
        byte[] expected = new byte[(int) target.size()];
        System.arraycopy(sent, 3, expected, 5, length);
        assertArrayEquals(expected, Bytes.of(target.buffer()));
      }
      pair.toLeft.postEmptySend(1, Integer.MIN_VALUE, MessageType.IGNORED);
      pair.atLeft.assertQuiet();
      pair.toRight.postEmptyRecv(2, pair.atLeft.type);
      assertEquals(new Done("receive", 2, Integer.MIN_VALUE, 0), pair.atLeft.next());
    }
  }

  /** A socket left corked would hold each burst for 200 ms, and so pass the class's timeout. */
  @ParameterizedTest
  @EnumSource
  void aBurstGoesOutWhileItsHandlerStillWaits(Provider provider) throws Exception {
    int burst = 8;
    try (Pair pair = new Pair(provider)) {
      Semaphore arrived = new Semaphore(0);
      MessageType sendsBurst =
          MessageType.named("burst")
              .onReceive(
                  (endpoint, workId, immediate, length) -> {
                    for (int i = 0; i < burst; i++) {
                      endpoint.postEmptySend(0, i, MessageType.IGNORED);
                    }
                    arrived.acquireUninterruptibly();
                  });
      for (int round = 0; round < 200; round++) {
        pair.toRight.postEmptyRecv(0, sendsBurst);
        pair.toLeft.postEmptySend(0, 0, MessageType.IGNORED);
        for (int i = 0; i < burst; i++) {
          pair.toLeft.postEmptyRecv(round, pair.atRight.type);
          assertEquals(new Done("receive", round, i, 0), pair.atRight.next());
        }
        arrived.release();
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void writesAndReadsHitTheirOffsets(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.left, MIB);
      MemoryRegion copy = pair.allocate(pair.left, MIB + 7);
      MemoryRegion target = pair.allocate(pair.right, 2 * MIB);
      RemoteMemoryRegion remote = target.remote();
      assertEquals(provider == Provider.TCP_AS_HARDWARE, remote.base() != 0);
      byte[] written = fill(source);
      for (int length : new int[] {0, 8, MIB}) {
        pair.toRight.postWrite(source, 0, length, -2, remote, 4096, pair.atLeft.type, true, false);
        assertEquals(new Done("write", -2, 0, length), pair.atLeft.next());
        byte[] expected = new byte[2 * MIB];
        System.arraycopy(written, 0, expected, 4096, length);
        assertArrayEquals(expected, Bytes.of(target.buffer()));

        pair.toRight.postRead(copy, 7, length, -3, remote, 4096, pair.atLeft.type);
        assertEquals(new Done("read", -3, 0, length), pair.atLeft.next());
        assertTrue(Arrays.equals(written, 0, length, Bytes.of(copy.buffer()), 7, 7 + length));
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void inlineWritesAreCopiedAndUnsignaledOnesAreSilent(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      int count = 4 * pair.left.limits().sends();
      MemoryRegion bulk = pair.allocate(pair.left, 16 * MIB);
      MemoryRegion word = pair.allocate(pair.left, 4096);
      MemoryRegion target = pair.allocate(pair.right, 16 * MIB);
      RemoteMemoryRegion remote = target.remote();
      MessageType type = pair.atLeft.type;
      // The small writes queue up behind this one, while their source changes.
      pair.toRight.postWrite(bulk, 0, bulk.size(), 0, remote, 0, type, false, false);
      for (int i = 1; i <= count; i++) {
        word.buffer().setLong(0, i);
        pair.toRight.postWrite(word, 0, 8, i, remote, 8L * i, type, i == count, true);
      }
      assertEquals(new Done("write", count, 0, 8), pair.atLeft.next());
      pair.atLeft.assertQuiet();
      for (int i = 1; i <= count; i++) {
        assertEquals(i, target.buffer().getLong(8L * i));
      }
      long tooLong = pair.left.limits().inlineBytes() + 1;
      assertThrows(
          IllegalArgumentException.class,
          () -> pair.toRight.postWrite(word, 0, tooLong, 0, remote, 0, type, true, true));
    }
  }

  @ParameterizedTest
  @EnumSource
  void aFullQueuePushesBackAndLosesNothing(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.left, 64 << 10);
      MemoryRegion target = pair.allocate(pair.right, 64 << 10);
      pair.toRight.setPostTimeout(Duration.ofMillis(100));
      int[] sent = {0};
      assertFails(
          Reason.TIMED_OUT,
          "send queue for member 1 stayed full for 100 ms",
          () -> {
            for (; sent[0] < 100_000; sent[0]++) {
              pair.toRight.postSend(source, 0, source.size(), 0, sent[0], MessageType.IGNORED);
            }
          });
      pair.toRight.setPostTimeout(PATIENCE);
      CompletableFuture<Boolean> last =
          async(
              () -> {
                pair.toRight.postEmptySend(0, sent[0], MessageType.IGNORED);
                return true;
              });
      for (int i = 0; i <= sent[0]; i++) {
        pair.toLeft.postRecv(target, 0, target.size(), i, pair.atRight.type);
      }
      for (int i = 0; i <= sent[0]; i++) {
        assertEquals(
            new Done("receive", i, i, i < sent[0] ? source.size() : 0), pair.atRight.next());
      }
      last.get();

      for (int i = 0; i < pair.right.limits().receives(); i++) {
        pair.toLeft.postEmptyRecv(i, MessageType.IGNORED);
      }
      Thread.currentThread().interrupt();
      assertFails(
          Reason.INTERRUPTED, "room", () -> pair.toLeft.postEmptyRecv(0, MessageType.IGNORED));
      assertTrue(Thread.interrupted());
      pair.toLeft.setPostTimeout(Duration.ZERO);
      assertFails(
          Reason.TIMED_OUT,
          "receive queue",
          () -> pair.toLeft.postEmptyRecv(0, MessageType.IGNORED));
    }
  }

  @ParameterizedTest
  @EnumSource
  void aMessageThatIsTooLongFailsItsReceiveAndTheConnection(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      MemoryRegion source = pair.allocate(pair.left, 64);
      MemoryRegion target = pair.allocate(pair.right, 64);
      fill(source);
      pair.atRight.watch(pair.toLeft);
      pair.toLeft.postRecv(target, 0, 8, 1, pair.atRight.type);
      pair.toLeft.postEmptyRecv(2, pair.atRight.type);
      pair.toRight.postSend(source, 0, 64, 0, 0, MessageType.IGNORED);
      assertEquals(new Failed(1, Reason.TRUNCATED), pair.atRight.next());
      assertEquals(new Failed(2, Reason.DISCONNECTED), pair.atRight.next());
      assertEquals(new Disconnected(Reason.DISCONNECTED), pair.atRight.next());
      assertArrayEquals(new byte[56], Arrays.copyOfRange(Bytes.of(target.buffer()), 8, 64));
      assertFalse(pair.toLeft.isAlive());
      assertFails(
          Reason.DISCONNECTED,
          "longer",
          () -> pair.toLeft.postEmptySend(0, 0, MessageType.IGNORED));
      pair.atLeft.watch(pair.toRight);
      assertEquals(new Disconnected(Reason.DISCONNECTED), pair.atLeft.next());
    }
  }

  @ParameterizedTest
  @EnumSource
  void aClosedRegionOrAWrongSizeCannotBeWritten(Provider provider) throws Exception {
    for (boolean closed : new boolean[] {true, false}) {
      try (Pair pair = new Pair(provider);
          HostMemoryBuffer memory = HostMemoryBuffer.allocate(8192);
          HostMemoryBuffer half = memory.slice(0, 4096);
          MemoryRegion target = pair.right.register(half)) {
        memory.setMemory(0, 8192, (byte) 0);
        MemoryRegion source = pair.allocate(pair.left, 8);
        fill(source);
        RemoteMemoryRegion real = target.remote();
        RemoteMemoryRegion claimed = new RemoteMemoryRegion(1, real.base(), 8192, real.key());
        long offset = closed ? 0 : 4096;
        if (closed) {
          pair.toLeft.postRecv(target, 8, 8, 0, MessageType.IGNORED);
          target.close();
        }
        pair.toRight.postWrite(source, 0, 8, 7, claimed, offset, pair.atLeft.type, true, false);
        assertEquals(7, ((Failed) pair.atLeft.next()).workId());
        assertEquals(0, memory.getLong(offset));
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void memoryOutlivesItsRegionForAsLongAsAPeerCanTouchIt(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      long size = 64 * MIB;
      long before = PageableMemory.getUsedBytes();
      HostMemoryBuffer to = HostMemoryBuffer.allocateRaw(size);
      to.setLong(0, 0);
      MemoryRegion target = pair.right.register(to);
      RemoteMemoryRegion remote = target.remote();
      // A member's lock stands in for its being slow: the write begins, and cannot end.
      pair.toLeft.loop.enter();
      try (HostMemoryBuffer from = HostMemoryBuffer.allocateRaw(size);
          MemoryRegion source = pair.left.register(from)) {
        from.setLong(0, 1);
        pair.toRight.postWrite(source, 0, size, 1, remote, 0, pair.atLeft.type, true, false);
      } finally {
        pair.toRight.loop.enter();
        pair.toLeft.loop.leave();
      }
      try {
        eventually(() -> to.getLong(0) == 1);
        // By now the target's member has looked at its socket.
        Thread.sleep(150);
        to.close();
        target.close();
        pair.atLeft.assertQuiet();
        assertTrue(PageableMemory.getUsedBytes() - before > size * 3 / 2);
      } finally {
        pair.toRight.loop.leave();
      }
      assertEquals(new Done("write", 1, 0, size), pair.atLeft.next());
      while (PageableMemory.getUsedBytes() - before > size / 2) {
        Thread.sleep(1);
      }
      assertTrue(pair.toLeft.isAlive());
    }
  }

  @Test
  void badPostsThrowAndStartNothing() throws Exception {
    try (Pair pair = new Pair(Provider.TCP)) {
      MemoryRegion own = pair.allocate(pair.left, 100);
      MemoryRegion foreign = pair.allocate(pair.right, 100);
      RemoteMemoryRegion remote = foreign.remote();
      FabricEndpoint to = pair.toRight;
      MessageType type = pair.atLeft.type;
      Class<IndexOutOfBoundsException> outside = IndexOutOfBoundsException.class;
      for (long[] range :
          new long[][] {{-1, 1}, {1, -1}, {1, 100}, {101, 0}, {Long.MAX_VALUE, 2}}) {
        long at = range[0];
        long length = range[1];
        assertThrows(outside, () -> to.postSend(own, at, length, 0, 0, type));
        assertThrows(outside, () -> to.postRecv(own, at, length, 0, type));
        assertThrows(outside, () -> to.postWrite(own, at, length, 0, remote, 0, type, true, false));
        assertThrows(outside, () -> to.postWrite(own, 0, length, 0, remote, at, type, true, false));
        assertThrows(outside, () -> to.postRead(own, at, length, 0, remote, 0, type));
        assertThrows(outside, () -> to.postRead(own, 0, length, 0, remote, at, type));
      }
      assertThrows(IllegalArgumentException.class, () -> to.postSend(foreign, 0, 1, 0, 0, type));
      assertThrows(
          IllegalArgumentException.class, () -> to.postRead(own, 0, 1, 0, own.remote(), 0, type));
      assertThrows(NullPointerException.class, () -> to.postEmptySend(0, 0, null));
      assertThrows(IllegalArgumentException.class, () -> pair.left.allocate(0));
      own.close();
      assertThrows(IllegalStateException.class, () -> to.postSend(own, 0, 1, 0, 0, type));
      assertThrows(IllegalStateException.class, own::remote);
      pair.atLeft.assertQuiet();
      assertTrue(to.isAlive());
    }
  }

  @Test
  void aReadOnlyFileIsRegisteredAsItIs(@TempDir Path temp) throws Exception {
    byte[] content = {1, 2, 3, 4, 5};
    Path file = Files.write(temp.resolve("file"), content);
    try (Pair pair = new Pair(Provider.TCP);
        HostMemoryBuffer mapped = HostMemoryBuffer.mapFile(file.toFile(), MapMode.READ_ONLY, 0, 5);
        MemoryRegion source = pair.left.register(mapped)) {
      MemoryRegion target = pair.allocate(pair.right, 5);
      assertThrows(
          IllegalArgumentException.class,
          () -> pair.toRight.postRecv(source, 0, 5, 0, pair.atLeft.type));
      pair.toLeft.postRead(target, 0, 5, 1, source.remote(), 0, pair.atRight.type);
      assertEquals(new Done("read", 1, 0, 5), pair.atRight.next());
      assertArrayEquals(content, Bytes.of(target.buffer()));
      MemoryRegion copy = pair.allocate(pair.right, 5);
      pair.toRight.postWrite(source, 0, 5, 3, copy.remote(), 0, pair.atLeft.type, true, false);
      assertEquals(new Done("write", 3, 0, 5), pair.atLeft.next());
      assertArrayEquals(content, Bytes.of(copy.buffer()));
      pair.toLeft.postWrite(target, 0, 5, 2, source.remote(), 0, pair.atRight.type, true, false);
      assertEquals(new Failed(2, Reason.DISCONNECTED), pair.atRight.next());
    }
  }

  @Test
  void threadsShareAnEndpointAndAHandlerThatThrowsStopsNothing() throws Exception {
    try (Pair pair = new Pair(Provider.TCP)) {
      MessageType throwing =
          MessageType.named("throwing")
              .onSend(
                  (endpoint, workId, immediate, length) -> {
                    throw new IllegalStateException("expected by the test");
                  });
      List<CompletableFuture<Boolean>> senders = new ArrayList<>();
      for (int t = 0; t < 4; t++) {
        int thread = t;
        senders.add(
            async(
                () -> {
                  for (int i = 0; i < 2000; i++) {
                    pair.toRight.postEmptySend(
                        0, 4 * i + thread, i + thread == 0 ? throwing : pair.atLeft.type);
                  }
                  return true;
                }));
      }
      for (int i = 0; i < 8000; i++) {
        pair.toLeft.postEmptyRecv(i, pair.atRight.type);
      }
      int[] next = new int[4];
      for (int i = 0; i < 8000; i++) {
        Done done = (Done) pair.atRight.next();
        assertEquals(i, done.workId());
        assertEquals(next[done.immediate() % 4]++, done.immediate() / 4);
      }
      for (int i = 1; i < 8000; i++) {
        assertEquals(new Done("send", 0, 0, 0), pair.atLeft.next());
      }
      senders.forEach(CompletableFuture::join);
    }
  }

  @Test
  void aRemoteRegionCanBeSerialized() throws Exception {
    RemoteMemoryRegion region = new RemoteMemoryRegion(-7, 1L << 46, 1L << 33, -2);
    assertEquals(region, RemoteMemoryRegion.fromBytes(region.toBytes()));
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
      out.writeObject(region);
    }
    assertEquals(
        region, new ObjectInputStream(new ByteArrayInputStream(bytes.toByteArray())).readObject());
    assertThrows(IllegalArgumentException.class, () -> RemoteMemoryRegion.fromBytes(new byte[27]));
    assertThrows(IllegalArgumentException.class, () -> RemoteMemoryRegion.fromBytes(new byte[28]));
    assertThrows(IllegalArgumentException.class, () -> new RemoteMemoryRegion(0, -4, 8, 0));
  }
}
