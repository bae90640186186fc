package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.PinionSide.TAG;
import static dev.pinion.benchmarks.sweep.Side.Memory.ARRAY;
import static dev.pinion.benchmarks.sweep.Side.Memory.DIRECT;
import static dev.pinion.benchmarks.sweep.Side.Memory.PAGEABLE;
import static dev.pinion.benchmarks.sweep.Side.Memory.PINNED;
import static dev.pinion.benchmarks.sweep.Table.ALL;
import static dev.pinion.benchmarks.sweep.Table.ENDS;
import static dev.pinion.benchmarks.sweep.Table.SOME;
import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Loop.Step;
import dev.pinion.benchmarks.sweep.Side.Flow;
import dev.pinion.benchmarks.sweep.Side.Memory;
import dev.pinion.benchmarks.sweep.Table.Maker;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.ProgressMode;
import dev.pinion.ucx.Request;
import dev.pinion.ucx.TagMask;
import dev.pinion.ucx.Worker;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Every UCX operation beside JUCX's, between two workers that share only the process. */
final class UcxRows {
  private static final int[] CURVE = {3, 777, 5 << 10, 9 << 10, 47 << 10, 300 << 10, (5 << 20) + 1};
  private static final Duration PATIENCE = Duration.ofSeconds(10);

  private final Table table;

  /** How one library sends a message and receives one. */
  private record Talk<S>(Step<S> send, Step<S> receive) {}

  private UcxRows(Table table) {
    this.table = table;
  }

  static void addTo(Table table) {
    table.against("JUCX", Table.LEVEL);
    UcxRows rows = new UcxRows(table);
    rows.messages();
    rows.remoteMemory();
    rows.calls();
    rows.python();
    rows.tasks();
  }

  private void messages() {
    Step<PinionSide> send = p -> p.endpoint.tagSend(p.source, TAG).await();
    Talk<PinionSide> tag = new Talk<>(send, p -> p.endpoint.tagRecv(p.target, TAG).await());
    Talk<JucxSide> theirTag = new Talk<>(JucxSide::send, JucxSide::receive);
    pingPong("tag", CURVE, PINNED, tag, theirTag);
    pingPong("tag-pageable", SOME, PAGEABLE, tag, theirTag);
    pingPong(
        "tag-ByteBuffer",
        SOME,
        DIRECT,
        new Talk<>(
            p -> p.endpoint.tagSend(p.out, TAG).await(),
            p -> p.endpoint.tagRecv(p.in, TAG).await()),
        theirTag);
    pingPong(
        "tag-array",
        ALL,
        ARRAY,
        new Talk<>(
            p -> p.endpoint.tagSend(p.out.array(), TAG).await(),
            p -> p.endpoint.tagRecv(p.in.array(), TAG).await()),
        throughArrays(theirTag));
    pingPong(
        "tag-any",
        ENDS,
        PINNED,
        new Talk<>(send, p -> p.worker.tagRecv(p.target, TAG, TagMask.of(1)).await(PATIENCE)),
        theirTag);
    pingPong(
        "tag-future",
        ENDS,
        PINNED,
        new Talk<>(send, p -> p.endpoint.tagRecv(p.target, TAG).toFuture().join()),
        theirTag);
    pingPong(
        "tag-awaitAny",
        ENDS,
        PINNED,
        new Talk<>(
            send, p -> Request.awaitAny(List.of(p.endpoint.tagRecv(p.target, TAG)), PATIENCE)),
        theirTag);
    pingPong(
        "tag-awaitAll",
        ENDS,
        PINNED,
        new Talk<>(send, p -> Request.awaitAll(List.of(p.endpoint.tagRecv(p.target, TAG)))),
        theirTag);
    pingPong(
        "tag-onCompletion",
        ENDS,
        PINNED,
        new Talk<>(send, PinionSide::receiveThroughCallback),
        theirTag);
    pingPong(
        "tagReserve",
        SOME,
        PINNED,
        new Talk<>(send, PinionSide::receiveReserved),
        new Talk<>(JucxSide::send, JucxSide::receiveReserved));

    pingPong(
        "stream",
        ALL,
        PINNED,
        new Talk<>(
            p -> p.endpoint.streamSend(p.source).await(),
            p -> p.endpoint.streamRecv(p.target).await()),
        new Talk<>(JucxSide::sendStream, JucxSide::receiveStream));
    pingPong(
        "stream-array",
        SOME,
        ARRAY,
        new Talk<>(
            p -> p.endpoint.streamSend(p.out.array()).await(),
            p -> p.endpoint.streamRecv(p.in.array()).await()),
        throughArrays(new Talk<>(JucxSide::sendStream, JucxSide::receiveStream)));

    Talk<JucxSide> theirMessage = new Talk<>(JucxSide::sendMessage, JucxSide::receiveMessage);
    pingPong(
        "am",
        ALL,
        PINNED,
        new Talk<>(
            p -> p.endpoint.amSend(p.source).await(), p -> p.take(p.endpoint.amRecv().await())),
        theirMessage);
    pingPong(
        "am-callback",
        SOME,
        PINNED,
        new Talk<>(
            p -> p.endpoint.amSend(p.source, PinionSide.TO_CALLBACK).await(),
            PinionSide::awaitCallback),
        theirMessage);

    table.against("JUCX, 4 messages of known size", Table.LIMIT);
    pingPong(
        "multi",
        SOME,
        PINNED,
        new Talk<>(PinionSide::sendFrames, PinionSide::receiveFrames),
        new Talk<>(
            theirTag.send.repeated(PinionSide.FRAMES),
            theirTag.receive.repeated(PinionSide.FRAMES)));
    table.against("JUCX", Table.LEVEL);
  }

  private static Talk<JucxSide> throughArrays(Talk<JucxSide> talk) {
    Step<JucxSide> copyOut = JucxSide::copyOut;
    return new Talk<>(copyOut.then(talk.send), talk.receive.then(JucxSide::copyIn));
  }

  private void remoteMemory() {
    oneSided(
        "put",
        Flow.THERE,
        p -> p.flushAfter(p.endpoint.memPut(p.source, p.theirTarget, 0)),
        JucxSide::put);
    oneSided(
        "get",
        Flow.BACK,
        p -> p.endpoint.memGet(p.target, p.theirSource, 0).await(),
        JucxSide::get);
    call(
        "register",
        ENDS,
        p -> PinionSide.keyAndClose(p.context.register(p.source)),
        j -> j.keyAndClose(false));
    call(
        "allocate",
        ENDS,
        p -> PinionSide.keyAndClose(p.context.allocate(p.size)),
        j -> j.keyAndClose(true));
  }

  private void calls() {
    call("progress", UNSIZED, PinionSide::progress, JucxSide::progress);
    call("tagProbe", UNSIZED, p -> p.worker.tagProbe(TAG, TagMask.FULL), j -> j.probe(false));
    call("amProbe", UNSIZED, p -> p.endpoint.amProbe(), j -> j.probe(false));
    call("cancel", UNSIZED, PinionSide::cancelReceive, JucxSide::cancelReceive);
    call("flush", UNSIZED, p -> p.finish(p.endpoint.flush()), JucxSide::flushAlone);
    call("address", UNSIZED, p -> p.worker.address().toBytes(), j -> j.worker.getAddress());
    call(
        "listen",
        UNSIZED,
        p -> p.worker.listen(Side.ANY_PORT, caller -> {}).close(),
        j -> j.listen().close());
    call("connect", UNSIZED, p -> p.close(p.connect()), j -> j.close(j.connect()));
    call(
        "connect-address",
        UNSIZED,
        p -> p.close(p.connectByAddress()),
        j -> j.close(j.connectByAddress()));
    call(
        "worker",
        UNSIZED,
        p -> p.context.createWorker(ProgressMode.CALLER).close(),
        j -> j.newWorker().close());
    call(
        "worker-thread",
        UNSIZED,
        p -> p.context.createWorker().close(),
        j -> j.newWorker().close());
    call("context", UNSIZED, p -> Context.create().close(), j -> JucxSide.newContext().close());
  }

  private void python() {
    table.against("JUCX, 16 bytes with no checksum", Table.LIMIT);
    table.add(
        "python-handshake",
        new int[] {16},
        Lockstep.of(
            scope -> PinionSide.connected(scope, PINNED),
            Flow.NONE,
            1,
            PinionSide::handshake,
            PinionSide::handshake),
        Lockstep.of(
            scope -> JucxSide.connected(scope, PINNED),
            Flow.BOTH,
            1,
            JucxSide::swap,
            JucxSide::swap));
    table.against("JUCX, a length and a message", Table.LEVEL);
    pingPong(
        "python-object",
        SOME,
        PINNED,
        new Talk<>(p -> p.python().sendObject(p.source).await(), PinionSide::receiveObject),
        new Talk<>(JucxSide::sendObject, JucxSide::receiveObject));
  }

  private void tasks() {
    table.against("a single-thread executor", Table.LEVEL);
    Maker<Worker> worker = scope -> scope.own(scope.own(Context.create()).createWorker());
    Maker<Loop> executor =
        scope -> {
          ExecutorService service = Executors.newSingleThreadExecutor();
          scope.own(service::shutdown);
          return Loop.of(service, it -> it.submit(() -> {}).get());
        };
    table.add(
        "runBeforeProgress",
        UNSIZED,
        Table.loop(worker, it -> it.runBeforeProgress(() -> {}, PATIENCE)),
        executor);
    table.add(
        "runAfterProgress",
        UNSIZED,
        Table.loop(worker, it -> it.runAfterProgress(() -> {}, PATIENCE)),
        executor);
  }

  private void pingPong(
      String name, int[] sizes, Memory memory, Talk<PinionSide> own, Talk<JucxSide> peer) {
    table.add(
        name,
        sizes,
        Lockstep.pingPong(scope -> PinionSide.connected(scope, memory), own.send, own.receive),
        Lockstep.pingPong(scope -> JucxSide.connected(scope, memory), peer.send, peer.receive));
  }

  /** The second side only drives its worker. */
  private void oneSided(String name, Flow flow, Step<PinionSide> own, Step<JucxSide> peer) {
    table.add(
        name,
        ALL,
        Lockstep.of(scope -> PinionSide.connected(scope, PINNED), flow, 1, own, idle -> {}),
        Lockstep.of(scope -> JucxSide.connected(scope, PINNED), flow, 1, peer, idle -> {}));
  }

  private void call(String name, int[] sizes, Step<PinionSide> own, Step<JucxSide> peer) {
    table.add(
        name,
        sizes,
        Table.loop(scope -> PinionSide.connected(scope, PINNED).first(), own),
        Table.loop(scope -> JucxSide.connected(scope, PINNED).first(), peer));
  }
}
