package dev.pinion.benchmarks.sweep;

import static dev.pinion.benchmarks.sweep.Table.SOME;
import static dev.pinion.benchmarks.sweep.Table.UNSIZED;

import dev.pinion.benchmarks.sweep.Loop.Step;
import dev.pinion.memory.Cuda;
import dev.pinion.memory.CudaMemoryBuffer;
import dev.pinion.memory.DeviceMemoryBuffer;
import dev.pinion.memory.HostMemoryBuffer;
import dev.pinion.memory.Rmm;
import dev.pinion.memory.RmmAllocationMode;

/**
 * The CUDA calls that have no peer in Java. Allocation and synchronous copies are held against C++
 * in the memory benchmarks.
 */
final class CudaRows {
  private static final long POOL_BYTES = 256 << 20;

  private final int size;
  private final Cuda.Stream stream;
  private final Cuda.Event event;
  private final HostMemoryBuffer host;
  private final HostMemoryBuffer otherHost;
  private final DeviceMemoryBuffer device;
  private final DeviceMemoryBuffer otherDevice;

  private CudaRows(Scope scope) {
    if (!Rmm.isInitialized()) {
      Rmm.initialize(RmmAllocationMode.CUDA_ASYNC, null, POOL_BYTES);
    }
    size = scope.size == 0 ? 4096 : scope.size;
    stream = scope.own(new Cuda.Stream(true));
    event = scope.own(new Cuda.Event());
    host = scope.own(HostMemoryBuffer.allocate(size));
    device = scope.own(DeviceMemoryBuffer.allocate(size, stream));
    otherHost = scope.own(HostMemoryBuffer.allocate(size));
    otherDevice = scope.own(DeviceMemoryBuffer.allocate(size, stream));
    stream.sync();
  }

  static void addTo(Table table) {
    Step<CudaRows> sync = c -> c.stream.sync();
    Step<CudaRows> record = c -> c.event.record(c.stream);
    Step<CudaRows> up = c -> c.device.copyFromHostBufferAsync(c.host, c.stream);
    Step<CudaRows> down = c -> c.host.copyFromDeviceBufferAsync(c.device, c.stream);
    Step<CudaRows> across =
        c -> c.device.copyFromDeviceBufferAsync(0, c.otherDevice, 0, c.size, c.stream);
    Step<CudaRows> many = CudaRows::copyInThirds;
    add(table, "allocate", SOME, c -> DeviceMemoryBuffer.allocate(c.size, c.stream).close());
    add(table, "allocate-plain", SOME, c -> CudaMemoryBuffer.allocate(c.size).close());
    add(table, "slice", UNSIZED, c -> c.device.slice(3, 777).close());
    add(table, "sliceWithCopy", SOME, c -> c.device.sliceWithCopy(0, c.size).close());
    add(table, "to-device-async", SOME, up.then(sync));
    add(table, "to-host-async", SOME, down.then(sync));
    add(table, "on-device-async", SOME, across.then(sync));
    add(
        table,
        "on-host",
        SOME,
        c -> c.host.copyFromMemoryBuffer(0, c.otherHost, 0, c.size, c.stream));
    add(table, "multiBufferCopyAsync", SOME, many.then(sync));
    add(table, "toByteArray", SOME, c -> c.device.toByteArray());
    add(table, "memset", SOME, c -> Cuda.memset(c.device.getAddress(), (byte) 7, c.size));
    add(table, "stream", UNSIZED, c -> new Cuda.Stream(true).close());
    add(table, "stream-sync", UNSIZED, sync);
    add(table, "stream-waitOn", UNSIZED, record.then(c -> Cuda.DEFAULT_STREAM.waitOn(c.event)));
    add(table, "event", UNSIZED, c -> new Cuda.Event().close());
    add(table, "event-hasCompleted", UNSIZED, c -> c.event.hasCompleted());
    add(table, "event-sync", UNSIZED, record.then(c -> c.event.sync()));
    add(table, "recordUse", UNSIZED, c -> c.host.recordUse(c.stream));
    add(table, "memGetInfo", UNSIZED, c -> Cuda.memGetInfo());
    add(table, "getTotalBytesAllocated", UNSIZED, c -> Rmm.getTotalBytesAllocated());
    ResourceRows.addTo(table);
  }

  private void copyInThirds() {
    long third = size / 3;
    long to = device.getAddress();
    long from = otherDevice.getAddress();
    Cuda.multiBufferCopyAsync(
        new long[] {to, to + third, to + 2 * third},
        new long[] {from + 2 * third, from + third, from},
        new long[] {third, third, third},
        stream);
  }

  private static void add(Table table, String operation, int[] sizes, Step<CudaRows> step) {
    table.add(operation, sizes, CudaRows::new, step, null);
  }
}
