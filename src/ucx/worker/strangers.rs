//! Keeps what a peer sends before this side has connected back to it.
//!
//! The messages of one that closes in order wait for a connection to its worker's address. Those of
//! one that is lost are dropped, since nothing says whose they were.

use super::senders::Sender;
use super::{Id, Worker, event};
use crate::transport::Event;
use crate::ucx::repairs;
use std::collections::BTreeMap;
use ucx1_sys::ucp_ep_h;

#[derive(Default)]
pub struct Strangers {
    /// By their numbers as senders.
    present: BTreeMap<u64, Stranger>,
    /// By their workers' ids, and then their numbers.
    departed: BTreeMap<(u64, u64), Stranger>,
}

#[derive(Default)]
pub struct Stranger {
    pub sender: Sender,
    pub stream: Vec<u8>,
    has_messages: bool,
    /// Whether it has been given up for want of knowing better.
    may_live: bool,
    /// The id of its worker, once it has said that it closes.
    closing: Option<u64>,
}

impl Stranger {
    pub fn has_left(&self) -> bool {
        self.closing.is_some()
    }
}

impl Strangers {
    pub fn add(&mut self, sender: Sender) {
        self.present.entry(sender.number).or_default().sender = sender;
    }

    /// Notes a message that only an endpoint can receive.
    #[inline]
    pub fn note_message(&mut self, sender: u64) {
        if let Some(stranger) = self.present.get_mut(&sender) {
            stranger.has_messages = true;
        }
    }

    pub fn note_closing(&mut self, sender: Sender, worker: u64) {
        if let Some(stranger) = self.present.get_mut(&sender.number) {
            stranger.closing = Some(worker);
        }
    }

    /// Takes the stranger that a new endpoint to `worker` stands for. It has the endpoint's
    /// `number`, unless it has left.
    pub fn claim(&mut self, worker: Option<u64>, number: u64) -> Option<Stranger> {
        self.present.remove(&number).or_else(|| {
            let (oldest, _) = self
                .departed
                .range((worker?, 0)..=(worker?, u64::MAX))
                .next()?;
            self.departed.remove(&oldest.clone())
        })
    }
}

impl Worker {
    /// The endpoint that the user has to a sender.
    pub(super) fn endpoint_of(&self, sender: Sender) -> Option<Id> {
        let id = self.endpoint_at(sender.raw)?;
        (self.endpoints[id].sender == sender.number).then_some(id)
    }

    pub(super) fn endpoint_at(&self, raw: ucp_ep_h) -> Option<Id> {
        self.by_handle.get(&(raw as usize)).copied()
    }

    /// Passes on the stream bytes that watches have taken. They precede any that UCX has.
    #[inline]
    pub(super) fn pass_on_overheard(&mut self) {
        loop {
            let next = self.mailbox.senders.overheard.borrow_mut().pop_front();
            let Some((sender, bytes)) = next else {
                return;
            };
            if let Some(id) = self.endpoint_of(sender) {
                self.deliver(id, &bytes);
            } else {
                self.strangers.add(sender);
                self.unread += bytes.len();
                let stranger = self.strangers.present.entry(sender.number).or_default();
                stranger.stream.extend(bytes);
            }
        }
    }

    /// Over shared memory, UCX would keep the endpoint of a stranger that has closed for as long as
    /// its process lives.
    pub(super) fn dismiss(&mut self, stranger: Sender, lives: bool) {
        if self.mailbox.senders.is_stranger(stranger) {
            // SAFETY: the endpoint is alive. Its watch ends with it, unless UCX refuses to use force.
            unsafe { self.close_raw(stranger.raw, true, lives) };
            // Without failure detection, a farewell comes only after a flush.
            self.end_loans(stranger.number);
        }
    }

    pub(super) fn stranger_gone(&mut self, Sender { number, .. }: Sender) {
        let Some(stranger) = self.strangers.present.remove(&number) else {
            return;
        };
        if !stranger.has_left() {
            self.note_loss();
        }
        if !stranger.may_live {
            self.end_loans(number);
        }
        let has_mail = stranger.has_messages || !stranger.stream.is_empty();
        if let (true, Some(worker)) = (has_mail, stranger.closing) {
            self.strangers.departed.insert((worker, number), stranger);
            return;
        }
        if has_mail {
            tracing::warn!(
                "dropped the messages of a peer that connected by worker address, and was lost \
                 before this side had connected back"
            );
        }
        self.unread -= stranger.stream.len();
        self.events.push(
            Event {
                kind: event::GONE,
                key: 0,
                values: [number, 0, 0],
            },
            &[],
        );
    }

    /// UCX has destroyed the endpoint of some stranger, without even ending its watch.
    pub(super) fn give_up_strangers(&mut self) {
        let present = self.strangers.present.values_mut();
        // SAFETY: all were alive before the call that has just failed to make an endpoint.
        let lost: Vec<_> = present
            .filter(|it| unsafe { repairs::may_be_destroyed(it.sender.raw) })
            .collect();
        let unsure = lost.len() > 1;
        for stranger in lost {
            stranger.may_live = unsure;
            self.mailbox.lose(stranger.sender);
        }
        self.settle();
    }
}
