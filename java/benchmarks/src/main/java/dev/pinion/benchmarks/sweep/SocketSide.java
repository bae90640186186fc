package dev.pinion.benchmarks.sweep;

import java.io.EOFException;
import java.io.IOException;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;

/** A bare TCP socket that spins, with no framing: what libfabric's tcp provider is built on. */
final class SocketSide extends Side {
  private final SocketChannel channel;
  private final ByteBuffer signal = ByteBuffer.allocateDirect(1);

  private SocketSide(Scope scope, SocketChannel channel) throws IOException {
    super(scope, Memory.PINNED);
    this.channel = scope.own(channel).setOption(StandardSocketOptions.TCP_NODELAY, true);
    channel.configureBlocking(false);
  }

  static ServerSocketChannel listen() throws IOException {
    return ServerSocketChannel.open().bind(ANY_PORT);
  }

  static Pair<SocketSide> connected(Scope scope) throws IOException {
    try (ServerSocketChannel listener = listen()) {
      return new Pair<>(
          new SocketSide(scope, SocketChannel.open(listener.getLocalAddress())),
          new SocketSide(scope, listener.accept()));
    }
  }

  static void connectAndClose(ServerSocketChannel listener) throws IOException {
    SocketChannel caller = SocketChannel.open(listener.getLocalAddress());
    listener.accept().close();
    caller.close();
  }

  void send() throws IOException {
    write(out);
  }

  void receive() throws IOException {
    read(in);
  }

  void signal() throws IOException {
    write(signal);
  }

  void awaitSignal() throws IOException {
    read(signal);
  }

  private void write(ByteBuffer bytes) throws IOException {
    for (bytes.clear(); bytes.hasRemaining(); ) {
      channel.write(bytes);
    }
  }

  private void read(ByteBuffer bytes) throws IOException {
    for (bytes.clear(); bytes.hasRemaining(); ) {
      if (channel.read(bytes) < 0) {
        throw new EOFException();
      }
    }
  }
}
