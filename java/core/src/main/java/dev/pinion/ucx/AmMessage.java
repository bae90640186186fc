package dev.pinion.ucx;

import dev.pinion.memory.MemoryBuffer;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * An active message that has arrived. Whoever is handed it closes it, which closes its buffer. Any
 * thread may use it; using the buffer after that is an {@link IllegalStateException}.
 */
public final class AmMessage implements AutoCloseable {
  private final MemoryBuffer buffer;
  private final byte[] header;
  private final @Nullable Endpoint endpoint;
  private final AtomicBoolean closed = new AtomicBoolean();

  AmMessage(MemoryBuffer buffer, byte[] header, @Nullable Endpoint endpoint) {
    this.buffer = buffer;
    this.header = header;
    this.endpoint = endpoint;
  }

  /**
   * Returns the payload, at its exact length. To keep it past {@link #close}, call its {@code
   * incRefCount}.
   */
  public MemoryBuffer buffer() {
    return buffer;
  }

  /** Returns the sender's header, which is empty if it gave none. The array is the caller's. */
  public byte[] header() {
    return header;
  }

  /**
   * Returns the endpoint that it came by. There is none if the sender connected by worker address,
   * and this side has not connected back.
   */
  public Optional<Endpoint> endpoint() {
    return Optional.ofNullable(endpoint);
  }

  /** Closes the buffer. Closing again does nothing. */
  @Override
  public void close() {
    if (!closed.getAndSet(true)) {
      buffer.close();
    }
  }

  @Override
  public String toString() {
    return "AmMessage[" + buffer.getLength() + " bytes, header of " + header.length + "]";
  }
}
