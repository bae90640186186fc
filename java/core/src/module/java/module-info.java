/** Pinned host memory, stream-ordered GPU memory, and UCX and libfabric transport. */
module dev.pinion {
  requires org.slf4j;

  exports dev.pinion.fabric;
  exports dev.pinion.memory;
  exports dev.pinion.ucx;
}
