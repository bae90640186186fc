package dev.pinion.ucx;

import dev.pinion.internal.Buffers;
import dev.pinion.internal.Failure;
import dev.pinion.memory.MemoryBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A multi-frame receive. */
final class FramesRequest extends Request<List<MemoryBuffer>> {
  private final List<MemoryBuffer> frames = new ArrayList<>();

  FramesRequest(WorkerLoop worker, long endpoint) {
    super(worker, endpoint);
  }

  void addFrame(long buffer) {
    frames.add(Buffers.adopt(buffer));
  }

  /** Supplies the device frames. It runs outside the lock, since allocating may spill. */
  void allocateDeviceFrames() {
    long[] sizes =
        worker.isClosed()
            ? new long[0]
            : worker.call(handle -> NativeWorker.framesWanted(handle, key()));
    long[] buffers = new long[sizes.length];
    int count = 0;
    String failure = null;
    try {
      for (; count < sizes.length; count++) {
        buffers[count] = NativeUcx.allocateMessage(sizes[count], true);
      }
    } catch (Throwable e) {
      failure = "cannot allocate a device frame of " + sizes[count] + " bytes: " + e.getMessage();
    }
    long[] allocated = Arrays.copyOf(buffers, count);
    String cause = failure;
    if (!worker.ifOpen(handle -> NativeWorker.supplyFrames(handle, key(), allocated, cause))) {
      Arrays.stream(allocated).forEach(buffer -> Buffers.adopt(buffer).close());
    }
  }

  @Override
  protected void release(@Nullable Failure failure) {
    if (failure != null && !frames.isEmpty()) {
      worker.afterLeaving(() -> discard(frames));
    }
  }

  @Override
  protected List<MemoryBuffer> result() {
    return Collections.unmodifiableList(frames);
  }

  @Override
  protected void discard(List<MemoryBuffer> result) {
    result.forEach(MemoryBuffer::close);
  }
}
