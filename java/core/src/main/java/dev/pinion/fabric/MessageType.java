package dev.pinion.fabric;

import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The handlers for work that is posted under it. Immutable; any thread and any fabric may use it.
 *
 * <p>A type is local: it is not sent, and a receive completes under the type that it was posted
 * with. A fabric's handlers run one at a time, in the order of completion, on a thread of its own
 * and under no lock. They may post, connect and close. One that throws is logged.
 *
 * <pre>{@code
 * MessageType blocks = MessageType.named("block")
 *     .onReceive((endpoint, workId, immediate, length) -> System.out.println(length + " bytes"))
 *     .onFailure((endpoint, workId, cause) -> cause.printStackTrace());
 * }</pre>
 */
public final class MessageType {
  /** Has no handlers. */
  public static final MessageType IGNORED = named("ignored");

  private final String name;
  private final @Nullable Handler[] handlers;
  private final @Nullable FailureHandler failureHandler;

  /** Told of work that has succeeded, on the fabric's callback thread. What it throws is logged. */
  @FunctionalInterface
  public interface Handler {
    /**
     * For a receive, {@code immediate} and {@code length} are the message's. For other work they
     * are 0 and the length that was posted.
     */
    void completed(FabricEndpoint endpoint, long workId, int immediate, long length);
  }

  /** Told of work that has failed, on the fabric's callback thread. What it throws is logged. */
  @FunctionalInterface
  public interface FailureHandler {
    /** The work's memory is free again, and the endpoint has ended. */
    void failed(FabricEndpoint endpoint, long workId, FabricException cause);
  }

  private MessageType(
      String name, @Nullable Handler[] handlers, @Nullable FailureHandler failureHandler) {
    this.name = name;
    this.handlers = handlers;
    this.failureHandler = failureHandler;
  }

  /** Returns a type with no handlers yet. The name appears in logs. */
  public static MessageType named(String name) {
    return new MessageType(Objects.requireNonNull(name), new Handler[NativeFabric.READ + 1], null);
  }

  /** Returns a copy with this handler for sends. It runs once the source may be reused. */
  public MessageType onSend(Handler handler) {
    return with(NativeFabric.SEND, handler);
  }

  /** Returns a copy with this handler for receives. */
  public MessageType onReceive(Handler handler) {
    return with(NativeFabric.RECEIVE, handler);
  }

  /** Returns a copy with this handler for signaled writes. It runs once the bytes have landed. */
  public MessageType onWrite(Handler handler) {
    return with(NativeFabric.WRITE, handler);
  }

  /** Returns a copy with this handler for reads. */
  public MessageType onRead(Handler handler) {
    return with(NativeFabric.READ, handler);
  }

  /**
   * Returns a copy with this handler for failed work of any kind. Without one, failures are logged,
   * except for receives that were still unused when their endpoint ended.
   */
  public MessageType onFailure(FailureHandler handler) {
    return new MessageType(name, handlers, Objects.requireNonNull(handler));
  }

  private MessageType with(int action, Handler handler) {
    @Nullable Handler[] changed = handlers.clone();
    changed[action] = Objects.requireNonNull(handler);
    return new MessageType(name, changed, failureHandler);
  }

  @Nullable Handler handler(int action) {
    return handlers[action];
  }

  @Nullable FailureHandler failureHandler() {
    return failureHandler;
  }

  /** Returns the name. */
  @Override
  public String toString() {
    return name;
  }
}
