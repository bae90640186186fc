package dev.pinion.benchmarks.sweep;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.ucx.AmCallbackId;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.AmOptions;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.Listener;
import dev.pinion.ucx.MemoryHandle;
import dev.pinion.ucx.ProgressMode;
import dev.pinion.ucx.PythonEndpoint;
import dev.pinion.ucx.RemoteKey;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.Tag;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.TagMessage;
import dev.pinion.ucx.Worker;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/** A UCX worker of Pinion's with a context of its own, on default settings in CALLER mode. */
@SuppressWarnings("NullAway.Init") // The fields that need both sides are set by connected().
final class PinionSide extends Side {
  static final Tag TAG = Tag.of(1);
  static final int FRAMES = 4;
  private static final AmCallbackId CALLBACK = AmCallbackId.of("sweep", 1);
  static final AmOptions TO_CALLBACK =
      AmOptions.DEFAULT.withHeader(new byte[5]).withCallback(CALLBACK);
  private static final Duration PATIENCE = Duration.ofSeconds(10);

  final Context context;
  final Worker worker;
  private final Listener listener;
  private final Queue<Endpoint> accepted = new ArrayDeque<>();
  private int callbacks;
  private @Nullable PythonEndpoint python;
  PinionSide other;
  Endpoint endpoint;
  RemoteKey theirSource;
  RemoteKey theirTarget;

  private PinionSide(Scope scope, Memory memory) {
    super(scope, memory);
    context = scope.own(Context.create());
    worker = context.createWorker(ProgressMode.CALLER);
    scope.own(() -> worker.close(Duration.ZERO));
    listener = worker.listen(ANY_PORT, request -> accepted.add(request.accept()));
    worker.registerAmCallback(
        CALLBACK,
        message -> {
          take(message);
          callbacks++;
        });
  }

  static Pair<PinionSide> connected(Scope scope, Memory memory) {
    PinionSide first = new PinionSide(scope, memory);
    PinionSide second = new PinionSide(scope, memory);
    first.other = second;
    second.other = first;
    List<Endpoint> ends = first.connect();
    first.endpoint = ends.get(0);
    second.endpoint = ends.get(1);
    first.theirSource = second.lend(scope, second.source);
    first.theirTarget = second.lend(scope, second.target);
    return new Pair<>(first, second);
  }

  private RemoteKey lend(Scope scope, MemoryBuffer buffer) {
    MemoryHandle handle = scope.own(context.register(buffer));
    return RemoteKey.fromBytes(handle.remoteKey().toBytes());
  }

  /** Returns both ends of a new connection, which has carried a message. */
  List<Endpoint> connect() {
    Endpoint own = worker.connect(other.listener.address());
    while (other.accepted.isEmpty()) {
      progress();
      other.progress();
    }
    return greet(own, other.accepted.remove());
  }

  List<Endpoint> connectByAddress() {
    return greet(worker.connect(other.worker.address()), other.worker.connect(worker.address()));
  }

  private List<Endpoint> greet(Endpoint own, Endpoint theirs) {
    finish(own.tagSend(source, 0, 1, TAG), theirs.tagRecv(other.target, 0, 1, TAG));
    finish(own.flush(), theirs.flush());
    return List.of(own, theirs);
  }

  void close(List<Endpoint> ends) {
    finish(ends.get(0).closeAsync(PATIENCE), ends.get(1).closeAsync(PATIENCE));
  }

  /** Drives both sides from this thread until the requests have succeeded. */
  void finish(Request<?>... requests) {
    for (Request<?> request : requests) {
      while (!request.isCompleted()) {
        progress();
        other.progress();
      }
      request.await();
    }
  }

  @Override
  void progress() {
    worker.progress();
  }

  void receiveReserved() {
    Optional<TagMessage> message = worker.tagReserve(TAG, TagMask.FULL);
    for (; message.isEmpty(); message = worker.tagReserve(TAG, TagMask.FULL)) {
      progress();
    }
    message.get().receive(target).await();
  }

  void cancelReceive() {
    Request<?> request = endpoint.tagRecv(target, TAG);
    request.cancel();
    while (!request.isCompleted()) {
      progress();
    }
  }

  void take(AmMessage message) {
    try (message) {
      keep(message.buffer());
    }
  }

  void awaitCallback() {
    while (callbacks == 0) {
      progress();
    }
    callbacks--;
  }

  void receiveThroughCallback() {
    endpoint.tagRecv(target, TAG).onCompletion((info, failure) -> callbacks++);
    awaitCallback();
  }

  void sendFrames() {
    endpoint.tagMultiSend(Collections.nCopies(FRAMES, source), TAG).await();
  }

  void receiveFrames() {
    for (MemoryBuffer frame : endpoint.tagMultiRecv(TAG).await()) {
      try (frame) {
        keep(frame);
      }
    }
  }

  PythonEndpoint handshake() {
    python = PythonEndpoint.handshake(endpoint, PATIENCE);
    return python;
  }

  PythonEndpoint python() {
    return python == null ? handshake() : python;
  }

  void receiveObject() {
    try (MemoryBuffer object = python().recvObject(PATIENCE)) {
      keep(object);
    }
  }

  private void keep(MemoryBuffer arrived) {
    if (verifying) {
      in.put(0, ((HostMemoryBuffer) arrived).asByteBuffer(), 0, size);
    }
  }

  void flushAfter(Request<Void> put) {
    endpoint.flush().await();
    put.await();
  }

  static void keyAndClose(MemoryHandle handle) {
    try (handle) {
      handle.remoteKey().toBytes();
    }
  }
}
