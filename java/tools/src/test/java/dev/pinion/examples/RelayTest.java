package dev.pinion.examples;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.pinion.testing.Child;
import dev.pinion.testing.RequiresFabric;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.zip.CRC32C;
import java.util.zip.CheckedOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@RequiresFabric
class RelayTest {
  private static final int MIB = 1 << 20;

  @Test
  void fourJvmsEndUpWithTheFile(@TempDir Path temp) throws Exception {
    Path file = temp.resolve("a file");
    CRC32C sum = new CRC32C();
    try (OutputStream out = new CheckedOutputStream(Files.newOutputStream(file), sum)) {
      SplittableRandom random = new SplittableRandom(1);
      byte[] block = new byte[MIB];
      for (int i = 0; i < 256; i++) {
        random.nextBytes(block);
        out.write(block);
      }
      out.write(block, 0, 17);
    }
    String output = Child.jvm(Relay.class, file.toString()).run().assertSuccess();
    for (int id = 0; id < 4; id++) {
      assertTrue(
          output.contains("member %d has CRC-32C %08x".formatted(id, sum.getValue())), output);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"tcp", "net"})
  void theRestCarryOnWhenOneIsKilled(String provider) throws Exception {
    List<Child> members = new ArrayList<>();
    try {
      for (int id = 0; id < 4; id++) {
        members.add(Child.jvm(RelayMember.class, provider, "" + id, "" + 256 * MIB).start());
      }
      List<String> ports = new ArrayList<>();
      for (Child member : members) {
        ports.add(member.awaitLine("port "));
      }
      for (Child member : members) {
        member.send(String.join(" ", ports));
      }
      members.get(3).awaitLine("blocks 16");
      long start = System.nanoTime();
      members.get(1).kill();
      assertEquals("1", members.get(2).awaitLine("lost "));
      assertTrue(System.nanoTime() - start < 5e9);

      String checksum = members.get(0).awaitLine("checksum ");
      assertEquals(checksum, members.get(2).awaitLine("checksum "));
      assertEquals(checksum, members.get(3).awaitLine("checksum "));
    } finally {
      members.forEach(Child::close);
    }
  }
}
