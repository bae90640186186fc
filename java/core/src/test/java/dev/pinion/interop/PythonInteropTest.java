package dev.pinion.interop;

import static dev.pinion.interop.Payloads.WAIT;
import static dev.pinion.interop.Payloads.inverted;
import static dev.pinion.testing.Checks.loopback;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import dev.pinion.testing.Bytes;
import dev.pinion.testing.Child;
import dev.pinion.ucx.AmMessage;
import dev.pinion.ucx.Context;
import dev.pinion.ucx.Endpoint;
import dev.pinion.ucx.PythonEndpoint;
import dev.pinion.ucx.Worker;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Pinion against {@code echo.py}, on the released Python package {@code ucxx}. */
@Tag("checkout")
class PythonInteropTest {
  @Test
  void pythonConnects() throws Exception {
    session("connects").run().assertSuccess();
  }

  /** Python's listener takes every interface, so it gets a network that has only loopback. */
  @Test
  void pythonListens() throws Exception {
    String[] ownNetwork = {
      "unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"
    };
    assumeTrue(
        Child.program("true").under(ownNetwork).run().exitCode() == 0,
        "needs network namespaces and ip");
    session("listens").under(ownNetwork).run().assertSuccess();
  }

  private static Child.Builder session(String python) {
    String packages = System.getProperty("pinion.test.python");
    assumeTrue(Files.exists(Path.of(packages, "ucxx")), "needs Python 3.11 to 3.14");
    return Child.jvm(Session.class, python, packages, System.getProperty("pinion.peers"));
  }

  static final class Session {
    public static void main(String[] args) throws Exception {
      Path script = Path.of(Session.class.getResource("echo.py").toURI());
      Child.Builder python =
          Child.program("python3", "-S", "-B", script.toString())
              .env("PYTHONPATH", args[1])
              .env("LD_LIBRARY_PATH", args[2] + "/lib:" + args[2] + "/libucx/lib")
              .env("UCX_NET_DEVICES", "lo");
      try (Context context = Context.create();
          Worker worker = context.createWorker()) {
        CompletableFuture<Endpoint> endpoint = new CompletableFuture<>();
        boolean pythonListens = args[0].equals("listens");
        if (!pythonListens) {
          int port =
              worker
                  .listen(loopback(0), client -> endpoint.complete(client.accept()))
                  .address()
                  .getPort();
          python.options(Integer.toString(port));
        }
        try (Child peer = python.start()) {
          if (pythonListens) {
            endpoint.complete(worker.connect(loopback(Integer.parseInt(peer.awaitLine("port ")))));
          }
          exchange(PythonEndpoint.handshake(endpoint.get(WAIT.toSeconds(), SECONDS), WAIT));
        }
      }
    }

    private static void exchange(PythonEndpoint python) {
      Endpoint endpoint = python.endpoint();
      byte[] content = Bytes.random(100_000);
      byte[] expected = inverted(content);

      byte[] answer = new byte[content.length];
      endpoint.tagSend(content, python.sendTag()).await(WAIT);
      endpoint.tagRecv(answer, python.recvTag()).await(WAIT);
      assertArrayEquals(expected, answer);

      endpoint.tagSend(expected, python.sendTag(42)).await(WAIT);
      endpoint.tagRecv(answer, python.recvTag(42)).await(WAIT);
      assertArrayEquals(content, answer);

      try (HostMemoryBuffer buffer = Bytes.host(content)) {
        python.sendObject(buffer).await(WAIT);
        try (HostMemoryBuffer object = python.recvObject(WAIT)) {
          assertArrayEquals(expected, Bytes.of(object));
        }

        endpoint.tagMultiSend(List.of(buffer, buffer, buffer), python.sendTag()).await(WAIT);
        List<MemoryBuffer> frames = endpoint.tagMultiRecv(python.recvTag()).await(WAIT);
        assertEquals(3, frames.size());
        frames.forEach(frame -> assertArrayEquals(expected, Bytes.of(frame)));
        frames.forEach(MemoryBuffer::close);
      }

      endpoint.amSend(content).await(WAIT);
      try (AmMessage message = endpoint.amRecv().await(WAIT)) {
        assertArrayEquals(expected, Bytes.of(message.buffer()));
      }
    }
  }
}
