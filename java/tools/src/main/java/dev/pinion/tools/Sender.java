package dev.pinion.tools;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.memory.PinnedMemoryPool;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Worker;
import java.io.BufferedReader;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Queue;
import java.util.concurrent.TimeUnit;
import java.util.zip.CRC32C;

/** The demo: starts a {@link Receiver} in a second JVM and streams a file to it. */
final class Sender {
  private final Pipeline pipeline;
  private final Endpoint endpoint;
  private final CRC32C checksum = new CRC32C();
  private long sent;

  private Sender(Pipeline pipeline, Endpoint endpoint) {
    this.pipeline = pipeline;
    this.endpoint = endpoint;
  }

  static void run(Path path) throws IOException, InterruptedException {
    try (FileChannel file = open(path)) {
      // Pipes and the files in /proc do not know their size.
      long size = Files.isRegularFile(path) ? file.size() : 0;
      show("File", Text.line(path) + (size > 0 ? " (" + Text.bytes(size) + ")" : ""));
      Pipeline pipeline = new Pipeline();
      show("Memory", pipeline.describe());
      Process receiver = startReceiver();
      try {
        try (Context context = Context.create();
            Worker worker = context.createWorker();
            Endpoint endpoint = worker.connect(addressOf(receiver))) {
          new Sender(pipeline, endpoint).send(file, size);
        }
        if (!receiver.waitFor(Pipeline.PATIENCE.toSeconds(), TimeUnit.SECONDS)
            || receiver.exitValue() != 0) {
          throw new IOException("the receiver did not end cleanly");
        }
      } finally {
        receiver.destroyForcibly();
      }
    }
  }

  private static FileChannel open(Path path) throws IOException {
    if (Files.isDirectory(path)) {
      throw new IOException(path + " is a folder, not a file");
    }
    try {
      return FileChannel.open(path);
    } catch (NoSuchFileException e) {
      throw new IOException(path + ": no such file", e);
    } catch (AccessDeniedException e) {
      throw new IOException(path + ": permission denied", e);
    }
  }

  private static Process startReceiver() throws IOException {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), Receiver.class.getName()));
    return new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
  }

  private static InetSocketAddress addressOf(Process receiver) throws IOException {
    BufferedReader output = receiver.inputReader();
    for (String line = output.readLine(); line != null; line = output.readLine()) {
      if (line.startsWith("port ")) {
        int port = Integer.parseInt(line.substring("port ".length()));
        show("Receiver", "JVM " + receiver.pid() + ", listening on loopback port " + port);
        Thread rest = new Thread(() -> output.lines().forEach(System.err::println));
        rest.setDaemon(true);
        rest.start();
        return new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
      }
      System.err.println(line);
    }
    throw new IOException("the receiver ended before it listened");
  }

  private void send(FileChannel file, long size) throws IOException {
    endpoint.flush().await(Pipeline.PATIENCE);

    long start = System.nanoTime();
    Progress progress = new Progress(size);
    Queue<Request<Void>> inFlight = new ArrayDeque<>();
    for (long before = -1; sent > before; progress.update(sent)) {
      if (inFlight.size() == Pipeline.IN_FLIGHT) {
        inFlight.remove().await(Pipeline.PATIENCE);
      }
      before = sent;
      inFlight.add(sendChunk(file));
    }
    inFlight.forEach(request -> request.await(Pipeline.PATIENCE));
    ByteBuffer received = ByteBuffer.allocate(Pipeline.ANSWER_BYTES);
    endpoint.tagRecv(received, Pipeline.ANSWER).await(Pipeline.PATIENCE);
    double nanos = (double) (System.nanoTime() - start);
    progress.finish();

    show("Transport", "UCX over " + String.join(", ", endpoint.transports()));
    show(
        "Throughput",
        String.format(
            Locale.ROOT,
            "%.2f GB/s (%s in %.0f ms, reading and hashing included)",
            sent / nanos,
            Text.bytes(sent),
            nanos / 1e6));
    show(
        "SHA-256",
        HexFormat.of().formatHex(received.array(), Long.BYTES, Pipeline.ANSWER_BYTES)
            + " (computed by the receiver)");
    if (received.getLong(0) != checksum.getValue()) {
      throw new IOException("the receiver got other bytes than were sent");
    }
  }

  /** The buffers are closed at once: the send keeps their memory until it ends. */
  private Request<Void> sendChunk(FileChannel file) throws IOException {
    try (HostMemoryBuffer host = PinnedMemoryPool.allocate(Pipeline.CHUNK)) {
      ByteBuffer bytes = host.asByteBuffer();
      int length = Math.max(0, file.read(bytes));
      sent += length;
      try (MemoryBuffer wire = pipeline.toWire(host, length)) {
        Request<Void> request = endpoint.tagSend(wire, Pipeline.DATA);
        checksum.update(bytes.flip());
        return request;
      }
    }
  }

  private static void show(String label, String value) {
    System.out.printf("%-11s %s%n", label, value);
  }
}
