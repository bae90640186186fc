package dev.pinion.ucx;

import static dev.pinion.testing.Checks.eventually;
import static dev.pinion.ucx.Pair.ANY_PORT;
import static dev.pinion.ucx.Pair.PATIENCE;
import static dev.pinion.ucx.Pair.TAG;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.pinion.testing.Bytes;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Contexts, listeners, and how endpoints begin and end. */
class ConnectionTest {
  @Test
  void settingsAreReadAsTypedAndWinOverTheDefaults() {
    try (Context plain = Context.create();
        Context custom =
            Context.builder()
                .config(" ucx_tls ", " tcp\r\n")
                .config("rndv_thresh", "16k")
                .build()) {
      assertEquals("lo", plain.config().get("NET_DEVICES"));
      assertEquals("y", plain.config().get("MM_ERROR_HANDLING"));
      assertTrue(plain.transports().containsAll(List.of("sysv", "tcp")), plain.info());
      assertEquals(List.of("tcp"), custom.transports());
      assertTrue(
          custom.config().get("RNDV_THRESH").contains("16K"), custom.config().get("RNDV_THRESH"));
    }
    assertEquals(Ucx.Source.BUNDLED, Ucx.library().source());
  }

  @ParameterizedTest
  @CsvSource({
    "RNDV_THRESH,soon",
    "NO_SUCH_KEY,1",
    "TLS,pigeon",
    "UNIFIED_MODE,y",
    "TCP_TX_SEG_SIZE,32 KiB",
    "MM_ERROR_HANDLING,true"
  })
  void aBadSettingIsNamed(String key, String value) {
    Exception refusal =
        assertThrows(
            RuntimeException.class,
            () -> {
              try (Context context = Context.builder().config(key, value).build()) {
                context.createWorker().close();
              }
            });
    // A transport knows its own settings without their prefix.
    assertTrue(
        refusal.getMessage().contains(key.replaceFirst("^(TCP|MM)_", "")), refusal.getMessage());
  }

  @Test
  void aDefaultContextStaysOnThisHost() throws Exception {
    InetAddress wildcard = InetAddress.getByAddress(new byte[4]);
    try (Context context = Context.create();
        Worker worker = context.createWorker()) {
      Exception refusal =
          assertThrows(
              IllegalArgumentException.class,
              () -> worker.listen(new InetSocketAddress(wildcard, 0), r -> {}));
      assertTrue(refusal.getMessage().contains("network("), refusal.getMessage());
      assertThrows(IllegalArgumentException.class, () -> Context.builder().network(wildcard));
      InetSocketAddress ipv6 = new InetSocketAddress(InetAddress.getByName("::1"), 0);
      refusal = assertThrows(IllegalArgumentException.class, () -> worker.listen(ipv6, r -> {}));
      assertTrue(refusal.getMessage().contains("IPv4"), refusal.getMessage());
    }
  }

  @ParameterizedTest
  @CsvSource({"127.0.0.1,all", "localhost,all", "::1,all", "::1,tcp"})
  void connectsByAnyKindOfHost(String host, String transports) throws Exception {
    assumeTrue(
        NetworkInterface.getByInetAddress(InetAddress.getByName(host)) != null, "no " + host);
    try (Context context =
            Context.builder()
                .config("TLS", transports)
                .network(InetAddress.getByName(host))
                .build();
        Worker server = context.createWorker();
        Worker client = context.createWorker()) {
      BlockingQueue<ConnectionRequest> requests = new LinkedBlockingQueue<>();
      Listener listener = server.listen(InetSocketAddress.createUnresolved(host, 0), requests::add);
      assertNotEquals(0, listener.address().getPort());
      Endpoint endpoint =
          client.connect(InetSocketAddress.createUnresolved(host, listener.address().getPort()));
      endpoint.amSend(Bytes.random(50_000));
      ConnectionRequest request = requests.poll(30, TimeUnit.SECONDS);
      assertTrue(request.clientAddress().getAddress().isLoopbackAddress());
      Endpoint accepted = request.accept();
      assertThrows(IllegalStateException.class, request::accept);
      listener.close();
      assertArrayEquals(Bytes.random(50_000), Bytes.take(accepted.amRecv().await(PATIENCE)));
    }
  }

  @Test
  void refusalsReachTheClient() {
    try (Context context = Context.create();
        Worker server = context.createWorker();
        Worker client = context.createWorker()) {
      Listener rejecting = server.listen(ANY_PORT, ConnectionRequest::reject);
      assertRefused(RejectedException.class, client.connect(rejecting.address()));
      assertThrows(BusyException.class, () -> server.listen(rejecting.address(), request -> {}));

      rejecting.close();
      assertRefused(UcxException.class, client.connect(rejecting.address()));

      Listener throwing =
          server.listen(
              rejecting.address(),
              request -> {
                throw new IllegalStateException("thrown on purpose");
              });
      assertRefused(RejectedException.class, client.connect(throwing.address()));

      CompletableFuture<ConnectionRequest> unanswered = new CompletableFuture<>();
      Listener silent = server.listen(ANY_PORT, unanswered::complete);
      Endpoint waiting = client.connect(silent.address());
      eventually(unanswered::isDone);
      silent.close();
      assertRefused(RejectedException.class, waiting);
      assertThrows(IllegalStateException.class, unanswered.join()::accept);
    }
  }

  private static void assertRefused(Class<? extends UcxException> expected, Endpoint endpoint) {
    for (Request<?> request :
        List.of(
            endpoint.tagSend(new byte[1], TAG),
            endpoint.tagRecv(new byte[1], TAG),
            endpoint.amRecv())) {
      assertThrows(expected, () -> request.await(PATIENCE));
    }
    assertFalse(endpoint.isAlive());
    assertInstanceOf(expected, endpoint.error().orElseThrow());
    endpoint.close();
  }

  @Test
  void noPartOfAnAddressPassesForOne() {
    for (String version : List.of("v1", "v2")) {
      try (Context context =
              Context.builder()
                  .config("ADDRESS_VERSION", version)
                  .config("ADDRESS_DEBUG_INFO", "y")
                  .build();
          Worker worker = context.createWorker()) {
        byte[] bytes = worker.address().toBytes();
        for (int length = 0; length < bytes.length - 8; length++) {
          byte[] part = Arrays.copyOf(bytes, length);
          assertThrows(InvalidAddressException.class, () -> Address.fromBytes(part));
        }
        Endpoint self = worker.connect(Address.fromBytes(bytes));
        self.tagSend(new byte[3], TAG);
        assertEquals(3, self.tagRecv(new byte[3], TAG).await(PATIENCE).length());
      }
    }
  }

  @Test
  void endpointsWorkWithoutFailureDetection() {
    try (Context context = Context.create();
        Worker server = context.createWorker();
        Worker client = context.createWorker()) {
      CompletableFuture<Endpoint> accepted = new CompletableFuture<>();
      Listener listener =
          server.listen(ANY_PORT, request -> accepted.complete(request.accept(false)));
      Endpoint endpoint = client.connect(listener.address(), false);
      endpoint.amSend(Bytes.random(9));
      assertArrayEquals(Bytes.random(9), Bytes.take(accepted.join().amRecv().await(PATIENCE)));
      endpoint.closeAsync(PATIENCE).await();

      Endpoint self = client.connect(client.address(), false);
      Request<Void> read = self.streamRecv(new byte[3]);
      self.streamSend(new byte[3]);
      read.await(PATIENCE);
    }
  }

  @ParameterizedTest
  @EnumSource
  void closeDeliversWhatWasSentEvenToReceivesThatComeLater(Pair.Kind kind) {
    try (Pair pair = kind.open()) {
      CompletableFuture<Optional<UcxException>> clientEnd = new CompletableFuture<>();
      CompletableFuture<Optional<UcxException>> serverEnd = new CompletableFuture<>();
      pair.client.onClose(clientEnd::complete);
      pair.server.onClose(serverEnd::complete);
      List<Request<?>> idle =
          List.of(
              pair.client.tagRecv(new byte[1], TAG),
              pair.client.streamRecv(new byte[1]),
              pair.client.amRecv(),
              pair.client.tagMultiRecv(Tag.of(1)),
              pair.client.tagMultiRecv(Tag.of(1)));
      for (int i = 0; i < 500; i++) {
        pair.client.tagSend(Bytes.random(50, i), TAG);
        pair.client.streamSend(Bytes.random(50, i));
        pair.client.amSend(Bytes.random(50, i));
      }
      pair.await(pair.client.closeAsync(PATIENCE));
      pair.driveUntil(() -> clientEnd.isDone() && serverEnd.isDone());
      assertEquals(Optional.empty(), clientEnd.join());
      assertInstanceOf(ConnectionResetException.class, serverEnd.join().orElseThrow());
      idle.forEach(request -> assertThrows(CanceledException.class, () -> pair.await(request)));
      assertThrows(IllegalStateException.class, () -> pair.client.tagSend(new byte[1], TAG));

      byte[] got = new byte[50];
      for (int i = 0; i < 500; i++) {
        pair.await(pair.server.tagRecv(got, TAG));
        assertArrayEquals(Bytes.random(50, i), got);
        pair.await(pair.server.streamRecv(got));
        assertArrayEquals(Bytes.random(50, i), got);
        assertArrayEquals(Bytes.random(50, i), Bytes.take(pair.await(pair.server.amRecv())));
      }
      Endpoint server = pair.server;
      for (Request<?> late :
          List.of(
              server.tagRecv(got, TAG),
              server.streamRecv(got),
              server.amRecv(),
              server.tagMultiRecv(TAG),
              server.tagSend(got, TAG),
              server.flush())) {
        assertThrows(ConnectionResetException.class, () -> pair.await(late));
      }
    }
  }

  @Test
  void aMessageSentJustBeforeACloseIsReceivedAfterIt() throws Exception {
    try (Context context = Context.create();
        Worker server = context.createWorker();
        Worker client = context.createWorker()) {
      BlockingQueue<Endpoint> accepted = new LinkedBlockingQueue<>();
      Listener listener = server.listen(ANY_PORT, request -> accepted.add(request.accept()));
      for (int i = 0; i < 100; i++) {
        try (Endpoint near = client.connect(listener.address())) {
          near.tagSend(new byte[i], TAG).await(PATIENCE);
        }
        try (Endpoint far = accepted.take()) {
          eventually(() -> !far.isAlive());
          assertEquals(i, far.tagRecv(new byte[100], TAG).await(PATIENCE).length());
          assertTrue(far.transports().contains("sysv"), far.transports().toString());
        }
      }
    }
  }

  @Test
  void aSenderLearnsOfDeliveryEvenIfTheReceiverClosesAtOnce() {
    for (int i = 0; i < 20; i++) {
      try (Pair pair = new Pair()) {
        Request<Void> sent = pair.client.tagSend(new byte[100_000], TAG);
        pair.await(pair.server.tagRecv(new byte[100_000], TAG));
        pair.server.close();
        pair.await(sent);
      }
    }
  }

  @Test
  void aCloseThatCannotDeliverIsForcedAndSaysSo() {
    try (Pair pair = new Pair()) {
      Request<Void> unwanted = pair.client.tagSend(new byte[100_000], TAG);
      assertThrows(TimedOutException.class, pair.client.closeAsync(Duration.ofMillis(100))::await);
      assertInstanceOf(TimedOutException.class, pair.client.error().orElseThrow());
      assertTrue(
          assertThrows(TimedOutException.class, unwanted::await).getMessage().contains("forced"));
    }
  }

  @Test
  void anyOrderOfClosingIsSafe() {
    Pair pair = new Pair();
    pair.context.close();
    assertThrows(IllegalStateException.class, pair.context::createWorker);
    pair.client.tagSend(new byte[2], TAG);
    assertEquals(2, pair.await(pair.server.tagRecv(new byte[2], TAG)).length());
    Request<?> pending = pair.serverWorker.tagRecv(new byte[1], TAG, TagMask.FULL);
    pair.serverWorker.close();
    assertThrows(CanceledException.class, pending::await);
    assertFalse(pair.serverWorker.progressThread().orElseThrow().isAlive());
    assertThrows(IllegalStateException.class, () -> pair.server.tagSend(new byte[1], TAG));
    assertThrows(IllegalStateException.class, pair.server::amRecv);
    assertThrows(IllegalStateException.class, pair.serverWorker::address);
    pending.cancel();
    pair.server.close();
    pair.listener.close();
    pair.close();
  }

  @Test
  void pythonsHandshakeAgreesOnTags() {
    assertEquals(0xe744faf73c5747fdL, PythonEndpoint.checksum(1));
    assertEquals(0x81ca8f731742cb98L, PythonEndpoint.checksum(-1));
    assertEquals(Tag.of(0x749b8cae77297346L), PythonEndpoint.combine(1, 42));
    try (Pair pair = new Pair();
        var sent = Bytes.host(Bytes.random(20_000))) {
      var listening =
          CompletableFuture.supplyAsync(() -> PythonEndpoint.handshake(pair.server, PATIENCE));
      PythonEndpoint client = PythonEndpoint.handshake(pair.client, PATIENCE);
      PythonEndpoint server = listening.join();
      assertEquals(server.recvTag(5), client.sendTag(5));
      client.sendObject(sent);
      try (var received = server.recvObject(PATIENCE)) {
        assertArrayEquals(Bytes.random(20_000), Bytes.of(received));
      }
      pair.client.tagSend(new byte[] {0, 0, 0, 0, 0, 0, 0, -1}, client.sendTag());
      assertThrows(ExceedsLimitException.class, () -> server.recvObject(PATIENCE));
      pair.client.streamSend(new byte[16]);
      assertThrows(
          InvalidParamException.class, () -> PythonEndpoint.handshake(pair.server, PATIENCE));
    }
  }

  @Test
  void eachStatusHasItsOwnException() {
    for (int status = -1; status >= -25; status--) {
      UcxException exception = UcxException.of(status, "text");
      assertEquals(status, exception.status());
      assertNotEquals(UcxException.class, exception.getClass());
    }
    assertInstanceOf(LinkFailureException.class, UcxException.of(-47, ""));
    assertInstanceOf(EndpointTimeoutException.class, UcxException.of(-80, ""));
    assertInstanceOf(EndpointFailureException.class, UcxException.of(-89, ""));
    assertEquals(UcxException.class, UcxException.of(-99, "").getClass());
  }
}
