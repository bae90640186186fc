package dev.pinion.memory;

/** A GPU's memory at one moment, in bytes. Immutable. */
public class CudaMemInfo {
  /** What no process has reserved. */
  public final long free;

  /** All that the GPU has. */
  public final long total;

  CudaMemInfo(long free, long total) {
    this.free = free;
    this.total = total;
  }
}
