package dev.pinion.benchmarks.sweep;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/**
 * The cores that this process may use. The two sides of a connection get half each, because a
 * kernel may leave two spinning threads on one core for seconds. Any thread may use it.
 */
public enum Cores {
  ALL,
  FIRST_HALF,
  SECOND_HALF;

  private static final BigInteger ALLOWED = allowed();

  private static BigInteger allowed() {
    try {
      String status = Files.readString(Path.of("/proc/self/status"));
      String mask = status.split("Cpus_allowed:\\s*", 2)[1].lines().findFirst().orElseThrow();
      return new BigInteger(mask.replace(",", ""), 16);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private String mask() {
    BigInteger upper = ALLOWED;
    while (upper.bitCount() > (ALLOWED.bitCount() + 1) / 2) {
      upper = upper.clearBit(upper.getLowestSetBit());
    }
    boolean all = this == ALL || upper.equals(ALLOWED);
    return (all ? ALLOWED : this == FIRST_HALF ? ALLOWED.andNot(upper) : upper).toString(16);
  }

  /** The words that go before a command to run it on these cores. */
  public List<String> prefix() {
    return this == ALL ? List.of() : List.of("taskset", mask());
  }

  /** Moves the calling thread, and those that it starts later, to these cores. */
  void enter() throws IOException, InterruptedException {
    String thread = Path.of("/proc/thread-self").toRealPath().getFileName().toString();
    ProcessBuilder command = new ProcessBuilder("taskset", "-p", mask(), thread);
    if (command.redirectOutput(ProcessBuilder.Redirect.DISCARD).start().waitFor() != 0) {
      throw new IOException("taskset failed");
    }
  }
}
