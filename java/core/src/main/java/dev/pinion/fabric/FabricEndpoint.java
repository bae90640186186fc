package dev.pinion.fabric;

import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A reliable, ordered connection to one member, from {@link Fabric#connect}. The caller closes it,
 * or else its fabric does. Any thread may use it.
 *
 * <p>A post that returns has started its work, which then ends exactly once: in a handler of its
 * {@link MessageType}. Until then its range of memory is the transfer's. A post that throws has
 * started nothing. It throws {@link FabricException} if the connection is lost or the queue stays
 * full for the {@linkplain #setPostTimeout timeout}, and {@link IllegalStateException} after {@link
 * #close}. Any failed transfer ends the connection.
 *
 * <p>Messages fill the peer's receives in the order of posting. One that finds no receive waits for
 * it, and can hold up the sends, writes and reads that are posted after it.
 */
public final class FabricEndpoint implements AutoCloseable {
  static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(5);
  private static final Duration POST_TIMEOUT = Duration.ofSeconds(30);

  /** A provider can also be full with other endpoints' work, whose end wakes nobody here. */
  private static final long RETRY_NANOS = 20_000_000;

  final FabricLoop loop;
  final long link;
  private final int member;
  private volatile long postNanos = POST_TIMEOUT.toNanos();

  // Written under the loop's lock.
  private final List<Consumer<? super FabricException>> disconnectHandlers = new ArrayList<>();
  private volatile boolean connecting;
  private volatile boolean connected;
  private volatile boolean closed;
  private volatile @Nullable Failure end;
  private @Nullable Wait room;
  private @Nullable Wait closing;
  private @Nullable Failure lostBeforeClose;

  /** Which side of a connection a member takes. By convention the lower id is the server. */
  public enum Role {
    /** Waits for the member to call. */
    SERVER,
    /** Calls the member until it answers. */
    CLIENT
  }

  FabricEndpoint(FabricLoop loop, long link, int member) {
    this.loop = loop;
    this.link = link;
    this.member = member;
  }

  void connect(long nanos) {
    connecting = true;
    loop.call(
            node -> {
              checkUsable();
              return Wait.connect(loop, link, nanos, () -> connected = true);
            })
        .get("connecting to member " + member);
  }

  /** Returns the id of the member at the other end. */
  public int member() {
    return member;
  }

  /** Returns whether the connection has been made, and neither closed nor lost. */
  public boolean isAlive() {
    return connected && !closed && end == null;
  }

  /** Sets how long a post waits for room in a full queue. The default is 30 seconds. */
  public void setPostTimeout(Duration timeout) {
    postNanos = Operation.nanos(timeout);
  }

  /**
   * Adds a handler for the end of the connection, unless this side closes it first. It runs once,
   * after the failure handlers of the work that was pending, and even if the end has come already.
   */
  public void onDisconnect(Consumer<? super FabricException> handler) {
    Objects.requireNonNull(handler);
    loop.ifOpen(
        node -> {
          disconnectHandlers.add(handler);
          reportDisconnect();
        });
  }

  /** Sends a range of a region, and a 32-bit {@code immediate} that the receive's handler gets. */
  public void postSend(
      MemoryRegion region, long offset, long length, long workId, int immediate, MessageType type) {
    long source = locate(region, offset, length);
    post(
        NativeFabric.SEND,
        source,
        offset,
        length,
        Integer.toUnsignedLong(immediate),
        0,
        workId,
        type);
  }

  /** Receives one message of up to {@code length} bytes. A longer one fails the receive. */
  public void postRecv(
      MemoryRegion region, long offset, long length, long workId, MessageType type) {
    post(NativeFabric.RECEIVE, locate(region, offset, length), offset, length, 0, 0, workId, type);
  }

  /** Sends only an immediate. Like any message, it uses up one of the peer's receives. */
  public void postEmptySend(long workId, int immediate, MessageType type) {
    post(NativeFabric.SEND, 0, 0, 0, Integer.toUnsignedLong(immediate), 0, workId, type);
  }

  /** Receives one message that has only an immediate. */
  public void postEmptyRecv(long workId, MessageType type) {
    post(NativeFabric.RECEIVE, 0, 0, 0, 0, 0, workId, type);
  }

  /**
   * Writes a range of a region into the peer's memory. No handler runs there, but a message that is
   * sent afterwards arrives after the write has landed.
   *
   * @param signaled whether the write handler runs. Without it nothing acknowledges the write, and
   *     its source is free once a later signaled write or read has completed
   * @param inline whether the bytes are copied within this call, so that the source is free at
   *     once. More than {@link Fabric.Limits#inlineBytes} is an {@link IllegalArgumentException}
   */
  public void postWrite(
      MemoryRegion region,
      long offset,
      long length,
      long workId,
      RemoteMemoryRegion remote,
      long remoteOffset,
      MessageType type,
      boolean signaled,
      boolean inline) {
    int how =
        NativeFabric.WRITE
            | (signaled ? NativeFabric.SIGNALED : 0)
            | (inline ? NativeFabric.INLINE : 0);
    long source = locate(region, offset, length);
    post(
        how,
        source,
        offset,
        length,
        locate(remote, remoteOffset, length),
        remote.key(),
        workId,
        type);
  }

  /** Reads the peer's memory into a range of a region. It sees this endpoint's earlier writes. */
  public void postRead(
      MemoryRegion region,
      long offset,
      long length,
      long workId,
      RemoteMemoryRegion remote,
      long remoteOffset,
      MessageType type) {
    long target = locate(region, offset, length);
    long place = locate(remote, remoteOffset, length);
    post(NativeFabric.READ, target, offset, length, place, remote.key(), workId, type);
  }

  private long locate(MemoryRegion region, long offset, long length) {
    Objects.checkFromIndexSize(offset, length, region.size());
    return region.idIn(loop);
  }

  private long locate(RemoteMemoryRegion remote, long offset, long length) {
    if (remote.member() != member) {
      throw new IllegalArgumentException(
          "the region is member " + remote.member() + "'s, but the endpoint leads to " + member);
    }
    return remote.base() + Objects.checkFromIndexSize(offset, length, remote.size());
  }

  private void post(
      int how,
      long region,
      long offset,
      long length,
      long value,
      long key,
      long workId,
      MessageType type) {
    Work work = new Work(this, type, workId, how);
    long fullSince = 0;
    for (boolean first = true; ; first = false) {
      Wait full;
      loop.enter();
      try {
        checkUsable();
        int ticket = NativeFabric.post(loop.handle, link, how, region, offset, length, value, key);
        if (ticket >= 0) {
          loop.track(work, ticket);
          return;
        }
        full = room == null ? new Wait(loop) : room;
        room = full;
      } finally {
        loop.leave();
      }
      fullSince = first ? System.nanoTime() : fullSince;
      awaitRoom(full, how == NativeFabric.RECEIVE ? "receive" : "send", fullSince);
    }
  }

  private void awaitRoom(Wait full, String queue, long since) {
    if (!connecting) {
      throw new IllegalStateException("postRecvs has posted more receives than the queue holds");
    }
    long left = postNanos - (System.nanoTime() - since);
    if (left <= 0) {
      throw new FabricException(
          FabricException.ETIMEDOUT,
          "the %s queue for member %s stayed full for %s ms"
              .formatted(queue, member, postNanos / 1_000_000));
    }
    full.await(Math.min(left, RETRY_NANOS), "waiting for room in a queue");
  }

  private void checkUsable() {
    if (closed) {
      throw new IllegalStateException("the endpoint is closed");
    }
    Failure cause = end;
    if (cause != null) {
      throw cause.raise();
    }
  }

  /** Wakes the posts that wait, under the lock. */
  void makeRoom() {
    Wait waiting = room;
    if (waiting != null) {
      room = null;
      waiting.signal();
    }
  }

  /** Takes the end of the native link, under the lock. */
  void ended(Failure cause) {
    end = cause;
    if (!closed) {
      lostBeforeClose = cause;
    }
    makeRoom();
    reportDisconnect();
  }

  private void reportDisconnect() {
    Failure cause = end;
    if (cause != null && connected && !closed) {
      for (Consumer<? super FabricException> handler : disconnectHandlers) {
        loop.dispatch(() -> handler.accept(new FabricException(cause.code(), cause.message())));
      }
      disconnectHandlers.clear();
    }
  }

  /**
   * Waits until the peer has taken all that was sent and written, and ends the connection. At the
   * timeout or an interrupt it ends it regardless. Work that is still pending then fails, as unused
   * receives always do. Closing again only waits for the first close.
   *
   * <p>A message is taken when it has filled a receive, so the peer must post one for each.
   *
   * @return false if delivery is in doubt, because the time ran out or the connection was lost
   */
  public boolean close(Duration timeout) {
    beginClose(Operation.nanos(timeout));
    return finishClose() == null;
  }

  /** Like {@link #close(Duration)} with 5 seconds. It logs a warning if they run out. */
  @Override
  public void close() {
    beginClose(CLOSE_TIMEOUT.toNanos());
    finishCloseOrWarn();
  }

  void beginClose(long nanos) {
    loop.ifOpen(
        node -> {
          if (!closed) {
            closed = true;
            makeRoom();
            int ticket = NativeFabric.closeLink(node, link, nanos);
            closing = ticket < 0 ? null : loop.track(new Wait(loop), ticket);
          }
        });
  }

  void finishCloseOrWarn() {
    FabricException doubt = finishClose();
    if (doubt != null && doubt.reason() == FabricException.Reason.TIMED_OUT && connected) {
      FabricLoop.LOG.warn("An endpoint was {}", doubt.getMessage());
    }
  }

  /** Returns why delivery is in doubt, if it is. */
  private @Nullable FabricException finishClose() {
    if (lostBeforeClose != null) {
      return new FabricException(lostBeforeClose.code(), lostBeforeClose.message());
    }
    try {
      if (closing != null) {
        closing.get("closing an endpoint");
      }
      return null;
    } catch (FabricException e) {
      loop.abort(link);
      return e;
    }
  }

  @Override
  public String toString() {
    return "endpoint from member " + loop.id + " to " + member;
  }
}
