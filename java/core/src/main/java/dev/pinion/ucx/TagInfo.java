package dev.pinion.ucx;

/**
 * What was sent. Immutable.
 *
 * @param senderTag the message's whole tag
 * @param length the message's bytes, which may be fewer than the buffer's
 */
public record TagInfo(Tag senderTag, long length) {}
