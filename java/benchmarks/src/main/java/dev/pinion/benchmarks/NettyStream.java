package dev.pinion.benchmarks;

import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.FixedRecvByteBufAllocator;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.SimpleChannelInboundHandler;
import io.netty.channel.epoll.EpollIoHandler;
import io.netty.channel.epoll.EpollServerSocketChannel;
import io.netty.channel.epoll.EpollSocketChannel;
import java.net.InetSocketAddress;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Netty's epoll transport at its fastest: it streams from direct buffers, with no framing and no
 * acknowledgement. As in {@link Exchange}, each message of a window has memory of its own on the
 * sending side; the receiver drops the bytes from one pooled buffer.
 */
final class NettyStream {
  private NettyStream() {}

  static void run(Options options) throws InterruptedException {
    Exchange exchange = new Exchange(options);
    int size = Math.toIntExact(exchange.size);
    EventLoopGroup loop = new MultiThreadIoEventLoopGroup(1, EpollIoHandler.newFactory());
    AtomicLong received = new AtomicLong();
    SimpleChannelInboundHandler<ByteBuf> counter =
        new SimpleChannelInboundHandler<>() {
          @Override
          protected void channelRead0(ChannelHandlerContext context, ByteBuf bytes) {
            received.addAndGet(bytes.readableBytes());
          }
        };
    if (exchange.isServer()) {
      Channel listener =
          new ServerBootstrap()
              .group(loop)
              .channel(EpollServerSocketChannel.class)
              .childOption(ChannelOption.RECVBUF_ALLOCATOR, new FixedRecvByteBufAllocator(size))
              .childHandler(counter)
              .bind(exchange.address)
              .sync()
              .channel();
      Exchange.announce((InetSocketAddress) listener.localAddress());
      while (received.get() == 0) {
        Thread.sleep(10);
      }
      Meter.measure(() -> received.get() / size);
    } else {
      Channel channel =
          new Bootstrap()
              .group(loop)
              .channel(EpollSocketChannel.class)
              .handler(counter)
              .connect(exchange.address)
              .sync()
              .channel();
      for (int slot = 0; slot < exchange.ack; slot++) {
        sendForGood(channel, Unpooled.directBuffer(size).writeZero(size));
      }
    }
  }

  private static void sendForGood(Channel channel, ByteBuf message) {
    channel
        .writeAndFlush(message.retainedDuplicate())
        .addListener(sent -> channel.eventLoop().execute(() -> sendForGood(channel, message)));
  }
}
