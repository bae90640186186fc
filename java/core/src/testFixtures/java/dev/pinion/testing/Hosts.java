package dev.pinion.testing;

import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/**
 * Two network namespaces, numbered 0 and 1, joined by a link that can be cut. Neither has a route
 * to anything else. The test closes it, after the children that it started there.
 *
 * <pre>{@code
 * try (Hosts hosts = new Hosts();
 *     Child server = Child.jvm(Server.class, Hosts.address(0)).under(hosts.enter(0)).start();
 *     Child client = Child.jvm(Client.class, Hosts.address(0)).under(hosts.enter(1)).start()) {
 *   hosts.cut();
 * }
 * }</pre>
 */
public final class Hosts implements AutoCloseable {
  /** The name of the link's interface on each host. */
  public static final String INTERFACE = "wire";

  /** Transports find their interfaces in sysfs, which shows the network that it was mounted in. */
  private static final String BOOT = "mount -t sysfs sysfs /sys && ip link set lo up && ";

  /** A namespace lasts as long as a process is in it. These end with their standard input. */
  private final List<Child> holders = new ArrayList<>();

  /** Makes the hosts, or skips the test where this user cannot. */
  public Hosts() throws InterruptedException {
    assumeTrue(
        host(null, "ip link add type veth").run().exitCode() == 0,
        "needs network namespaces and ip");
    try {
      for (int host = 0; host < 2; host++) {
        Child.Builder holder = host(host == 0 ? null : enter(0), "echo up && read -r _");
        holders.add(holder.deadline(Duration.ofMinutes(1)).start());
        holders.get(host).awaitLine("up");
      }
      run(0, "ip link add %1$s type veth peer name %1$s netns %2$d", holders.get(1).pid());
      for (int host = 0; host < 2; host++) {
        run(host, "ip address add %2$s/24 dev %1$s && ip link set %1$s up", address(host));
      }
      mend();
    } catch (InterruptedException | RuntimeException | AssertionError e) {
      close();
      throw e;
    }
  }

  private static Child.Builder host(String[] parent, String script) {
    Child.Builder shell = Child.program("sh", "-c", BOOT + script);
    return parent == null
        ? shell.under("unshare", "--map-root-user", "--net", "--mount")
        : shell.under("unshare", "--net", "--mount").under(parent);
  }

  /** Returns a host's IP address on the link. */
  public static String address(int host) {
    return "192.0.2." + (host + 1);
  }

  /** Returns the wrapper for {@link Child.Builder#under} that runs a child on a host. */
  public String[] enter(int host) {
    return new String[] {
      "nsenter",
      "--target=" + holders.get(host).pid(),
      "--user",
      "--preserve-credentials",
      "--net",
      "--mount",
      "--wd"
    };
  }

  /** Takes host 1's end of the link down. No packet tells either side's connections. */
  public void cut() throws InterruptedException {
    run(1, "ip link set %1$s down", "");
  }

  /** Brings the link up again, and waits until both ends say so. */
  public void mend() throws InterruptedException {
    String running = "until grep -q up /sys/class/net/%1$s/operstate; do sleep 0.01; done";
    run(1, "ip link set %1$s up && " + running, "");
    run(0, running, "");
  }

  private void run(int host, String script, Object value) throws InterruptedException {
    Child.program("sh", "-c", script.formatted(INTERFACE, value))
        .under(enter(host))
        .run()
        .assertSuccess();
  }

  @Override
  public void close() {
    holders.forEach(Child::close);
  }
}
