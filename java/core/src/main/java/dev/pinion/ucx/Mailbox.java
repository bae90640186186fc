package dev.pinion.ucx;

import dev.pinion.internal.Failure;
import java.util.ArrayDeque;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/** The active messages of one sender, in order. Used under the worker's lock. */
final class Mailbox {
  /** The number by which events name the sender. No other sender ever has it. */
  final long sender;

  /** Messages that no receive has claimed. */
  final Queue<Delivery> unclaimed = new ArrayDeque<>();

  /** Receives that no message has come for. */
  final Queue<Delivery.Receive> receives = new ArrayDeque<>();

  /** Messages for callbacks, from the oldest that is still being fetched. */
  final Queue<Delivery> calls = new ArrayDeque<>();

  /** Null until this side has an endpoint to the sender, and again once that has ended. */
  @Nullable Endpoint endpoint;

  long endpointId;

  /** Why no more messages will come. */
  @Nullable Failure ended;

  Mailbox(long sender) {
    this.sender = sender;
  }
}
