package dev.pinion.soak;

import static dev.pinion.testing.Checks.loopback;

import dev.pinion.memory.PinnedPool;
import dev.pinion.testing.Child;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.Memory;
import dev.pinion.ucx.ProgressMode;
import dev.pinion.ucx.Remote;
import dev.pinion.ucx.Worker;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;

/** A JVM that connects to a worker and exchanges {@link UcxTraffic} with it until it is ended. */
final class UcxPeer implements AutoCloseable {
  enum Transport {
    SHARED_MEMORY,
    TCP;

    Context.Builder context() {
      return this == TCP ? Context.builder().config("TLS", "^sm,self") : Context.builder();
    }
  }

  enum Mode {
    THREAD,
    POLLING_THREAD,
    CALLER,
    DELAYED;

    Worker worker(Context context) {
      return this == DELAYED
          ? context.workerBuilder().delayedSubmission(true).build()
          : context.createWorker(ProgressMode.valueOf(name()));
    }
  }

  /** How the connection is made, as seen from the worker that outlives the peer. */
  enum Link {
    ACCEPTED,
    DIALED,
    ADDRESS
  }

  final Child child;
  private final Worker worker;
  private final Link link;
  private final Listener listener;
  private final CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
  private final String whereabouts;

  /** Returns once the peer is about to connect, or to be connected to. */
  UcxPeer(
      Worker worker, Transport transport, Mode mode, Link link, UcxTraffic.Plan plan, Memory memory)
      throws InterruptedException {
    this.worker = worker;
    this.link = link;
    listener = worker.listen(loopback(0), request -> accepted.complete(request.accept()));
    String here = link == Link.ADDRESS ? Remote.hex(worker) : "" + listener.address().getPort();
    child =
        Child.jvm(UcxPeer.class, "" + transport, "" + mode, "" + link, "" + plan, here, "" + memory)
            .options("-XX:TieredStopAtLevel=1", "-Xmx64m")
            .start();
    whereabouts = child.awaitLine("at ");
  }

  static Endpoint connect(Worker worker, Link link, String whereabouts) {
    return link == Link.ADDRESS
        ? worker.connect(Remote.address(whereabouts))
        : worker.connect(loopback(Integer.parseInt(whereabouts)));
  }

  /** Returns this side's endpoint. */
  Endpoint connect() {
    if (link != Link.ACCEPTED) {
      return connect(worker, link, whereabouts);
    }
    UcxTraffic.driveUntil(worker, accepted::isDone);
    return accepted.join();
  }

  @Override
  public void close() {
    child.close();
    listener.close();
    accepted.thenAccept(endpoint -> endpoint.closeAsync(Duration.ZERO));
  }

  public static void main(String[] args) throws Exception {
    Worker worker = Mode.valueOf(args[1]).worker(Transport.valueOf(args[0]).context().build());
    Link link = Link.valueOf(args[2]);
    UcxTraffic.Plan plan = UcxTraffic.Plan.parse(args[3]);
    PinnedPool pool = PinnedPool.builder(8L * plan.size() + (1 << 20)).withoutGpu().build();
    Memory memory = Memory.valueOf(args[5]);
    memory.allocate(1).close();
    CompletableFuture<Endpoint> endpoint = new CompletableFuture<>();
    if (link == Link.DIALED) {
      Listener listener = worker.listen(loopback(0), client -> endpoint.complete(client.accept()));
      System.out.println("at " + listener.address().getPort());
      UcxTraffic.driveUntil(worker, endpoint::isDone);
    } else {
      System.out.println("at " + Remote.hex(worker));
      endpoint.complete(connect(worker, link, args[4]));
    }
    new UcxTraffic(endpoint.join(), plan, pool, memory).awaitEnd();
    System.out.println("ended");
    // The pipe closes if the parent dies.
    System.in.read();
  }
}
