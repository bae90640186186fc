package dev.pinion.fabric;

import static dev.pinion.testing.Checks.async;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.fabric.FabricEndpoint.Role;
import dev.pinion.fabric.FabricException.Reason;
import dev.pinion.testing.Bytes;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.function.Executable;

/** Members 0 and 1 in this JVM, connected, with a journal each. */
final class Pair implements AutoCloseable {
  static final Duration PATIENCE = Duration.ofSeconds(10);

  final Fabric left;
  final Fabric right;
  final FabricEndpoint toRight;
  final FabricEndpoint toLeft;
  final Journal atLeft = new Journal();
  final Journal atRight = new Journal();
  private final List<MemoryRegion> regions = new ArrayList<>();

  Pair(Provider provider) {
    left = provider.open(0);
    right = provider.open(1);
    introduce(left, right);
    CompletableFuture<FabricEndpoint> server = async(() -> left.connect(1, Role.SERVER, PATIENCE));
    toLeft = right.connect(0, Role.CLIENT, PATIENCE);
    toRight = server.join();
  }

  static void introduce(Fabric... fabrics) {
    for (Fabric one : fabrics) {
      for (Fabric other : fabrics) {
        one.addMember(other.id(), other.address());
      }
    }
  }

  static void assertFails(Reason reason, String text, Executable call) {
    FabricException thrown = assertThrows(FabricException.class, call);
    assertEquals(reason, thrown.reason(), thrown::getMessage);
    assertTrue(thrown.getMessage().contains(text), thrown::getMessage);
  }

  static byte[] fill(MemoryRegion region) {
    byte[] bytes = Bytes.random((int) region.size());
    region.buffer().setBytes(0, bytes, 0, bytes.length);
    return bytes;
  }

  /** Allocates a region that is closed with the pair. */
  MemoryRegion allocate(Fabric fabric, long size) {
    MemoryRegion region = fabric.allocate(size);
    regions.add(region);
    return region;
  }

  @Override
  public void close() {
    toRight.close(Duration.ZERO);
    toLeft.close(Duration.ZERO);
    left.close();
    right.close();
    regions.forEach(MemoryRegion::close);
  }
}
