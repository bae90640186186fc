package dev.pinion.ucx;

import dev.pinion.internal.Buffers;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.MemoryBuffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;

/**
 * An endpoint whose peer is a Python program on {@code ucxx.create_listener} or {@code
 * ucxx.create_endpoint}, which begin with a handshake that agrees on tags.
 *
 * <p>Python's {@code send}, {@code recv}, {@code send_multi} and {@code recv_multi} are the {@link
 * #endpoint}'s tag methods with {@link #sendTag} and {@link #recvTag}; its active messages need no
 * tag. Closing this closes the endpoint. Any thread may use it, but only one at a time each of the
 * two methods for objects. Failures are {@link UcxException}s.
 */
public final class PythonEndpoint implements AutoCloseable {
  /** Python's {@code hash} leaves the integers from 0 up to this as they are. */
  private static final long MAX_USER_TAG = (1L << 61) - 2;

  private final Endpoint endpoint;
  private final long ownTag;
  private final long peerTag;

  private PythonEndpoint(Endpoint endpoint, long ownTag, long peerTag) {
    this.endpoint = endpoint;
    this.ownTag = ownTag;
    this.peerTag = peerTag;
  }

  /**
   * Makes the handshake on a new endpoint, from either side of the connection. If that fails, the
   * endpoint is closed.
   *
   * @throws InvalidParamException if the peer's answer is not that handshake
   * @throws TimedOutException if it does not come in time
   */
  public static PythonEndpoint handshake(Endpoint endpoint, Duration timeout) {
    long ownTag = ThreadLocalRandom.current().nextLong();
    ByteBuffer answer = longs(2);
    try {
      Request.awaitAll(
          List.of(endpoint.streamSend(greeting(ownTag)), endpoint.streamRecv(answer)), timeout);
      return new PythonEndpoint(endpoint, ownTag, tagIn(answer));
    } catch (RuntimeException e) {
      endpoint.closeAsync(Duration.ZERO);
      throw e;
    }
  }

  static ByteBuffer greeting(long tag) {
    return longs(2).putLong(tag).putLong(checksum(tag)).flip();
  }

  static long tagIn(ByteBuffer greeting) {
    long tag = greeting.getLong(0);
    if (greeting.getLong(Long.BYTES) != checksum(tag)) {
      throw new InvalidParamException(
          "the peer's first 16 bytes are not the handshake of Python's ucxx");
    }
    return tag;
  }

  static long lengthIn(ByteBuffer prefix, long limit) {
    long length = prefix.getLong(0);
    if (Long.compareUnsigned(length, limit) > 0) {
      throw new ExceedsLimitException(
          "the peer announced an object of "
              + Long.toUnsignedString(length)
              + " bytes; maxMessageBytes is "
              + limit);
    }
    return length;
  }

  private static ByteBuffer longs(int count) {
    return ByteBuffer.allocate(count * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
  }

  static long checksum(long tag) {
    return hash("(" + Long.toUnsignedString(tag) + ",)");
  }

  static Tag combine(long tag, long userTag) {
    if (userTag < 0 || userTag > MAX_USER_TAG) {
      throw new IllegalArgumentException("a Python tag must be from 0 to 2^61 - 2, not " + userTag);
    }
    return Tag.of(hash("(" + Long.toUnsignedString(tag) + ", " + userTag + ")"));
  }

  private static long hash(String text) {
    try {
      byte[] digest =
          MessageDigest.getInstance("SHA-1").digest(text.getBytes(StandardCharsets.US_ASCII));
      return ByteBuffer.wrap(digest).getLong();
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException("this Java has no SHA-1", e);
    }
  }

  /** Returns the endpoint underneath. */
  public Endpoint endpoint() {
    return endpoint;
  }

  /** Returns the tag that the peer's {@code recv} matches by default. */
  public Tag sendTag() {
    return Tag.of(peerTag);
  }

  /** Returns the tag that the peer's {@code recv(tag=userTag)} matches. */
  public Tag sendTag(long userTag) {
    return combine(peerTag, userTag);
  }

  /** Returns the tag that the peer's {@code send} uses by default. */
  public Tag recvTag() {
    return Tag.of(ownTag);
  }

  /** Returns the tag that the peer's {@code send(tag=userTag)} uses. */
  public Tag recvTag(long userTag) {
    return combine(ownTag, userTag);
  }

  /** Sends a buffer to the peer's {@code recv_obj}. */
  public Request<Void> sendObject(MemoryBuffer buffer) {
    // A closed buffer must be refused before its length has gone out.
    Buffers.handle(buffer);
    endpoint.tagSend(longs(1).putLong(0, buffer.getLength()), sendTag());
    return endpoint.tagSend(buffer, sendTag());
  }

  /**
   * Waits for what the peer's {@code send_obj} sends, and returns it in a buffer that the caller
   * closes. The timeout applies to each of its two messages.
   *
   * @throws ExceedsLimitException if it is longer than the worker's {@code maxMessageBytes}
   */
  public HostMemoryBuffer recvObject(Duration timeout) {
    ByteBuffer prefix = longs(1);
    receive(endpoint.tagRecv(prefix, recvTag()), Long.BYTES, timeout);
    long length = lengthIn(prefix, endpoint.worker().maxMessageBytes());
    HostMemoryBuffer buffer = WorkerLoop.scratch(length);
    try {
      receive(endpoint.tagRecv(buffer, recvTag()), length, timeout);
      return buffer;
    } catch (RuntimeException e) {
      buffer.close();
      throw e;
    }
  }

  private static void receive(Request<TagInfo> request, long expected, Duration timeout) {
    long length;
    try {
      length = request.await(timeout).length();
    } catch (TimedOutException | WaitInterruptedException e) {
      request.cancel();
      if (!request.isCompleted() || request.error().isPresent()) {
        throw e;
      }
      length = request.await().length();
    }
    if (length != expected) {
      throw new InvalidParamException(
          "the peer sent " + length + " bytes of an object in place of " + expected);
    }
  }

  /** Closes the endpoint. */
  @Override
  public void close() {
    endpoint.close();
  }

  @Override
  public String toString() {
    return "Python" + endpoint;
  }
}
