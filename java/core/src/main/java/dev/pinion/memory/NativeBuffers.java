package dev.pinion.memory;

import dev.pinion.internal.Bridge;
import java.io.IOException;
import java.nio.ByteBuffer;

/** The functions of {@code src/bridge/buffers.rs}. */
final class NativeBuffers {
  static {
    Bridge.bind(NativeBuffers.class);
    // The default stream is chosen before any buffer can use it.
    NativeCuda.apiVersion();
    MemoryCleaner.start();
  }

  private static final ByteBuffer CUDA_STARTED = cudaStarted();

  private NativeBuffers() {}

  /** Whether Pinion has used a GPU; until then, no stream has work to wait for. */
  static boolean isCudaStarted() {
    return CUDA_STARTED.get(0) != 0;
  }

  private static native ByteBuffer cudaStarted();

  static native ByteBuffer records(int page);

  static native ByteBuffer view(long address, int length);

  static native void close(long buffer);

  static native boolean isDevice(long buffer);

  static native long anchorOrKind(long buffer);

  static native boolean isLastOwner(long anchor);

  static native void dropAnchor(long anchor);

  static native boolean isPinned(long buffer);

  static native long allocatePageable(long size);

  static native void setPageableLimit(long limit);

  static native long pageableUsage(int index);

  static native long mapFile(String path, boolean writable, long offset, long size)
      throws IOException;

  static native long allocateDevice(long resource, long size, long stream);

  static native long allocateDirect(long size, long stream);

  static native long takeOver(long address, long size, long stream);

  static native long borrow(long address, long size, boolean onDevice);

  static native void copy(
      long to, long toOffset, long from, long fromOffset, long size, long stream, boolean wait);

  static native void copyOnHost(long to, long toOffset, long from, long fromOffset, long size);

  static native void load(long buffer, long offset, long size) throws IOException;

  static native void fillOnHost(long buffer, long offset, long size, int value);

  static native void recordUse(long buffer, long stream);

  static native void tidy();
}
