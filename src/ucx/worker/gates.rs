//! Holds a transfer back until the GPU has finished with its buffer, or a peer has confirmed its
//! key, and with it every later one that must not overtake it.

use super::notices::Notice;
use super::operation::{Job, Operation};
use super::rma::Standing;
use super::{Id, Worker};
use crate::Result;
use crate::cuda::Event;
use crate::transport::Key;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Operations that must reach UCX in the order of their submission.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Outgoing(Id),
    Stream(Id),
    /// Tags match across the whole worker.
    Tags,
    Fetches,
}

impl Operation {
    pub fn lane(&self) -> Lane {
        match self.job {
            Job::TagRecv { .. } => Lane::Tags,
            Job::TagTake(_) | Job::AmFetch(_) => Lane::Fetches,
            Job::StreamRecv { .. } => Lane::Stream(self.endpoint),
            _ => Lane::Outgoing(self.endpoint),
        }
    }
}

/// No lane in the map is empty.
#[derive(Default)]
pub struct Gates(BTreeMap<Lane, VecDeque<(Key, Option<Event>)>>);

impl Gates {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_closed(&self, lane: Lane) -> bool {
        self.0.contains_key(&lane)
    }

    pub fn held(&self) -> BTreeSet<Key> {
        self.0.values().flatten().map(|(key, _)| *key).collect()
    }

    pub fn hold(&mut self, lane: Lane, key: Key, ready: Option<Event>) {
        self.0.entry(lane).or_default().push_back((key, ready));
    }

    /// Takes an operation out of its lane, and returns whether it was there.
    pub fn release(&mut self, lane: Lane, key: Key) -> bool {
        let Some(held) = self.0.get_mut(&lane) else {
            return false;
        };
        let found = held
            .iter()
            .position(|(held, _)| *held == key)
            .and_then(|index| held.remove(index));
        if held.is_empty() {
            self.0.remove(&lane);
        }
        found.is_some()
    }
}

/// Waiting for an event that is done returns at once. Unlike the query, it tells compute-sanitizer
/// that UCX's streams come after the buffer's.
fn has_passed(event: &Event) -> Result<bool> {
    Ok(event.is_done()? && event.synchronize().map(|()| true)?)
}

impl Worker {
    /// Posts whatever has become ready, and returns whether anything had.
    pub(super) fn open_gates(&mut self) -> bool {
        let mut opened = false;
        for lane in self.gates.0.keys().copied().collect::<Vec<_>>() {
            while let Some((key, ready)) = self.gates.0.get(&lane).and_then(VecDeque::front) {
                let (key, ready) = (*key, ready.as_ref().map_or(Ok(true), has_passed));
                let standing = self
                    .table
                    .get(key)
                    .map(|operation| operation.job.standing());
                if matches!(ready, Ok(false)) || standing == Some(Standing::Waiting) {
                    break;
                }
                self.gates.release(lane, key);
                match ready {
                    Ok(_) => self.launch(key),
                    Err(error) => self.mailbox.push(Notice::Failed { key, error }),
                }
                opened = true;
            }
        }
        if opened {
            // The `self` transport delivers within the call, and no progress follows.
            self.read_streams();
        }
        self.settle();
        opened
    }
}
