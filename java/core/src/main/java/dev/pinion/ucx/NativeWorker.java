package dev.pinion.ucx;

import dev.pinion.internal.Bridge;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * The native worker. Call it under its loop's lock. A call that submits returns the operation's
 * key, or -1 if it has succeeded already. Endpoint 0 stands for the whole worker.
 */
final class NativeWorker {
  // The kinds of transfer, and the values that each takes.
  static final int TAG_SEND = 0; // tag
  static final int STREAM_SEND = 1;
  static final int AM_SEND = 2;
  static final int PUT = 3; // key, offset
  static final int TAG_RECV = 4; // tag, mask
  static final int STREAM_RECV = 5;
  static final int GET = 6; // key, offset
  static final int TAG_TAKE = 7; // message
  static final int AM_FETCH = 8; // offer

  static {
    Bridge.bind(NativeWorker.class);
  }

  private NativeWorker() {}

  static native long create(long context, long messageBytes, long unclaimedBytes, boolean delayed);

  static native long engine(long worker);

  static native void close(long worker, boolean abandoned);

  static native byte[] address(long worker);

  static native String name(long worker);

  static native String info(long worker);

  static native long unclaimedBytes(long worker);

  static native long[] listen(long worker, byte[] host, int port, int scope);

  static native void closeListener(long worker, long listener);

  static native long accept(long worker, long request, boolean detectFailure);

  static native boolean reject(long worker, long request);

  static native long connect(long worker, byte[] host, int port, int scope, boolean detectFailure);

  static native long connectToWorker(long worker, byte[] address, boolean detectFailure);

  static native long sender(long worker, long endpoint);

  static native String endpointInfo(long worker, long endpoint);

  static native String[] transports(long worker, long endpoint);

  static native void closeEndpoint(long worker, long endpoint, long nanos);

  static native int transfer(
      long worker,
      int kind,
      long endpoint,
      long buffer,
      long offset,
      long length,
      long first,
      long second);

  static native int transferDirect(
      long worker,
      int kind,
      long endpoint,
      ByteBuffer buffer,
      long offset,
      long length,
      long first,
      long second);

  static native int sendCopy(
      long worker, int kind, long endpoint, byte[] bytes, long first, long second);

  static native int amSend(
      long worker,
      long endpoint,
      long buffer,
      long offset,
      long length,
      byte[] header,
      byte @Nullable [] owner,
      long callback,
      boolean strict);

  static native int flush(long worker, long endpoint);

  static native void cancel(long worker, int key);

  static native void cancelReceives(long worker, long endpoint);

  static native long @Nullable [] tagProbe(long worker, long tag, long mask, boolean reserve);

  static native void tagDiscard(long worker, long message);

  static native int tagMultiSend(long worker, long endpoint, long[] frames, long tag);

  static native int tagMultiRecv(long worker, long endpoint, long tag);

  static native long[] framesWanted(long worker, int key);

  static native void supplyFrames(long worker, int key, long[] buffers, @Nullable String failure);

  static native void amDecline(long worker, long offer);

  static native void offerAllMessages(long worker, boolean all);

  static native void setUnclaimedMessages(long worker, long bytes);

  static native long unpackKey(long worker, long endpoint, byte[] key);

  static native void recall(long worker, long memory);

  static native void closeKey(long worker, long key);
}
