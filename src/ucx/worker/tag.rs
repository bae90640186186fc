//! Tagged messages.
//!
//! UCX does not say how much it holds for receives that have not been posted. So once thousands of
//! arrivals are unaccounted for, they are moved out of its queue into one that can be measured.
//! Those are older than anything that UCX has left, and are matched first.

use super::backlog::Backlog;
use super::operation::{Job, Operation};
use super::{Id, Worker};
use crate::transport::Key;
use crate::ucx::api::{RequestParam, Zeroed, api};
use crate::ucx::status::Posted;
use crate::ucx::{Payload, feature};
use crate::{Error, Result};
use slotmap::SlotMap;
use std::collections::{BTreeMap, BTreeSet};
use ucx1_sys::{ucp_tag_message_h, ucp_tag_recv_info_t, ucp_worker_h};

const ARRIVALS_PER_COUNT: u32 = 4096;
/// The smallest message that a peer would send by rendezvous.
const RENDEZVOUS_BYTES: usize = 1024;

/// A message that is out of UCX's queue, and must be received exactly once.
pub struct Arrived {
    pub raw: ucp_tag_message_h,
    tag: u64,
    length: u64,
    /// `Tags::losses` when it left UCX's queue.
    losses: u32,
}

impl Arrived {
    /// What UCX spends on it: a small descriptor, or a whole segment of the transport.
    fn cost(&self) -> usize {
        if self.length <= 80 { 1 << 10 } else { 8 << 10 }
    }
}

#[derive(Default)]
pub struct Tags {
    by_age: BTreeMap<u64, Arrived>,
    /// The tag and age of each.
    by_tag: BTreeSet<(u64, u64)>,
    next_age: u64,
    bytes: usize,
    unaccounted: u32,
    /// How many peers the worker has lost.
    losses: u32,
    reserved: SlotMap<Id, Arrived>,
    pub backlog: Backlog,
    /// How many receives may have ended with an acknowledgement to their sender.
    pub rendezvous: u64,
}

impl Tags {
    fn probe(&self, worker: ucp_worker_h, tag: u64, mask: u64, remove: bool) -> Option<Arrived> {
        let mut info = ucp_tag_recv_info_t::zeroed();
        // SAFETY: callers pass their open worker, which has the tag feature.
        let raw = unsafe { (api().ucp_tag_probe_nb)(worker, tag, mask, remove.into(), &mut info) };
        (!raw.is_null()).then_some(Arrived {
            raw,
            tag: info.sender_tag,
            length: info.length,
            losses: self.losses,
        })
    }

    /// Whether the rest of the message may never come.
    pub fn predates_a_loss(&self, arrived: &Arrived) -> bool {
        arrived.losses != self.losses
    }

    #[inline(always)]
    pub fn unclaimed_bytes(&self) -> usize {
        self.bytes
    }

    fn oldest(&self, tag: u64, mask: u64) -> Option<u64> {
        if mask == u64::MAX {
            return self
                .by_tag
                .range((tag, 0)..=(tag, u64::MAX))
                .next()
                .map(|(_, age)| *age);
        }
        self.by_age
            .iter()
            .find(|(_, arrived)| (arrived.tag ^ tag) & mask == 0)
            .map(|(age, _)| *age)
    }

    /// Takes the oldest match from this queue and then, if asked, from UCX's.
    #[inline]
    pub fn take(
        &mut self,
        worker: ucp_worker_h,
        tag: u64,
        mask: u64,
        ask_ucx: bool,
    ) -> Option<Arrived> {
        if self.bytes == 0 && !ask_ucx {
            None
        } else {
            self.search(worker, tag, mask, ask_ucx)
        }
    }

    fn search(
        &mut self,
        worker: ucp_worker_h,
        tag: u64,
        mask: u64,
        ask_ucx: bool,
    ) -> Option<Arrived> {
        let Some(age) = self.oldest(tag, mask) else {
            return ask_ucx.then(|| self.probe(worker, tag, mask, true))?;
        };
        let arrived = self.by_age.remove(&age)?;
        self.by_tag.remove(&(arrived.tag, age));
        self.bytes -= arrived.cost();
        Some(arrived)
    }

    fn keep(&mut self, arrived: Arrived) {
        self.bytes += arrived.cost();
        self.by_tag.insert((arrived.tag, self.next_age));
        self.by_age.insert(self.next_age, arrived);
        self.next_age += 1;
    }

    #[inline(always)]
    pub fn note_end(&mut self, operation: &Operation) {
        if matches!(operation.job, Job::TagRecv { .. }) {
            self.unaccounted = self.unaccounted.saturating_sub(1);
        }
        if operation.job.is_receive()
            && (operation.payload.length >= RENDEZVOUS_BYTES || operation.payload.device)
        {
            self.rendezvous += 1;
        }
    }
}

impl Worker {
    #[inline(always)]
    pub fn tag_send(&mut self, endpoint: Id, payload: Payload, tag: u64) -> Result<Option<Key>> {
        self.require(feature::TAG)?;
        self.usable(endpoint)?;
        self.submit(Job::TagSend { tag }, payload, endpoint)
    }

    /// Matches across the whole worker, but fails if `endpoint` does.
    #[inline(always)]
    pub fn tag_recv(
        &mut self,
        endpoint: Option<Id>,
        payload: Payload,
        tag: u64,
        mask: u64,
    ) -> Result<Option<Key>> {
        self.require(feature::TAG)?;
        if let Some(endpoint) = endpoint {
            self.usable(endpoint)?;
        }
        self.submit(
            Job::TagRecv { tag, mask },
            payload,
            endpoint.unwrap_or_default(),
        )
    }

    /// The sender's tag and the length of the oldest match that has arrived.
    pub fn tag_probe(&mut self, tag: u64, mask: u64) -> Result<Option<(u64, u64)>> {
        self.require(feature::TAG)?;
        let describe = |arrived: &Arrived| (arrived.tag, arrived.length);
        let collected = self
            .tags
            .oldest(tag, mask)
            .map(|age| describe(&self.tags.by_age[&age]));
        Ok(collected.or_else(|| {
            self.tags
                .probe(self.raw, tag, mask, false)
                .as_ref()
                .map(describe)
        }))
    }

    /// Like [`Worker::tag_probe`], and keeps the message for [`Worker::tag_take`].
    pub fn tag_reserve(&mut self, tag: u64, mask: u64) -> Result<Option<(u64, u64, Id)>> {
        self.require(feature::TAG)?;
        let arrived = self.tags.take(self.raw, tag, mask, true);
        Ok(arrived.map(|arrived| {
            (
                arrived.tag,
                arrived.length,
                self.tags.reserved.insert(arrived),
            )
        }))
    }

    /// Receives a reserved message. If the payload is too small, the message stays reserved.
    pub fn tag_take(&mut self, message: Id, payload: Payload) -> Result<Option<Key>> {
        self.require(feature::TAG)?;
        let taken = || Error::state("the message has been received or discarded already");
        let (length, room) = (
            self.tags.reserved.get(message).ok_or_else(taken)?.length,
            payload.length,
        );
        if length > room as u64 {
            return Err(Error::argument(format!(
                "a message of {length} bytes does not fit a buffer of {room}"
            )));
        }
        self.context.memory_type(payload.device)?;
        let arrived = self.tags.reserved.remove(message).ok_or_else(taken)?;
        self.submit(Job::TagTake(arrived), payload, Id::default())
    }

    pub fn tag_discard(&mut self, message: Id) {
        if let Some(arrived) = self.tags.reserved.remove(message) {
            self.discard(arrived);
            self.settle();
        }
    }

    #[inline]
    pub(super) fn count_arrivals(&mut self, count: u32) {
        self.tags.unaccounted += count;
        if self.tags.unaccounted > ARRIVALS_PER_COUNT {
            self.collect_tags();
            self.settle();
        }
    }

    /// Gives the backlog what UCX has left unmatched. Returns whether there was anything.
    #[inline(always)]
    pub(super) fn serve_backlog(&mut self) -> bool {
        !self.tags.backlog.is_empty() && self.collect_tags()
    }

    /// Empties UCX's queue. The receives that this starts are left for [`Worker::settle`].
    fn collect_tags(&mut self) -> bool {
        let mut any = false;
        self.tags.unaccounted = 0;
        while self.features & feature::TAG != 0
            && let Some(arrived) = self.tags.probe(self.raw, 0, 0, true)
        {
            any = true;
            let key = self
                .tags
                .backlog
                .take(arrived.tag, |key| self.table.prefetch(key));
            match key.and_then(|key| Some((key, self.table.get_mut(key)?))) {
                Some((key, operation)) => {
                    operation.job = Job::TagTake(arrived);
                    self.transfers += 1;
                    self.launch(key);
                }
                None => self.tags.keep(arrived),
            }
        }
        any
    }

    pub(super) fn note_loss_in_tags(&mut self) {
        self.collect_tags();
        self.tags.losses = self.tags.losses.wrapping_add(1);
    }

    pub(super) fn discard_unclaimed_tags(&mut self) {
        self.collect_tags();
        let tags = std::mem::take(&mut self.tags);
        for arrived in tags
            .by_age
            .into_values()
            .chain(tags.reserved.into_iter().map(|(_, arrived)| arrived))
        {
            self.discard(arrived);
        }
    }

    fn discard(&mut self, arrived: Arrived) {
        // SAFETY: the message is this worker's, and an empty receive touches no memory.
        unsafe {
            let pointer = (self.api.ucp_tag_msg_recv_nbx)(
                self.raw,
                0,
                0,
                arrived.raw,
                &RequestParam::zeroed(),
            );
            if let Posted::Pending(request) = pointer.into() {
                (self.api.ucp_request_free)(request);
            }
        }
    }
}
