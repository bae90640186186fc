package dev.pinion.fabric;

/** A failure of libfabric, of a connection or of a transfer. Immutable. */
public final class FabricException extends RuntimeException {
  static final int EINTR = 4;
  static final int ETIMEDOUT = 110;

  private static final long serialVersionUID = 1L;

  /** libfabric's error number. */
  private final int code;

  /** The failures that a program may want to tell apart. */
  public enum Reason {
    /** There is no libfabric, or it lacks the provider or the domain. */
    UNAVAILABLE,
    /** Something other than the wanted member listens at its address. */
    REFUSED,
    /** A connection was not made, or a queue stayed full, until the deadline. */
    TIMED_OUT,
    /** The waiting thread was interrupted. Its flag stays set. */
    INTERRUPTED,
    /** The peer closed the connection or died, or a failed transfer ended the connection. */
    DISCONNECTED,
    /** This side closed the endpoint or the fabric, or removed the member. */
    CANCELED,
    /** A message was longer than its receive. */
    TRUNCATED,
    /** Anything else; see {@link FabricException#code}. */
    OTHER
  }

  /** Makes an exception for one of libfabric's error numbers. */
  public FabricException(int code, String message) {
    super(message);
    this.code = code;
  }

  /** Returns libfabric's error number, which is positive. Below 256 it is Linux's {@code errno}. */
  public int code() {
    return code;
  }

  /** Returns the kind of failure. */
  public Reason reason() {
    return switch (code) {
      case 38, 61 -> Reason.UNAVAILABLE; // FI_ENOSYS, FI_ENODATA
      case 111 -> Reason.REFUSED; // FI_ECONNREFUSED
      case ETIMEDOUT -> Reason.TIMED_OUT;
      case EINTR -> Reason.INTERRUPTED;
      case 104 -> Reason.DISCONNECTED; // FI_ECONNRESET
      case 125 -> Reason.CANCELED; // FI_ECANCELED
      case 265 -> Reason.TRUNCATED; // FI_ETRUNC
      default -> Reason.OTHER;
    };
  }
}
