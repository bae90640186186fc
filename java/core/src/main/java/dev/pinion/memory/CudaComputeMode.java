package dev.pinion.memory;

/** Who may use a GPU, in the order of CUDA's numbers. */
public enum CudaComputeMode {
  /** Any number of processes. */
  DEFAULT,
  /** One thread. */
  EXCLUSIVE,
  /** Nobody. */
  PROHIBITED,
  /** One process. */
  EXCLUSIVE_PROCESS
}
