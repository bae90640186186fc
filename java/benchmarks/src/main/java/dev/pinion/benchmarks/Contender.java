package dev.pinion.benchmarks;

import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A program that prints samples, and what it needs of the machine. */
record Contender(
    List<String> command,
    Map<String, String> environment,
    Shape shape,
    boolean needsGpu,
    int cores) {
  static final Path PEERS = Path.of(System.getProperty("pinion.peers", "peers"));

  /** How the program's processes are started. */
  enum Shape {
    ALONE,
    /** A server that prints its port and measures, and a client that is given the port. */
    PAIR,
    /** A pair that speaks {@code ucx_perftest}'s language. */
    PERFTEST
  }

  /** A {@link Case} on this JVM's run time and with its options. */
  static Contender java(String arguments, String... jvmOptions) {
    return java(Jdk.OWN, arguments, jvmOptions);
  }

  static Contender java(Jdk jdk, String arguments, String... jvmOptions) {
    List<String> command = new ArrayList<>();
    command.add(jdk.program().toString());
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    // The choice of collector and compilers must not depend on the cores that a side is given.
    command.add("-XX:ActiveProcessorCount=" + Runtime.getRuntime().availableProcessors());
    command.addAll(List.of(jvmOptions));
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), Case.class.getName()));
    return of(command, arguments);
  }

  /** A program in the peers' folder. */
  static Contender peer(String program, String arguments) {
    return of(List.of(PEERS.resolve(program).toString()), arguments);
  }

  private static Contender of(List<String> program, String arguments) {
    List<String> command = new ArrayList<>(program);
    command.addAll(List.of(arguments.split(" ")));
    return new Contender(command, Map.of(), Shape.ALONE, false, 1);
  }

  Contender as(Shape newShape) {
    return new Contender(command, environment, newShape, needsGpu, cores);
  }

  Contender env(String name, String value) {
    Map<String, String> more = new HashMap<>(environment);
    more.put(name, value);
    return new Contender(command, more, shape, needsGpu, cores);
  }

  Contender onGpu() {
    return new Contender(command, environment, shape, true, cores);
  }

  /** For programs whose threads spin, and so measure only the scheduler on fewer cores. */
  Contender onCores(int count) {
    return new Contender(command, environment, shape, needsGpu, count);
  }
}
