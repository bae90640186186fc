package dev.pinion.benchmarks;

import dev.pinion.benchmarks.sweep.Cores;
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
  private static final int DEADLINE_SECONDS = 120;

  /**
   * Runs a contender.
   *
   * @throws IOException with its output, if it fails or outlasts the deadline
   */
  static Measurement of(Contender contender) throws IOException {
    List<String> output = output(contender);
    List<Double> samples =
        contender.shape() == Contender.Shape.PERFTEST
            ? perftestSamples(output)
            : after("sample ", output).stream().map(Double::valueOf).toList();
    if (samples.isEmpty()) {
      throw new IOException("no samples from " + contender.command() + ": " + output);
    }
    return new Measurement(
        samples.stream().sorted().toList().get(samples.size() / 2),
        after("workload ", output).stream().findFirst());
  }

  /** Runs a contender as {@link #of} does, and returns what it printed. */
  static List<String> output(Contender contender) throws IOException {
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
      if (exitCode != 0) {
        throw new IOException(
            "exit code %d from %s%n%s"
                .formatted(
                    exitCode, String.join(" ", contender.command()), String.join("\n", output)));
      }
      return output;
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
    if (contender.shape() != Contender.Shape.ALONE) {
      command.addAll(0, (started.isEmpty() ? Cores.FIRST_HALF : Cores.SECOND_HALF).prefix());
    }
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder.environment().putAll(contender.environment());
    Process process = builder.start();
    started.add(process);
    CompletableFuture.delayedExecutor(DEADLINE_SECONDS, TimeUnit.SECONDS)
        .execute(process.toHandle()::destroyForcibly);
    return process;
  }

  static List<String> after(String prefix, List<String> lines) {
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
