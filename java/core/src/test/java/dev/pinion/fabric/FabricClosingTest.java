package dev.pinion.fabric;

import static dev.pinion.fabric.FabricEndpoint.Role.CLIENT;
import static dev.pinion.fabric.FabricEndpoint.Role.SERVER;
import static dev.pinion.fabric.Pair.PATIENCE;
import static dev.pinion.testing.Checks.async;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.fabric.Journal.Disconnected;
import dev.pinion.fabric.Journal.Done;
import dev.pinion.testing.RequiresFabric;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Closes that overlap with something else. */
@RequiresFabric
@Timeout(60)
class FabricClosingTest {
  @Test
  void closingRegionsDuringAnExchangeLeavesThePeersMemoryAlone() throws Exception {
    try (Pair pair = new Pair(Provider.TCP);
        Fabric late = Provider.TCP.open(2)) {
      Pair.introduce(pair.left, pair.right, late);
      Set<Integer> all = Set.of(0, 1, 2);
      Duration timeout = Duration.ofSeconds(30);
      MemoryRegion ours = pair.allocate(pair.left, 8);
      MemoryRegion theirs = pair.allocate(pair.right, 8);
      CompletableFuture<?> left = async(() -> pair.left.exchange(all, ours, timeout));
      CompletableFuture<?> right = async(() -> pair.right.exchange(all, theirs, timeout));
      for (long value = 1; value <= 4; value++) {
        theirs.buffer().setLong(0, value);
        try (MemoryRegion shared = pair.left.allocate(8)) {
          shared.remote();
        }
        // Longer than the pause between probes.
        Thread.sleep(600);
        assertEquals(value, theirs.buffer().getLong(0));
      }
      assertEquals(theirs.remote(), late.exchange(all, pair.allocate(late, 8), timeout).get(1));
      left.get();
      right.get();
    }
  }

  @ParameterizedTest
  @EnumSource
  void aConfirmationCountsWhenThePeersCloseArrivesWithIt(Provider provider) throws Exception {
    try (Pair pair = new Pair(provider)) {
      CompletableFuture<FabricEndpoint> server =
          async(() -> pair.right.connect(0, SERVER, PATIENCE));
      FabricEndpoint other = pair.left.connect(1, CLIENT, PATIENCE);
      pair.toLeft.postEmptyRecv(0, MessageType.IGNORED);
      pair.toRight.postEmptySend(1, 0, pair.atLeft.type);
      assertEquals(new Done("send", 1, 0, 0), pair.atLeft.next());
      Thread.sleep(50);

      // Under its lock, the left member sees neither the answer nor the close.
      FabricLoop loop = other.loop;
      Wait closing;
      loop.enter();
      try {
        int ticket = NativeFabric.closeLink(loop.handle, pair.toRight.link, PATIENCE.toNanos());
        closing = loop.track(new Wait(loop), ticket);
        // A member that has taken these later messages has answered.
        for (int i = 0; i < 4; i++) {
          server.get().postEmptyRecv(i, pair.atRight.type);
          ticket = NativeFabric.post(loop.handle, other.link, NativeFabric.SEND, 0, 0, 0, 0, 0);
          loop.track(new Wait(loop), ticket);
          assertEquals(new Done("receive", i, 0, 0), pair.atRight.next());
        }
        assertTrue(pair.toLeft.close(PATIENCE));
      } finally {
        loop.leave();
      }
      assertDoesNotThrow(() -> closing.get("closing"));
    }
  }

  @Test
  void aLostConnectionStaysInDoubtAfterItsFabricIsClosed() throws Exception {
    try (Pair pair = new Pair(Provider.TCP)) {
      pair.atLeft.watch(pair.toRight);
      pair.right.removeMember(0);
      assertEquals(new Disconnected(Reason.DISCONNECTED), pair.atLeft.next());
      pair.left.close();
      assertFalse(pair.toRight.close(PATIENCE));
    }
  }
}
