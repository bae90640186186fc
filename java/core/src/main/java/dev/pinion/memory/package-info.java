/**
 * Pinned host memory and stream-ordered GPU memory, with the API of cuDF Java's memory classes.
 *
 * <p>Whoever creates a buffer, stream, event, pool or resource closes it, in any order. Misuse is
 * an exception: {@link java.lang.IndexOutOfBoundsException} for a bad range, and {@link
 * java.lang.IllegalStateException} after {@code close}. Exhaustion is {@link
 * java.lang.OutOfMemoryError}. Without a GPU, host memory works and everything else throws {@link
 * dev.pinion.memory.CudaException}.
 */
package dev.pinion.memory;
