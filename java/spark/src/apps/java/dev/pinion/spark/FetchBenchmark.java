package dev.pinion.spark;

import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.spark.SparkConf;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.network.util.JavaUtils;

/**
 * Two tasks fetch one reduce partition after another from a second JVM, in the requests that
 * Spark's reader would make. They check each block's size and first bytes, and release it.
 *
 * <p>Arguments: {@code pinion} or {@code netty}, the path, and the block size. The path is {@code
 * host}, {@code tcp}, or {@code reno} for TCP with that congestion control in place of the
 * system's. For TCP it must run in a network namespace of its own, and makes another for the
 * server.
 */
public final class FetchBenchmark {
  private static final long MAX_IN_FLIGHT = 48 << 20;
  private static final int TASKS = 2;
  private static final int WARM_UP_MILLIS = 12_000;
  private static final int PERIOD_MILLIS = 250;
  private static final int PERIODS = 7;
  private static final String CLIENT_ADDRESS = "10.0.0.1";
  private static final String SERVER_ADDRESS = "10.0.0.2";

  private final AtomicLong fetched = new AtomicLong();
  private final String path;
  private final boolean tcp;
  private final int size;
  private final int maps;
  private final int reducers;

  private record Arrival(String name, ManagedBuffer data) {}

  private FetchBenchmark(String path, int size) {
    this.path = path;
    tcp = !path.equals("host");
    this.size = size;
    maps = Math.max(4, Math.min(256, (64 << 20) / size));
    reducers = Math.max(TASKS, (256 << 20) / size / maps);
  }

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> die(failure));
    FetchBenchmark benchmark = new FetchBenchmark(args[1], Integer.parseInt(args[2]));
    if (args[0].equals("serve")) {
      benchmark.serve();
    } else {
      benchmark.measure(args);
    }
    Runtime.getRuntime().halt(0);
  }

  private static void die(Throwable failure) {
    failure.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private Node node(String address, Path folder) throws IOException {
    SparkConf conf = new SparkConf();
    if (tcp) {
      // Namespaces share memory, which UCX would otherwise use.
      conf.set("spark.pinion.ucx.TLS", "tcp");
    } else {
      conf.set("spark.shuffle.readHostLocalDisk", "false");
    }
    new Pools(new Settings(conf), null);
    return new Node(tcp ? address : "127.0.0.1", folder, conf);
  }

  private static void shell(String script) throws IOException, InterruptedException {
    if (new ProcessBuilder("sh", "-ec", script).inheritIO().start().waitFor() != 0) {
      throw new IOException("failed: " + script);
    }
  }

  private void raise(String link, String address) throws IOException, InterruptedException {
    shell(
        ("mount -t sysfs sysfs /sys; ip link set lo up; ip address add %2$s/24 dev %1$s;"
                + " ip link set %1$s up")
            .formatted(link, address));
    if (path.equals("reno")) {
      Files.writeString(Path.of("/proc/sys/net/ipv4/tcp_congestion_control"), path);
    }
  }

  private void serve() throws Exception {
    if (tcp) {
      long client = ProcessHandle.current().parent().orElseThrow().pid();
      shell("ip link add server type veth peer name client netns " + client);
      raise("server", SERVER_ADDRESS);
      System.out.println("linked");
      System.in.read();
    }
    Path folder = Files.createTempDirectory("pinion-shuffle");
    try {
      Node node = node(SERVER_ADDRESS, folder);
      int[] sizes = new int[reducers];
      Arrays.fill(sizes, size);
      for (int map = 0; map < maps; map++) {
        node.write(0, map, sizes);
      }
      System.out.println(node.netty.port() + " " + node.transport.peer.encode());
      System.in.transferTo(OutputStream.nullOutputStream());
    } finally {
      JavaUtils.deleteRecursively(folder.toFile());
    }
  }

  private void measure(String[] args) throws Exception {
    List<String> command = new ArrayList<>(tcp ? List.of("unshare", "-nm") : List.of());
    command.addAll(Submit.java(System.getProperty("java.class.path")));
    command.addAll(List.of(FetchBenchmark.class.getName(), "serve", args[1], args[2]));
    Process server =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    if (tcp) {
      server.inputReader().readLine();
      raise("client", CLIENT_ADDRESS);
      server.getOutputStream().write('\n');
      server.getOutputStream().flush();
    }
    Node node = node(CLIENT_ADDRESS, Path.of("."));
    String[] advert = server.inputReader().readLine().split(" ", 2);
    node.directory.put("server", advert[1]);
    boolean pinion = args[0].equals("pinion");
    for (int task = 0; task < TASKS; task++) {
      int first = task;
      new Thread(
              () -> {
                for (int reduce = first; ; reduce = (reduce + TASKS) % reducers) {
                  read(pinion ? node.routing : node.netty, Integer.parseInt(advert[0]), reduce);
                }
              })
          .start();
    }
    Thread.sleep(WARM_UP_MILLIS);
    long before = nextTotal();
    long start = System.nanoTime();
    for (int period = 0; period < PERIODS; period++) {
      Thread.sleep(PERIOD_MILLIS);
      long after = nextTotal();
      long end = System.nanoTime();
      System.out.println("sample " + (double) (end - start) / (after - before));
      before = after;
      start = end;
    }
    if (node.counters.fallbackBlocks().getCount() > 0) {
      throw new IllegalStateException("some blocks did not go over UCX");
    }
  }

  /** Periods end just after a block arrives, so that large blocks are not cut in two. */
  private long nextTotal() throws InterruptedException {
    for (long before = fetched.get(); fetched.get() == before; ) {
      Thread.sleep(1);
    }
    return fetched.get();
  }

  private void read(BlockStoreClient client, int port, int reduce) {
    BlockingQueue<Arrival> arrivals = new LinkedBlockingQueue<>();
    BlockFetchingListener listener =
        new BlockFetchingListener() {
          @Override
          public void onBlockFetchSuccess(String name, ManagedBuffer data) {
            arrivals.add(new Arrival(name, data.retain()));
          }

          @Override
          public void onBlockFetchFailure(String name, Throwable failure) {
            die(failure);
          }
        };
    int perRequest = (int) ((MAX_IN_FLIGHT / 5 + size - 1) / size);
    int asked = 0;
    for (int taken = 0; taken <= maps; taken++) {
      Arrival arrival = taken > 0 ? take(arrivals) : null;
      while (asked < maps) {
        int end = Math.min(maps, asked + perRequest);
        if (asked > taken && (long) (end - taken) * size > MAX_IN_FLIGHT) {
          break;
        }
        String[] names =
            IntStream.range(asked, end)
                .mapToObj(map -> "shuffle_0_" + map + "_" + reduce)
                .toArray(String[]::new);
        client.fetchBlocks(
            tcp ? SERVER_ADDRESS : "127.0.0.1", port, "server", names, listener, null);
        asked = end;
      }
      if (arrival != null) {
        consume(arrival, reduce);
      }
    }
  }

  private static Arrival take(BlockingQueue<Arrival> arrivals) {
    try {
      return arrivals.take();
    } catch (InterruptedException e) {
      throw new IllegalStateException(e);
    }
  }

  private void consume(Arrival arrival, int reduce) {
    long length = arrival.data.size();
    try (DataInputStream in = new DataInputStream(arrival.data.createInputStream())) {
      if (length != size || in.readLong() != Node.mark(Block.parse(arrival.name).map(), reduce)) {
        throw new IllegalStateException(arrival.name + " is wrong");
      }
    } catch (IOException e) {
      die(e);
    }
    arrival.data.release();
    fetched.incrementAndGet();
  }
}
