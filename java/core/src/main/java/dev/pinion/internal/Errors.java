package dev.pinion.internal;

import dev.pinion.fabric.FabricException;
import dev.pinion.memory.CudaException;
import dev.pinion.memory.CudaFatalException;
import dev.pinion.memory.CudfException;
import dev.pinion.ucx.UcxException;
import java.io.IOException;

/** Maps native failures to throwables. Internal and stateless; any thread may use it. */
public final class Errors {
  private Errors() {}

  /** Returns the throwable for a failure; {@code kind} is a number of the Rust enum Kind. */
  public static Throwable create(int kind, int code, String message) {
    return switch (kind) {
      case 1 -> new IllegalArgumentException(message);
      case 2 -> new IllegalStateException(message);
      case 3 -> new IndexOutOfBoundsException(message);
      case 4 -> new OutOfMemoryError(message);
      case 5 -> new IOException(message);
      case 6 -> new CudaException(message, code);
      case 7 -> new CudaFatalException(message, code);
      case 8 -> new CudfException(message);
      case 10 -> UcxException.of(code, message);
      case 11 -> new FabricException(code, message);
      default -> new RuntimeException(message);
    };
  }
}
