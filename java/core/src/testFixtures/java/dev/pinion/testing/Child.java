package dev.pinion.testing;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * A process that a test starts, usually a second JVM. Every wait fails the test at the child's
 * deadline, with what the child printed. The test closes it, which kills it if it still runs.
 *
 * <pre>{@code
 * try (Child server = Child.jvm(Server.class, "tcp").start()) {
 *   int port = Integer.parseInt(server.awaitLine("port "));
 *   server.await().assertSuccess();
 * }
 * }</pre>
 */
public final class Child implements AutoCloseable {
  private final Process process;
  private final long deadline;
  private final Thread reader = new Thread(this::read, "child output");
  private final StringBuffer output = new StringBuffer();
  private final BlockingQueue<Optional<String>> unread = new LinkedBlockingQueue<>();

  private Child(Process process, Duration limit) {
    this.process = process;
    this.deadline = System.nanoTime() + limit.toNanos();
    reader.setDaemon(true);
    reader.start();
  }

  /** Prepares a JVM like this one, on the same class path and under {@code -Xcheck:jni}. */
  public static Builder jvm(Class<?> main, String... args) {
    Builder builder = program(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    builder.options(
        "--enable-native-access=ALL-UNNAMED",
        "-Xcheck:jni",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-cp",
        System.getProperty("java.class.path"));
    builder.arguments.add(main.getName());
    builder.arguments.addAll(List.of(args));
    return builder;
  }

  /** Prepares any program. */
  public static Builder program(String... command) {
    return new Builder().options(command);
  }

  /** How to start a child. */
  public static final class Builder {
    private final ProcessBuilder process = new ProcessBuilder().redirectErrorStream(true);
    private final List<String> command = new ArrayList<>();
    private final List<String> arguments = new ArrayList<>();
    private Duration limit = Duration.ofSeconds(60);

    private Builder() {}

    /** Adds JVM options. */
    public Builder options(String... options) {
      command.addAll(List.of(options));
      return this;
    }

    /** Runs the child through another program, such as {@code prlimit}. */
    public Builder under(String... wrapper) {
      command.addAll(0, List.of(wrapper));
      return this;
    }

    /** Sets an environment variable. */
    public Builder env(String name, String value) {
      process.environment().put(name, value);
      return this;
    }

    /** Sets the time from the start after which waits fail; the default is a minute. */
    public Builder deadline(Duration limit) {
      this.limit = limit;
      return this;
    }

    /** Starts the child. */
    public Child start() {
      List<String> all = new ArrayList<>(command);
      all.addAll(arguments);
      try {
        return new Child(process.command(all).start(), limit);
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }

    /** Runs the child to its end. */
    public Result run() throws InterruptedException {
      try (Child child = start()) {
        return child.await();
      }
    }
  }

  /** How a child ended, and its standard output and error together. */
  public record Result(int exitCode, String output) {
    /** Fails unless the exit code is 0, and returns the output. */
    public String assertSuccess() {
      assertEquals(0, exitCode, output);
      return output;
    }
  }

  /** Skips to the next line that starts with {@code prefix}, and returns the rest of it. */
  public String awaitLine(String prefix) throws InterruptedException {
    while (true) {
      Optional<String> line = unread.poll(deadline - System.nanoTime(), NANOSECONDS);
      if (line == null || line.isEmpty()) {
        String why = line == null ? "reached its deadline" : "ended";
        throw new AssertionError("The child " + why + " without '" + prefix + "':\n" + output);
      }
      if (line.get().startsWith(prefix)) {
        return line.get().substring(prefix.length());
      }
    }
  }

  /** Writes a line to the child's standard input. */
  public void send(String line) throws IOException {
    process.getOutputStream().write((line + "\n").getBytes(UTF_8));
    process.getOutputStream().flush();
  }

  /** Sends a signal by name, such as {@code HUP} or {@code STOP}. */
  public void signal(String name) throws InterruptedException {
    program("sh", "-c", "kill -s " + name + " " + pid()).run().assertSuccess();
  }

  /** Returns the child's process id. */
  public long pid() {
    return process.pid();
  }

  /** Waits for the end. A warning from {@code -Xcheck:jni} fails the test. */
  public Result await() throws InterruptedException {
    if (!process.waitFor(deadline - System.nanoTime(), NANOSECONDS)) {
      throw new AssertionError("The child still runs at its deadline:\n" + output);
    }
    reader.join(10_000);
    JniWarnings.assertNone(output.toString());
    return new Result(process.exitValue(), output.toString());
  }

  /** Ends the child and its descendants with SIGKILL, and waits until the child is gone. */
  public void kill() {
    List<ProcessHandle> descendants = process.descendants().toList();
    process.toHandle().destroyForcibly();
    descendants.forEach(ProcessHandle::destroyForcibly);
    process.onExit().join();
  }

  @Override
  public void close() {
    kill();
  }

  private void read() {
    try (BufferedReader lines = process.inputReader(UTF_8)) {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        output.append(line).append('\n');
        unread.add(Optional.of(line));
      }
    } catch (IOException e) {
      output.append(e).append('\n');
    }
    unread.add(Optional.empty());
  }
}
