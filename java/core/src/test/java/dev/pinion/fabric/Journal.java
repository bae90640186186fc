package dev.pinion.fabric;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import dev.pinion.fabric.FabricException.Reason;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** Keeps what reaches the handlers of its type, in order. */
final class Journal {
  private final BlockingQueue<Object> entries = new LinkedBlockingQueue<>();

  final MessageType type =
      MessageType.named("test")
          .onSend(note("send"))
          .onReceive(note("receive"))
          .onWrite(note("write"))
          .onRead(note("read"))
          .onFailure((endpoint, workId, cause) -> entries.add(new Failed(workId, cause.reason())));

  record Done(String what, long workId, int immediate, long length) {}

  record Failed(long workId, Reason reason) {}

  record Disconnected(Reason reason) {}

  private MessageType.Handler note(String what) {
    return (endpoint, workId, immediate, length) ->
        entries.add(new Done(what, workId, immediate, length));
  }

  void watch(FabricEndpoint endpoint) {
    endpoint.onDisconnect(cause -> entries.add(new Disconnected(cause.reason())));
  }

  Object next() throws InterruptedException {
    Object entry = entries.poll(10, TimeUnit.SECONDS);
    assertNotNull(entry, "no handler ran");
    return entry;
  }

  void assertQuiet() throws InterruptedException {
    assertNull(entries.poll(50, TimeUnit.MILLISECONDS));
  }
}
