/**
 * Tagged messages, streams, active messages and remote memory access on UCX, wire-compatible with
 * UCXX. Start from {@link dev.pinion.ucx.Context}.
 *
 * <p>A wrong argument, or the use of something closed, throws at once. Whatever goes wrong with a
 * transfer or a peer fails the {@link dev.pinion.ucx.Request} with a {@link
 * dev.pinion.ucx.UcxException}.
 */
package dev.pinion.ucx;
