package dev.pinion.memory;

/** A CUDA error after which the process can no longer use its GPU. Immutable. */
public class CudaFatalException extends CudaException {
  private static final long serialVersionUID = 1;

  /** Creates one for a CUDA error code. */
  public CudaFatalException(String message, int errorCode) {
    super(message, errorCode);
  }
}
