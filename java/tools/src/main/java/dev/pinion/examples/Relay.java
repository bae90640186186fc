package dev.pinion.examples;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Starts four {@link RelayMember}s on this host, and compares the checksums of their copies. */
public final class Relay {
  private static final int MEMBERS = 4;
  private static final long DEFAULT_BYTES = 256 << 20;

  private Relay() {}

  /** Relays the given file, or 256 MiB of random bytes. The exit code is 0 if all copies agree. */
  public static void main(String[] args) throws InterruptedException {
    try {
      if (args.length > 1) {
        throw new IOException("give at most one file");
      }
      long size = args.length == 0 ? DEFAULT_BYTES : sizeOf(Path.of(args[0]));
      relay(size, List.of(args));
    } catch (IOException e) {
      System.err.println("relay: " + e.getMessage());
      System.exit(1);
    }
  }

  private static long sizeOf(Path file) throws IOException {
    if (!Files.isRegularFile(file) || !Files.isReadable(file) || Files.size(file) == 0) {
      throw new IOException(file + " is not a readable file with something in it");
    }
    return Files.size(file);
  }

  private static void relay(long size, List<String> file) throws IOException, InterruptedException {
    List<Process> members = new ArrayList<>();
    try {
      for (int id = 0; id < MEMBERS; id++) {
        members.add(start(id, size, file));
      }
      List<String> ports = new ArrayList<>();
      for (Process member : members) {
        ports.add(await(member, "port "));
      }
      for (Process member : members) {
        new PrintStream(member.getOutputStream(), true).println(String.join(" ", ports));
      }
      List<String> checksums = new ArrayList<>();
      for (Process member : members) {
        checksums.add(await(member, "checksum "));
        System.out.printf(
            "member %d has CRC-32C %s%n",
            checksums.size() - 1, checksums.get(checksums.size() - 1));
      }
      if (checksums.stream().distinct().count() != 1) {
        throw new IOException("the copies differ");
      }
      System.out.printf("All %d members have the same %,d bytes.%n", MEMBERS, size);
      for (Process member : members) {
        member.getOutputStream().close();
      }
      for (Process member : members) {
        member.waitFor();
      }
    } finally {
      members.forEach(Process::destroyForcibly);
    }
  }

  private static Process start(int id, long size, List<String> file) throws IOException {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.addAll(
        List.of("-cp", System.getProperty("java.class.path"), RelayMember.class.getName()));
    command.addAll(List.of("tcp", Integer.toString(id), Long.toString(size)));
    command.addAll(file);
    return new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
  }

  /** Returns the rest of a member's next line with this prefix. */
  private static String await(Process member, String prefix) throws IOException {
    BufferedReader lines = member.inputReader();
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      if (line.startsWith(prefix)) {
        return line.substring(prefix.length());
      }
    }
    throw new IOException("a member has ended early");
  }
}
