package dev.pinion.benchmarks;

import java.io.BufferedReader;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** The median of a contender's samples, and the checksum of its workload if it has one. */
record Measurement(double median, Optional<String> workload) {
  private static final int DEADLINE_SECONDS = 60;

  /**
   * Runs a contender.
   *
   * @throws IOException with its output, if it fails or outlasts the deadline
   */
  static Measurement of(Contender contender) throws IOException {
    boolean perftest = contender.shape() == Contender.Shape.PERFTEST;
    List<String> port = perftest ? List.of("-p", freePort()) : List.of();
    List<Process> processes = new ArrayList<>();
    List<String> output = new ArrayList<>();
    try (BufferedReader lines = start(contender, port, processes).inputReader()) {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        output.add(line);
        if (line.startsWith("port ")) {
          start(contender, List.of(line.replace(' ', '=')), processes);
        } else if (line.startsWith("Waiting for connection")) {
          start(contender, List.of(port.get(0), port.get(1), "127.0.0.1"), processes);
        }
      }
      int exitCode = processes.get(0).onExit().join().exitValue();
      for (Process client : processes.subList(1, processes.size())) {
        if (!perftest) {
          client.toHandle().destroyForcibly();
        }
        output.addAll(client.inputReader().lines().toList());
      }
      List<Double> samples =
          perftest
              ? perftestSamples(output)
              : after("sample ", output).stream().map(Double::valueOf).toList();
      if (exitCode != 0 || samples.isEmpty()) {
        throw new IOException(
            "exit code %d from %s%n%s"
                .formatted(
                    exitCode, String.join(" ", contender.command()), String.join("\n", output)));
      }
      return new Measurement(
          samples.stream().sorted().toList().get(samples.size() / 2),
          after("workload ", output).stream().findFirst());
    } finally {
      processes.forEach(process -> process.destroyForcibly().onExit().join());
    }
  }

  private static Process start(Contender contender, List<String> extra, List<Process> started)
      throws IOException {
    List<String> command = new ArrayList<>(contender.command());
    command.addAll(extra);
    if (contender.shape() == Contender.Shape.PERFTEST) {
      command.addAll(0, List.of("stdbuf", "-oL"));
    }
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder.environment().putAll(contender.environment());
    Process process = builder.start();
    started.add(process);
    CompletableFuture.delayedExecutor(DEADLINE_SECONDS, TimeUnit.SECONDS)
        .execute(process.toHandle()::destroyForcibly);
    return process;
  }

  private static List<String> after(String prefix, List<String> lines) {
    return lines.stream()
        .filter(line -> line.startsWith(prefix))
        .map(line -> line.substring(prefix.length()))
        .toList();
  }

  /** Its last column is messages per second; in a latency test each direction counts. */
  private static List<Double> perftestSamples(List<String> lines) {
    return after("Final:", lines).stream()
        .map(line -> 1e9 / Double.parseDouble(line.substring(line.lastIndexOf(' '))))
        .toList();
  }

  private static String freePort() throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return Integer.toString(socket.getLocalPort());
    }
  }
}
