package dev.pinion.soak;

import static dev.pinion.soak.UcxTraffic.driveUntil;
import static dev.pinion.testing.Checks.eventually;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertThrows;

import dev.pinion.memory.PinnedPool;
import dev.pinion.soak.UcxPeer.Link;
import dev.pinion.soak.UcxPeer.Mode;
import dev.pinion.soak.UcxTraffic.Kind;
import dev.pinion.testing.Checks;
import dev.pinion.testing.Child;
import dev.pinion.testing.Hosts;
import dev.pinion.testing.Soak;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Remote;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.UcxException;
import dev.pinion.ucx.Worker;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Cuts the link between two hosts, under transfers of every kind. */
@Tag("checkout")
class UcxLinkTest {
  private static final int PORT = 7000;

  @Test
  void aShortCutLosesNothingAndALongOneEndsEveryRequest() throws Exception {
    long rounds = Soak.size(1, 2);
    try (Hosts hosts = new Hosts()) {
      for (long round = 0; round < 2 * rounds; round++) {
        boolean timeouts = round % 2 == 1;
        try (Child first = side(hosts, 0, round, timeouts);
            Child second = side(hosts, 1, round, timeouts)) {
          String address = first.awaitLine("at ");
          first.send(second.awaitLine("at "));
          second.send(address);
          List<Child> both = List.of(first, second);
          order(both, "flow");
          hosts.cut();
          if (!timeouts) {
            Checks.pause(Duration.ofMillis(300));
            hosts.mend();
            order(both, "flow");
            hosts.cut();
            order(both, "close");
          }
          order(both, "end");
          first.await().assertSuccess();
          second.await().assertSuccess();
          hosts.mend();
        }
      }
    }
    System.out.printf(
        "UCX links: %d cuts of %d busy endpoints each; %d were mended and lost nothing%n",
        3 * rounds, 2 * Kind.values().length, rounds);
  }

  @Test
  void connectingByAddressToASilentHostHoldsNothingUp() throws Exception {
    try (Hosts hosts = new Hosts();
        Child silent = Child.jvm(Dialer.class, "1").under(hosts.enter(1)).start();
        Child dialer = Child.jvm(Dialer.class, "0").under(hosts.enter(0)).start()) {
      String address = silent.awaitLine("at ");
      dialer.awaitLine("at ");
      hosts.cut();
      dialer.send(address);
      dialer.await().assertSuccess();
    }
  }

  /** A connect that waited for the host would throw, since the host is never heard of. */
  static final class Dialer {
    public static void main(String[] args) throws Exception {
      InetAddress own = InetAddress.getByName(Hosts.address(Integer.parseInt(args[0])));
      try (Context context = UcxPeer.Transport.TCP.context().network(own).build();
          Worker worker = context.createWorker()) {
        System.out.println("at " + Remote.hex(worker));
        String peer = new BufferedReader(new InputStreamReader(System.in, UTF_8)).readLine();
        UcxPeer.connect(worker, Link.ADDRESS, peer).close(Duration.ZERO);
        Endpoint endpoint = UcxPeer.connect(worker, Link.ADDRESS, peer);
        Request<?> sent = endpoint.amSend(new byte[1]);
        eventually(() -> !endpoint.isAlive());
        assertThrows(UcxException.class, sent::await);
      }
    }
  }

  private static Child side(Hosts hosts, int host, long round, boolean timeouts) {
    return Child.jvm(Side.class, "" + host, "" + (Soak.seed() * 100 + round), "" + timeouts)
        .options("-XX:TieredStopAtLevel=1")
        .under(hosts.enter(host))
        .start();
  }

  private static void order(List<Child> sides, String order) throws Exception {
    for (Child side : sides) {
      side.send(order);
    }
    for (Child side : sides) {
      side.awaitLine("did " + order);
    }
  }

  /** Has an endpoint by listener and one by address for each kind of transfer. */
  static final class Side {
    public static void main(String[] args) throws Exception {
      int host = Integer.parseInt(args[0]);
      Random random = new Random(Long.parseLong(args[1]));
      Context.Builder settings =
          UcxPeer.Transport.TCP.context().network(InetAddress.getByName(Hosts.address(host)));
      if (Boolean.parseBoolean(args[2])) {
        settings.config("TCP_USER_TIMEOUT", "2s").config("TCP_KEEPIDLE", "1s");
      }
      BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      try (Context context = settings.build();
          Worker worker = Mode.values()[(random.nextInt(4) + host) % 4].worker(context);
          PinnedPool pool = PinnedPool.builder(32 << 20).build()) {
        List<Endpoint> endpoints = connect(worker, host, orders);
        List<UcxTraffic> all = new ArrayList<>();
        for (Endpoint endpoint : endpoints) {
          int size = (int) Math.pow(250_000, Math.sqrt(random.nextDouble()));
          Kind kind = Kind.values()[all.size() / 2];
          all.add(new UcxTraffic(endpoint, new UcxTraffic.Plan(kind, size, all.size()), pool));
        }
        for (String order = ""; !order.equals("end"); System.out.println("did " + order)) {
          CompletableFuture<String> next = Checks.async(() -> orders.lines().findFirst().get());
          driveUntil(worker, next::isDone);
          order = next.join();
          switch (order) {
            case "flow" -> all.forEach(traffic -> awaitFlow(worker, traffic));
            case "close" -> endpoints.forEach(each -> each.closeAsync(Duration.ofMillis(200)));
            default -> all.forEach(UcxTraffic::awaitEnd);
          }
        }
        all.forEach(UcxTraffic::close);
        driveUntil(worker, () -> pool.getStatistics().usedBytes() == 0);
      }
    }

    private static List<Endpoint> connect(Worker worker, int host, BufferedReader orders)
        throws Exception {
      InetSocketAddress server = new InetSocketAddress(Hosts.address(0), PORT);
      Queue<Endpoint> accepted = new ConcurrentLinkedQueue<>();
      if (host == 0) {
        worker.listen(server, client -> accepted.add(client.accept()));
      }
      System.out.println("at " + Remote.hex(worker));
      String peer = orders.readLine();
      List<Endpoint> endpoints = new ArrayList<>();
      while (endpoints.size() < 2 * Kind.values().length) {
        driveUntil(worker, () -> host == 1 || !accepted.isEmpty());
        Endpoint dialed = host == 1 ? worker.connect(server) : accepted.remove();
        dialed.flush().await(Duration.ofSeconds(30));
        endpoints.addAll(List.of(dialed, UcxPeer.connect(worker, Link.ADDRESS, peer)));
      }
      return endpoints;
    }

    private static void awaitFlow(Worker worker, UcxTraffic traffic) {
      long before = traffic.succeeded();
      driveUntil(worker, () -> traffic.failed() > 0 || traffic.succeeded() > before + 16);
      traffic.assertNoneFailed();
    }
  }
}
