package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.testing.Checks.failsWith;
import static dev.pinion.ucx.Pair.PATIENCE;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Bytes;
import java.util.Optional;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Keys that outlive their memory handles. The pool has room for one buffer, and so reuses it. */
class RevocationTest {
  private static final int SIZE = 1 << 20;
  private static final byte[] LATE = Bytes.repeated(1, SIZE);
  private static final byte[] NEXT = Bytes.repeated(2, SIZE);

  private final PinnedPool pool = PinnedPool.builder(SIZE).build();

  @AfterEach
  void closePool() {
    assertEquals(0, pool.getStatistics().usedBytes());
    pool.close();
  }

  private MemoryHandle expose(Context context) {
    try (HostMemoryBuffer buffer = pool.tryAllocate(SIZE)) {
      return context.register(buffer);
    }
  }

  private boolean isFree() {
    return pool.getStatistics().usedBytes() == 0;
  }

  private void assertRefused(Pair pair, RemoteKey key) {
    try (HostMemoryBuffer next = pool.tryAllocate(SIZE)) {
      next.setBytes(0, NEXT, 0, SIZE);
      Request<?> put = pair.client.memPut(LATE, key, 0);
      failsWith(InvalidAddressException.class, "is closed", () -> pair.await(put));
      Request<?> get = pair.client.memGet(new byte[1], key, 0);
      failsWith(InvalidAddressException.class, "is closed", () -> pair.await(get));
      pair.await(pair.client.flush());
      assertArrayEquals(NEXT, Bytes.of(next));
    }
  }

  @ParameterizedTest
  @EnumSource
  void aKeyFailsOnceItsHandleIsClosedWhetherOrNotItHasBeenUsed(Pair.Kind kind) {
    try (Pair pair = kind.open()) {
      MemoryHandle handle = expose(pair.context);
      RemoteKey used = handle.remoteKey();
      RemoteKey unused = handle.remoteKey();
      pair.await(pair.client.memPut(LATE, used, 0));
      handle.close();
      pair.driveUntil(this::isFree);
      assertRefused(pair, used);
      assertRefused(pair, unused);
    }
  }

  @Test
  void aWorkerRefusesItsOwnClosedKeysToo() {
    try (Context context = Context.create();
        Worker worker = context.createWorker()) {
      for (boolean detectFailure : new boolean[] {true, false}) {
        Endpoint self = worker.connect(worker.address(), detectFailure);
        MemoryHandle handle = expose(context);
        RemoteKey key = handle.remoteKey();
        handle.close();
        Request<?> put = self.memPut(LATE, key, 0);
        failsWith(InvalidAddressException.class, "is closed", () -> put.await(PATIENCE));
        self.close();
        assertEquals(Optional.empty(), self.error());
      }
    }
  }

  @Test
  void theMemoryIsHeldForAPutThatIsUnderWay() {
    try (Pair pair = Pair.Kind.CALLER.open()) {
      MemoryHandle handle = expose(pair.context);
      RemoteKey key = handle.remoteKey();
      pair.await(pair.client.memGet(new byte[1], key, 0));
      Request<?> put = pair.client.memPut(LATE, key, 0);
      handle.close();
      assertNull(pool.tryAllocate(1));
      pair.await(put);
      pair.driveUntil(this::isFree);
      assertRefused(pair, key);
    }
  }

  @Test
  void aPeerThatGoesLetsGoEvenIfThisSideNeverConnectedToIt() {
    for (String transports : new String[] {"all", "sm", "tcp"}) {
      try (Context context = Context.builder().config("TLS", transports).build();
          Worker owner = context.createWorker()) {
        try (Worker peer = context.createWorker();
            MemoryHandle handle = expose(context)) {
          peer.connect(owner.address()).memPut(LATE, handle.remoteKey(), 0).await(PATIENCE);
          peer.close();
        }
        eventually(this::isFree);
      }
    }
  }
}
