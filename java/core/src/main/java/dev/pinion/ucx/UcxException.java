package dev.pinion.ucx;

/**
 * A UCX call or transfer failed. Each status has a subclass of its own. Immutable; any thread may
 * use it.
 */
public class UcxException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** UCX's status. */
  private final int status;

  UcxException(int status, String message) {
    super(message);
    this.status = status;
  }

  /** Returns the exception for one of UCX's statuses; an unknown one gives this class itself. */
  public static UcxException of(int status, String message) {
    return switch (status) {
      case NoMessageException.STATUS -> new NoMessageException(message);
      case NoResourceException.STATUS -> new NoResourceException(message);
      case IoException.STATUS -> new IoException(message);
      case NoMemoryException.STATUS -> new NoMemoryException(message);
      case InvalidParamException.STATUS -> new InvalidParamException(message);
      case UnreachableException.STATUS -> new UnreachableException(message);
      case InvalidAddressException.STATUS -> new InvalidAddressException(message);
      case NotImplementedException.STATUS -> new NotImplementedException(message);
      case MessageTruncatedException.STATUS -> new MessageTruncatedException(message);
      case NoProgressException.STATUS -> new NoProgressException(message);
      case BufferTooSmallException.STATUS -> new BufferTooSmallException(message);
      case NoElementException.STATUS -> new NoElementException(message);
      case SomeConnectsFailedException.STATUS -> new SomeConnectsFailedException(message);
      case NoDeviceException.STATUS -> new NoDeviceException(message);
      case BusyException.STATUS -> new BusyException(message);
      case CanceledException.STATUS -> new CanceledException(message);
      case ShmemSegmentException.STATUS -> new ShmemSegmentException(message);
      case AlreadyExistsException.STATUS -> new AlreadyExistsException(message);
      case OutOfRangeException.STATUS -> new OutOfRangeException(message);
      case TimedOutException.STATUS -> new TimedOutException(message);
      case ExceedsLimitException.STATUS -> new ExceedsLimitException(message);
      case UnsupportedException.STATUS -> new UnsupportedException(message);
      case RejectedException.STATUS -> new RejectedException(message);
      case NotConnectedException.STATUS -> new NotConnectedException(message);
      case ConnectionResetException.STATUS -> new ConnectionResetException(message);
      case EndpointTimeoutException.STATUS -> new EndpointTimeoutException(message);
      default -> ofRange(status, message);
    };
  }

  private static UcxException ofRange(int status, String message) {
    if (status <= -40 && status >= -59) {
      return new LinkFailureException(status, message);
    }
    return status <= -60 && status >= -89
        ? new EndpointFailureException(status, message)
        : new UcxException(status, message);
  }

  /** Returns UCX's {@code ucs_status_t}. */
  public final int status() {
    return status;
  }
}
