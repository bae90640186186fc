package dev.pinion.benchmarks;

import java.util.concurrent.atomic.AtomicReference;
import org.openucx.jucx.ucp.UcpConnectionRequest;
import org.openucx.jucx.ucp.UcpContext;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpEndpointParams;
import org.openucx.jucx.ucp.UcpListenerParams;
import org.openucx.jucx.ucp.UcpMemMapParams;
import org.openucx.jucx.ucp.UcpParams;
import org.openucx.jucx.ucp.UcpRequest;
import org.openucx.jucx.ucp.UcpWorker;
import org.openucx.jucx.ucp.UcpWorkerParams;

/** JUCX at its fastest: one thread, raw addresses, no callbacks and no failure detection. */
final class JucxLink implements Exchange.Link {
  private final Exchange exchange;
  private final UcpWorker worker;
  private final UcpEndpoint endpoint;
  private final long memory;
  private final UcpRequest[] requests;

  private JucxLink(Exchange exchange) throws Exception {
    this.exchange = exchange;
    UcpContext context = new UcpContext(new UcpParams().requestTagFeature());
    worker = context.newWorker(new UcpWorkerParams());
    memory =
        context.memoryMap(new UcpMemMapParams().allocate().setLength(exchange.span())).getAddress();
    requests = new UcpRequest[exchange.ack + 1];
    UcpEndpointParams peer = new UcpEndpointParams();
    if (exchange.isServer()) {
      AtomicReference<UcpConnectionRequest> arrived = new AtomicReference<>();
      UcpListenerParams listen =
          new UcpListenerParams().setSockAddr(exchange.address).setConnectionHandler(arrived::set);
      Exchange.announce(worker.newListener(listen).getAddress());
      while (arrived.get() == null) {
        worker.progress();
      }
      peer.setConnectionRequest(arrived.get());
    } else {
      peer.setSocketAddress(exchange.address);
    }
    endpoint = worker.newEndpoint(peer);
  }

  static void run(Options options) throws Exception {
    Exchange exchange = new Exchange(options);
    JucxLink link = new JucxLink(exchange);
    exchange.run(thread -> link);
  }

  @Override
  public void send(int slot) {
    requests[slot] =
        endpoint.sendTaggedNonBlocking(
            memory + exchange.offset(slot), exchange.length(slot), exchange.tag(0, slot), null);
  }

  @Override
  public void receive(int slot) {
    requests[slot] =
        worker.recvTaggedNonBlocking(
            memory + exchange.offset(slot), exchange.length(slot), exchange.tag(0, slot), -1, null);
  }

  @Override
  public void await(int slot) throws Exception {
    worker.progressRequest(requests[slot]);
  }
}
