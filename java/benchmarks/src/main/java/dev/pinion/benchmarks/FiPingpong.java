package dev.pinion.benchmarks;

import dev.pinion.benchmarks.sweep.Cores;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/** Runs libfabric's {@code fi_pingpong} on loopback a few times, each giving one sample. */
final class FiPingpong {
  private static final int RUNS = 5;
  private static final int CONNECT_ATTEMPTS = 20;

  private FiPingpong() {}

  static void run(Options options) throws IOException, InterruptedException {
    double[] samples = new double[RUNS];
    for (int run = 0; run < RUNS; run++) {
      samples[run] = once(options);
    }
    Meter.finish(samples);
  }

  /** Returns the nanoseconds of one transfer. */
  private static double once(Options options) throws IOException, InterruptedException {
    String port;
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      port = Integer.toString(free.getLocalPort());
    }
    Process server = start(options, Cores.FIRST_HALF, "-B", port);
    try {
      List<String> lines = List.of();
      // The server does not say when it listens.
      for (int attempt = 0; attempt < CONNECT_ATTEMPTS && server.isAlive(); attempt++) {
        Thread.sleep(50);
        Process client = start(options, Cores.SECOND_HALF, "-P", port, "127.0.0.1");
        lines = client.inputReader().lines().toList();
        if (client.waitFor() == 0) {
          // The last two columns are microseconds per transfer, and transfers per microsecond.
          String[] columns = lines.get(lines.size() - 1).strip().split(" +");
          return 1e3 * Double.parseDouble(columns[columns.length - 2]);
        }
      }
      throw new IOException("fi_pingpong failed: " + lines);
    } finally {
      server.destroy();
      server.waitFor();
    }
  }

  private static Process start(Options options, Cores cores, String... role) throws IOException {
    String provider = options.text("provider");
    List<String> command = new ArrayList<>(List.of("timeout", "30", "fi_pingpong", "-e", "msg"));
    command.addAll(
        List.of("-p", provider, "-S", options.text("size"), "-I", options.text("rounds")));
    command.addAll(List.of(role));
    command.addAll(0, cores.prefix());
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder.environment().put("FI_" + provider.toUpperCase(Locale.ROOT) + "_IFACE", "lo");
    return builder.start();
  }
}
