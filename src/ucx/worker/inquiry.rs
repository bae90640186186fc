//! Finds the receives that a lost peer has left with part of a message.
//!
//! UCX neither ends all of these nor says whose message a receive has. So after a loss, those that
//! have one and do not end are suspects. Every remaining peer is then asked for an answer, which
//! queues behind its data. Once all have answered, what is still stuck was the lost peer's.

use super::operation::{Job, Operation, Owner};
use super::{Id, Worker};
use crate::Error;
use crate::transport::Key;
use crate::ucx::status;
use crate::ucx::wire::control::Control;
use std::time::{Duration, Instant};

/// Time for UCX to end what it can, and for one inquiry to serve many losses.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Inquiry {
    due: Option<Instant>,
    /// The serial of the first operation after the last loss.
    since_loss: u64,
    /// Keys and serials.
    suspects: Vec<(Key, u64)>,
    unanswered: usize,
}

impl Inquiry {
    #[inline]
    pub fn is_scheduled(&self) -> bool {
        self.due.is_some() && self.unanswered == 0
    }

    pub fn schedule(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + DELAY);
    }
}

impl Worker {
    pub(super) fn note_loss(&mut self) {
        self.note_loss_in_tags();
        self.closing.inquiry.since_loss = self.submitted;
        if self.table.len() > self.closing.abandoned {
            self.closing.inquiry.schedule();
        }
    }

    fn may_be_stranded(&self, operation: &Operation) -> bool {
        let older = operation.serial < self.closing.inquiry.since_loss;
        match &operation.job {
            Job::TagRecv { .. } => older,
            Job::TagTake(arrived) => self.tags.predates_a_loss(arrived),
            Job::AmFetch(_) => older && operation.endpoint == Id::default(),
            _ => false,
        }
    }

    /// Spares a receive that the user has cancelled the inquiry.
    pub(super) fn doom_if_stranded(&mut self, key: Key, cause: &Error) {
        if self
            .table
            .get(key)
            .is_some_and(|it| self.may_be_stranded(it))
        {
            self.doom(key, cause, false);
        }
    }

    pub(super) fn inquire(&mut self, now: Instant) -> bool {
        let inquiry = &mut self.closing.inquiry;
        if !inquiry.is_scheduled() || inquiry.due.take_if(|due| now >= *due).is_none() {
            return false;
        }
        let mut suspects = self.operations(|it| is_with_ucx(it) && self.may_be_stranded(it));
        if !suspects.is_empty() {
            let unmatched = self.repost_unmatched();
            suspects.retain(|key| unmatched.binary_search(key).is_err());
        }
        let serial = |key| Some((key, self.table.get(key)?.serial));
        self.closing.inquiry.suspects = suspects.into_iter().filter_map(serial).collect();
        if !self.closing.inquiry.suspects.is_empty() {
            let peers = self.endpoints.iter().filter(|(_, it)| it.is_monitored());
            let peers: Vec<_> = peers.map(|(id, _)| id).collect();
            self.closing.inquiry.unanswered = peers.len() + 1;
            for id in peers {
                self.send_control(id, Control::Barrier, Owner::Inquiry);
            }
            self.answered();
        }
        self.settle();
        true
    }

    /// UCX shows that a tag receive has no message only by letting it be cancelled. All are, and
    /// are posted again in their order before anything can arrive. Returns their keys, sorted.
    fn repost_unmatched(&mut self) -> Vec<Key> {
        self.settle();
        for key in self.operations(|it| is_with_ucx(it) && matches!(it.job, Job::TagRecv { .. })) {
            if let Some(operation) = self.table.get(key) {
                // SAFETY: the request is not freed while it is in the table.
                unsafe { (self.api.ucp_request_cancel)(self.raw, operation.request) };
            }
        }
        let ends = std::iter::from_fn(|| self.mailbox.pop_end());
        let mut keys: Vec<_> = ends.map(|ended| ended.key).collect();
        for key in &keys {
            if let Some(operation) = self.table.get_mut(*key) {
                // SAFETY: the request has completed, and the table gives it up.
                unsafe { (self.api.ucp_request_free)(std::mem::take(&mut operation.request)) };
                self.launch(*key);
            }
        }
        keys.sort_unstable();
        keys
    }

    /// Takes one peer's answer, or its failure.
    pub(super) fn answered(&mut self) {
        let inquiry = &mut self.closing.inquiry;
        inquiry.unanswered -= 1;
        if inquiry.unanswered > 0 {
            return;
        }
        let text = "the sender was lost before all of its message had arrived";
        let cause = status::error(status::CONNECTION_RESET, text);
        for (key, serial) in std::mem::take(&mut inquiry.suspects) {
            if self.table.get(key).is_some_and(|it| it.serial == serial) {
                self.doom(key, &cause, false);
            }
        }
    }
}

fn is_with_ucx(operation: &Operation) -> bool {
    !operation.request.is_null() && operation.doom.is_none() && !operation.abandoned
}
