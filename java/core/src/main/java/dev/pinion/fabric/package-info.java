/**
 * Connected RDMA endpoints between numbered members, on the system's libfabric. Start with {@link
 * dev.pinion.fabric.Fabric}.
 *
 * <p>Transport failures are {@link dev.pinion.fabric.FabricException}s. A range outside its region
 * is an {@link IndexOutOfBoundsException}, and use after closing an {@link IllegalStateException}.
 */
package dev.pinion.fabric;
