package dev.pinion.benchmarks.sweep;

import dev.pinion.ucx.Ucx;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import org.openucx.jucx.UcxUtils;
import org.openucx.jucx.ucp.UcpAmData;
import org.openucx.jucx.ucp.UcpConnectionRequest;
import org.openucx.jucx.ucp.UcpConstants;
import org.openucx.jucx.ucp.UcpContext;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpEndpointParams;
import org.openucx.jucx.ucp.UcpListener;
import org.openucx.jucx.ucp.UcpListenerParams;
import org.openucx.jucx.ucp.UcpMemMapParams;
import org.openucx.jucx.ucp.UcpMemory;
import org.openucx.jucx.ucp.UcpParams;
import org.openucx.jucx.ucp.UcpRemoteKey;
import org.openucx.jucx.ucp.UcpRequest;
import org.openucx.jucx.ucp.UcpTagMessage;
import org.openucx.jucx.ucp.UcpWorker;
import org.openucx.jucx.ucp.UcpWorkerParams;
import org.openucx.jucx.ucs.UcsConstants;

/**
 * JUCX at its fastest, on the UCX that Pinion has loaded: raw addresses, no failure detection, and
 * no allocation for what arrives.
 */
@SuppressWarnings("NullAway.Init") // The fields that need both sides are set by connected().
final class JucxSide extends Side {
  private static final long TAG = 1;
  private static final long FULL_MASK = -1;

  final UcpContext context;
  final UcpWorker worker;
  private final UcpListener listener;
  private final Queue<UcpConnectionRequest> callers = new ArrayDeque<>();
  private final Queue<UcpRequest> fetches = new ArrayDeque<>();
  private final ByteBuffer prefix = ByteBuffer.allocateDirect(Long.BYTES);
  private final long prefixAddress;
  private final long from;
  private final long to;
  private int messages;
  private JucxSide other;
  private UcpEndpoint endpoint;
  private UcpRemoteKey theirSource;
  private UcpRemoteKey theirTarget;

  private JucxSide(Scope scope, Memory memory) {
    super(scope, memory);
    context = scope.own(newContext());
    from = memory == Memory.DIRECT ? UcxUtils.getAddress(out) : source.getAddress();
    to = memory == Memory.DIRECT ? UcxUtils.getAddress(in) : target.getAddress();
    prefixAddress = UcxUtils.getAddress(prefix);
    worker = scope.own(newWorker());
    listener = scope.own(listen());
    worker.setAmRecvHandler(
        0, (header, length, data, sender) -> arrived(data), UcpConstants.UCP_AM_FLAG_WHOLE_MSG);
  }

  static UcpContext newContext() {
    Ucx.library();
    return new UcpContext(
        new UcpParams()
            .requestTagFeature()
            .requestStreamFeature()
            .requestAmFeature()
            .requestRmaFeature()
            .setConfig("NET_DEVICES", "lo"));
  }

  UcpWorker newWorker() {
    return context.newWorker(new UcpWorkerParams());
  }

  UcpListener listen() {
    return worker.newListener(
        new UcpListenerParams().setSockAddr(ANY_PORT).setConnectionHandler(callers::add));
  }

  static Pair<JucxSide> connected(Scope scope, Memory memory) throws Exception {
    JucxSide first = new JucxSide(scope, memory);
    JucxSide second = new JucxSide(scope, memory);
    first.other = second;
    second.other = first;
    List<UcpEndpoint> ends = first.connect();
    first.endpoint = ends.get(0);
    second.endpoint = ends.get(1);
    scope.own(() -> first.close(ends));
    first.theirSource = first.borrow(scope, second.from);
    first.theirTarget = first.borrow(scope, second.to);
    return new Pair<>(first, second);
  }

  private UcpRemoteKey borrow(Scope scope, long address) {
    UcpMemory memory = scope.own(other.map(new UcpMemMapParams().setAddress(address)));
    return scope.own(endpoint.unpackRemoteKey(memory.getRemoteKeyBuffer()));
  }

  private UcpMemory map(UcpMemMapParams place) {
    return context.memoryMap(place.setLength(size));
  }

  void keyAndClose(boolean allocate) {
    UcpMemMapParams place = new UcpMemMapParams();
    try (UcpMemory memory = map(allocate ? place.allocate() : place.setAddress(from))) {
      memory.getRemoteKeyBuffer();
    }
  }

  List<UcpEndpoint> connect() throws Exception {
    UcpEndpoint own =
        worker.newEndpoint(new UcpEndpointParams().setSocketAddress(other.listener.getAddress()));
    while (other.callers.isEmpty()) {
      progress();
      other.progress();
    }
    UcpEndpoint theirs =
        other.worker.newEndpoint(
            new UcpEndpointParams().setConnectionRequest(other.callers.remove()));
    return greet(own, theirs);
  }

  List<UcpEndpoint> connectByAddress() throws Exception {
    return greet(endpointTo(other), other.endpointTo(this));
  }

  private UcpEndpoint endpointTo(JucxSide peer) {
    return worker.newEndpoint(new UcpEndpointParams().setUcpAddress(peer.worker.getAddress()));
  }

  private List<UcpEndpoint> greet(UcpEndpoint own, UcpEndpoint theirs) throws Exception {
    finish(
        own.sendTaggedNonBlocking(from, 1, TAG, null),
        other.worker.recvTaggedNonBlocking(other.to, 1, TAG, FULL_MASK, null));
    finish(own.flushNonBlocking(null), theirs.flushNonBlocking(null));
    return List.of(own, theirs);
  }

  void close(List<UcpEndpoint> ends) throws Exception {
    finish(ends.get(0).closeNonBlockingFlush(), ends.get(1).closeNonBlockingFlush());
  }

  void flushAlone() throws Exception {
    finish(endpoint.flushNonBlocking(null));
  }

  private void finish(UcpRequest... requests) throws Exception {
    for (UcpRequest request : requests) {
      while (!request.isCompleted()) {
        progress();
        other.progress();
      }
    }
  }

  @Override
  void progress() throws Exception {
    worker.progress();
  }

  UcpRequest postSend() {
    return endpoint.sendTaggedNonBlocking(from, size, TAG, null);
  }

  UcpRequest postReceive() {
    return worker.recvTaggedNonBlocking(to, size, TAG, FULL_MASK, null);
  }

  void send() throws Exception {
    worker.progressRequest(postSend());
  }

  void receive() throws Exception {
    worker.progressRequest(postReceive());
  }

  /** JUCX takes no arrays, so they go through native memory. */
  void copyOut() {
    source.setBytes(0, out.array(), 0, size);
  }

  void copyIn() {
    target.getBytes(in.array(), 0, 0, size);
  }

  UcpTagMessage probe(boolean remove) {
    return worker.tagProbeNonBlocking(TAG, FULL_MASK, remove);
  }

  void receiveReserved() throws Exception {
    UcpTagMessage message = probe(true);
    for (; message == null; message = probe(true)) {
      progress();
    }
    worker.progressRequest(worker.recvTaggedMessageNonBlocking(to, size, message, null));
  }

  void cancelReceive() throws Exception {
    UcpRequest request = postReceive();
    worker.cancelRequest(request);
    worker.progressRequest(request);
  }

  void sendStream() throws Exception {
    worker.progressRequest(endpoint.sendStreamNonBlocking(from, size, null));
  }

  void receiveStream() throws Exception {
    worker.progressRequest(
        endpoint.recvStreamNonBlocking(to, size, UcpConstants.UCP_STREAM_RECV_FLAG_WAITALL, null));
  }

  void swap() throws Exception {
    sendStream();
    receiveStream();
  }

  void sendObject() throws Exception {
    prefix.putLong(0, size);
    worker.progressRequest(endpoint.sendTaggedNonBlocking(prefixAddress, Long.BYTES, TAG, null));
    send();
  }

  void receiveObject() throws Exception {
    worker.progressRequest(
        worker.recvTaggedNonBlocking(prefixAddress, Long.BYTES, TAG, FULL_MASK, null));
    receive();
  }

  void sendMessage() throws Exception {
    worker.progressRequest(
        endpoint.sendAmNonBlocking(0, 0, 0, from, size, UcpConstants.UCP_AM_SEND_FLAG_REPLY, null));
  }

  private int arrived(UcpAmData data) {
    if (!data.isDataValid()) {
      fetches.add(data.receive(to, null));
    } else if (verifying) {
      ByteBuffer bytes = UcxUtils.getByteBufferView(data.getDataAddress(), size);
      in.put(0, bytes, 0, size);
    }
    messages++;
    return UcsConstants.STATUS.UCS_OK;
  }

  void receiveMessage() throws Exception {
    while (messages == 0) {
      progress();
    }
    messages--;
    if (!fetches.isEmpty()) {
      worker.progressRequest(fetches.remove());
    }
  }

  void put() throws Exception {
    UcpRequest put = endpoint.putNonBlocking(from, size, other.to, theirTarget, null);
    worker.progressRequest(endpoint.flushNonBlocking(null));
    worker.progressRequest(put);
  }

  void get() throws Exception {
    worker.progressRequest(endpoint.getNonBlocking(other.from, theirSource, to, size, null));
  }
}
