package dev.pinion.fabric;

import dev.pinion.internal.Failure;
import dev.pinion.internal.Operation;
import org.jspecify.annotations.Nullable;

/** One posted send, receive, write or read. When it has ended, it runs its type's handler. */
final class Work extends Operation<Void> implements Runnable {
  private static final String[] NAMES = {"send", "receive", "write", "read"};

  private final FabricEndpoint endpoint;
  private final MessageType type;
  private final long workId;
  private final int action;
  private final MessageType.@Nullable Handler handler;
  private int immediate;
  private long length;

  Work(FabricEndpoint endpoint, MessageType type, long workId, int how) {
    super(endpoint.loop);
    this.endpoint = endpoint;
    this.type = type;
    this.workId = workId;
    action = how & ~(NativeFabric.SIGNALED | NativeFabric.INLINE);
    MessageType.Handler wanted = type.handler(action);
    handler = action == NativeFabric.WRITE && (how & NativeFabric.SIGNALED) == 0 ? null : wanted;
  }

  @Override
  protected void accept(long first, long second, long third) {
    immediate = (int) first;
    length = second;
  }

  @Override
  protected void release(@Nullable Failure failure) {
    endpoint.makeRoom();
    if (failure != null) {
      endpoint.loop.dispatch(() -> report(new FabricException(failure.code(), failure.message())));
    } else if (handler != null) {
      endpoint.loop.dispatch(this);
    }
  }

  @Override
  public void run() {
    if (handler != null) {
      handler.completed(endpoint, workId, immediate, length);
    }
  }

  private void report(FabricException cause) {
    MessageType.FailureHandler failureHandler = type.failureHandler();
    boolean unused =
        action == NativeFabric.RECEIVE
            && switch (cause.reason()) {
              case DISCONNECTED, CANCELED, TIMED_OUT, REFUSED -> true;
              default -> false;
            };
    if (failureHandler != null) {
      failureHandler.failed(endpoint, workId, cause);
    } else if (!unused) {
      FabricLoop.LOG.warn(
          "The {} {} of type {} failed: {}", NAMES[action], workId, type, cause.getMessage());
    }
  }

  @Override
  @SuppressWarnings("NullAway") // Void has no other value.
  protected Void result() {
    return null;
  }

  @Override
  protected void cancel() {}
}
