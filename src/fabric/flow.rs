//! Keeps a socket provider's streams moving, by the rules of `credit`.
//!
//! The sender holds back a message that its credit does not cover, and all work behind it. The
//! receiver gives a link that has no receives a *spare* one of its own, and keeps what lands there
//! for the user's next receives. Those are parked here while the spare or a kept message is ahead
//! of them.

use super::credit::{Credit, OVERDRAFT, SMALL_BYTES, Sender, TOKEN_BITS};
use super::node::{Id, Link, Node, State};
use super::sys::*;
use super::work::{Action, Target, Work};
use crate::transport::Key;
use std::collections::VecDeque;

/// Where a link's messages wait. It is dropped after the link's endpoint.
#[derive(Default)]
pub(super) struct Flow {
    pub credit: Credit,
    pub held: VecDeque<Held>,
    pub parked: VecDeque<Key>,
    /// Messages with their immediates.
    kept: VecDeque<(u32, Box<[u8]>)>,
    spare: Option<Spare>,
    is_noting: bool,
    is_listed: bool,
}

/// A send, write or read that the provider has not been given yet.
pub(super) struct Held {
    pub key: Key,
    pub target: Target,
    /// The bytes of an inline write.
    pub copy: Option<Box<[u8]>>,
}

struct Spare {
    key: Key,
    room: Vec<u8>,
    is_canceled: bool,
}

/// What names a link in the notes that its peer sends.
pub fn token(id: Id) -> u32 {
    id.bits() as u32 & TOKEN_BITS
}

impl Flow {
    /// Whether new work has to wait here rather than go to the provider.
    #[inline]
    pub fn delays(&self, work: &Work) -> bool {
        match work.action {
            Action::Receive => {
                self.spare.is_some() || !self.kept.is_empty() || !self.parked.is_empty()
            }
            _ => !self.held.is_empty() || self.lacks_credit(work),
        }
    }

    #[inline]
    fn lacks_credit(&self, work: &Work) -> bool {
        work.action == Action::Send && !self.credit.covers(work.length)
    }

    /// Whether a message that came now would block the stream.
    pub fn is_dry(&self) -> bool {
        self.credit.offered == 0 && self.spare.is_none() && self.kept.len() < OVERDRAFT
    }
}

impl Link {
    #[inline]
    fn sender(&self) -> Option<Sender> {
        let flow = self.flow.as_ref()?;
        Some(Sender {
            is_held: !flow.held.is_empty(),
            // Parked receives have yet to be counted.
            is_closing: self.state == State::Closing && flow.parked.is_empty(),
        })
    }

    #[inline]
    fn wants_note(&self) -> Option<u32> {
        self.flow.as_ref()?.credit.wants(self.sender()?)
    }

    /// A spare must give way to a user's receive, but `tcp` cannot cancel before libfabric 1.12.
    fn can_cancel(&self) -> bool {
        self.endpoint.as_ref().is_some_and(|endpoint| {
            // SAFETY: the endpoint is open, and no work has this context.
            let result = unsafe { call!(endpoint.raw(), ops.cancel(std::ptr::null_mut())) };
            result != -(FI_ENOSYS as isize)
        })
    }

    /// Whether something that was posted is not yet known to have a receive.
    pub fn lacks_receives(&self) -> bool {
        (self.flow.as_ref()).is_some_and(|flow| !flow.held.is_empty() || flow.credit.is_overdrawn())
    }

    pub fn is_deadlocked(&self) -> bool {
        (self.flow.as_ref().zip(self.sender()))
            .is_some_and(|(flow, sender)| flow.credit.is_deadlocked(sender))
    }
}

impl Node {
    /// Has the next pass attend to a link, if its flow has something to do. By then the user's
    /// answer has often carried the count.
    #[inline]
    pub(super) fn review(&mut self, id: Id) {
        let link = &mut self.links[id];
        let wants_note = link.wants_note().is_some();
        if let Some(flow) = &mut link.flow
            && (wants_note || !flow.held.is_empty() || !flow.parked.is_empty())
            && !std::mem::replace(&mut flow.is_listed, true)
        {
            self.listed.push(id);
        }
    }

    /// Moves on whatever can move. Where the provider has no room, the next look tries again.
    pub(super) fn attend(&mut self, id: Id) {
        let Some(link) = self.links.get_mut(id) else {
            return;
        };
        let is_up = link.is_up();
        if let Some(flow) = &mut link.flow {
            flow.is_listed = false;
            if is_up {
                self.unpark(id);
                self.release(id);
                if let Some(bits) = self.links[id].wants_note()
                    && !self.flow(id).is_noting
                {
                    self.post_note(id, bits);
                }
            }
        }
    }

    fn flow(&mut self, id: Id) -> &mut Flow {
        (self.links[id].flow.as_mut()).expect("the link counts its messages")
    }

    fn release(&mut self, id: Id) {
        while let Some(held) = self.flow(id).held.pop_front() {
            let mut work = self.work(held.key);
            if let Some(copy) = &held.copy {
                work.address = copy.as_ptr() as usize;
            }
            if self.flow(id).lacks_credit(&work) || !self.post_late(held.key, work, held.target) {
                return self.flow(id).held.push_front(held);
            }
        }
    }

    fn unpark(&mut self, id: Id) {
        while let Some(&key) = self.flow(id).parked.front() {
            let work = self.work(key);
            if let Some((immediate, bytes)) = self.flow(id).kept.pop_front() {
                self.flow(id).parked.pop_front();
                if bytes.len() > work.length {
                    self.flow(id).kept.clear();
                    self.flow(id).parked.clear();
                    return self.fail(key, FI_ETRUNC);
                }
                let credit = &mut self.flow(id).credit;
                credit.offered += 1;
                credit.fill(bytes.len());
                if !bytes.is_empty() {
                    // SAFETY: the range is writable, and its region keeps it until the work ends.
                    unsafe { bytes.as_ptr().copy_to(work.address as _, bytes.len()) };
                }
                self.complete(key, immediate, bytes.len());
            } else if self.flow(id).spare.is_some() {
                return self.cancel_spare(id);
            } else if self.post_late(key, work, Target::default()) {
                self.flow(id).parked.pop_front();
            } else {
                return;
            }
        }
    }

    /// The spare then ends as canceled, or with the message that it has begun to take.
    fn cancel_spare(&mut self, id: Id) {
        let Link { endpoint, flow, .. } = &mut self.links[id];
        if let (
            Some(endpoint),
            Some(Flow {
                spare: Some(spare), ..
            }),
        ) = (endpoint, flow)
            && !std::mem::replace(&mut spare.is_canceled, true)
        {
            let context = self.table.context(spare.key);
            // SAFETY: the endpoint is open, and only compares the context.
            unsafe { call!(endpoint.raw(), ops.cancel(context.cast())) };
        }
    }

    /// With no receive on offer, the peer's credit is used up, so its next message is small.
    pub(super) fn post_spare_if_dry(&mut self, id: Id) {
        let link = &self.links[id];
        if link.is_up() && link.flow.as_ref().is_some_and(Flow::is_dry) && link.can_cancel() {
            let mut room = Vec::with_capacity(SMALL_BYTES);
            let mut work = Work::bare(id, Action::Spare);
            (work.address, work.length) = (room.as_mut_ptr() as usize, SMALL_BYTES);
            // SAFETY: the flow keeps the room until the spare or the endpoint has ended.
            let posted = unsafe { self.post_own(work, Target::default()) };
            self.flow(id).spare = posted.map(|key| Spare {
                key,
                room,
                is_canceled: false,
            });
        }
    }

    /// Takes the end of a spare: its message's data and length, unless it was canceled.
    pub(super) fn spare_ended(&mut self, id: Id, message: Option<(u64, usize)>) {
        let flow = self.flow(id);
        if let (Some(Spare { mut room, .. }), Some((data, length))) = (flow.spare.take(), message) {
            // SAFETY: the provider has written that many bytes.
            unsafe { room.set_len(length.min(SMALL_BYTES)) };
            flow.credit.hear(data);
            flow.kept.push_back((data as u32, room.as_slice().into()));
        }
        self.attend(id);
        if message.is_some() {
            self.post_spare_if_dry(id);
        }
    }

    fn post_note(&mut self, id: Id, bits: u32) {
        let data = self.flow(id).credit.stamp() | u64::from(bits | self.links[id].peer_token);
        if self.post_on_scratch(id, Action::Note, data) {
            let flow = self.flow(id);
            flow.credit.sent_note(bits);
            flow.is_noting = true;
        }
    }

    pub(super) fn note_sent(&mut self, id: Id) {
        self.flow(id).is_noting = false;
        self.review(id);
    }

    /// Tells the peer of every receive, since its close may wait to learn of them.
    pub(super) fn post_last_note(&mut self, id: Id) {
        let link = &self.links[id];
        if link.is_up() && (link.flow.as_ref()).is_some_and(|flow| flow.credit.has_news()) {
            self.post_note(id, 0);
        }
    }

    #[cold]
    pub(super) fn note_arrived(&mut self, data: u64) {
        let named = |id: &Id| token(*id) == data as u32 & TOKEN_BITS;
        if let Some(id) = self.links.keys().find(named)
            && let Some(flow) = &mut self.links[id].flow
        {
            flow.credit.hear_note(data);
            self.attend(id);
            self.advance(id);
        }
    }
}
