package dev.pinion.ucx;

/** Where a buffer lies. */
public enum MemoryType {
  /** Pageable or pinned host memory. */
  HOST,
  /** CUDA memory. */
  DEVICE
}
