//! Keeps the memory of a closed handle until every peer that has used its key has let go.
//!
//! UCX cannot revoke a key, and without RDMA hardware it writes to whatever address a put names. So
//! a worker borrows a handle before it first uses the key. When the handle closes, the lender
//! recalls it; the borrower refuses further transfers, flushes the earlier ones, and returns it.

use super::operation::{Job, Operation, Owner};
use super::rma::{Rkey, Standing};
use super::senders::Sender;
use super::{Id, Worker};
use crate::Error;
use crate::ucx::wire::control::Control;
use crate::ucx::{MemoryHandle, Payload, repairs, status};
use slotmap::SlotMap;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

#[derive(Default)]
pub struct Loans {
    /// By the handle's id, and then the borrower's number.
    lent: BTreeMap<(u64, u64), (Sender, Arc<MemoryHandle>)>,
    /// The keys that rest on a loan, by their endpoint and its handle's id.
    borrowed: BTreeMap<(Id, u64), Vec<Weak<Rkey>>>,
    /// What this worker has sent or is about to send, and to whom.
    errands: SlotMap<Id, (Id, Errand)>,
}

enum Errand {
    /// Flushing, to unpack this key.
    Connect(Weak<Rkey>),
    /// Asking for the loan behind this key.
    Borrow(Weak<Rkey>),
    /// Flushing, to return the handle with this id.
    Return(u64),
}

impl Loans {
    /// Forgets what has been borrowed through an endpoint that has ended.
    pub fn forget(&mut self, endpoint: Id) {
        self.borrowed.retain(|(through, _), _| *through != endpoint);
    }

    /// Ends the loans to one borrower.
    pub fn take(&mut self, borrower: u64) -> Vec<Arc<MemoryHandle>> {
        let mut taken = Vec::new();
        self.lent.retain(|(_, to), (_, memory)| {
            taken.extend((*to == borrower).then(|| memory.clone()));
            *to != borrower
        });
        taken
    }
}

impl Worker {
    /// Marks the endpoint as established once it is, and then unpacks the key if that is still held.
    pub(super) fn await_connection(&mut self, endpoint: Id, key: Weak<Rkey>) {
        self.flush_for(endpoint, Errand::Connect(key));
    }

    fn flush_for(&mut self, endpoint: Id, errand: Errand) {
        let errand = self.loans.errands.insert((endpoint, errand));
        let flush = Operation::new(Job::Flush, Payload::EMPTY, endpoint);
        let key = self.insert(flush.owned_by(Owner::Errand(errand)));
        self.launch(key);
    }

    pub(super) fn borrow(&mut self, endpoint: Id, key: &Rc<Rkey>, handle: u64) {
        let key = Rc::downgrade(key);
        let keys = self.loans.borrowed.entry((endpoint, handle)).or_default();
        keys.retain(|key| key.strong_count() > 0);
        keys.push(key.clone());
        let errand = self.loans.errands.insert((endpoint, Errand::Borrow(key)));
        self.send_control(endpoint, Control::Borrow(handle), Owner::Errand(errand));
    }

    /// A refusal is a recall, which overtakes the answer.
    pub(super) fn lend(&mut self, borrower: Sender, handle: u64) {
        if !self.mailbox.senders.is_live(borrower) {
            return;
        }
        match MemoryHandle::lend(handle) {
            Some(memory) => {
                let loan = (borrower, memory);
                self.loans.lent.insert((handle, borrower.number), loan);
            }
            None => self.reply(borrower, Control::Recall(handle)),
        }
    }

    /// Ends the connection of a peer that has used a closed key without borrowing it.
    pub(super) fn refused(&mut self, peer: Sender) {
        let id = self.endpoint_of(peer);
        let is_unaware = id.map_or_else(
            || self.mailbox.senders.is_stranger(peer),
            |id| self.endpoints[id].by_address && self.endpoints[id].failure.is_none(),
        );
        if is_unaware {
            // SAFETY: a guard has reported the endpoint, and UCX still has it.
            unsafe { repairs::disown(peer.raw) };
        }
        match id {
            Some(id) => self.broken(id, status::INVALID_ADDRESS),
            None => self.dismiss(peer, true),
        }
    }

    /// Asks the borrowers of a closed handle to let go.
    pub fn recall(&mut self, handle: u64) {
        let loans = self.loans.lent.range((handle, 0)..=(handle, u64::MAX));
        for borrower in loans.map(|(_, loan)| loan.0).collect::<Vec<_>>() {
            self.reply(borrower, Control::Recall(handle));
        }
        self.settle();
    }

    /// Recalls every loan, as the worker closes, and waits for their return until the deadline.
    pub(super) fn recall_all(&mut self, deadline: Instant) {
        let loans = self
            .loans
            .lent
            .iter()
            .map(|((handle, _), (borrower, _))| (*handle, *borrower));
        for (handle, borrower) in loans.collect::<Vec<_>>() {
            self.reply(borrower, Control::Recall(handle));
        }
        let awaited = |worker: &Self| {
            let mut loans = worker.loans.lent.values();
            loans.any(|(borrower, _)| worker.mailbox.senders.is_stranger(*borrower))
        };
        // The others are about to hear that their endpoints have closed.
        while awaited(self) && Instant::now() < deadline {
            self.progress();
        }
    }

    pub(super) fn recalled(&mut self, endpoint: Id, handle: u64) {
        let keys = self.loans.borrowed.remove(&(endpoint, handle));
        for key in keys.iter().flatten().filter_map(Weak::upgrade) {
            let text = "the memory handle of this key is closed, or is not this peer's";
            key.revoke(status::error(status::INVALID_ADDRESS, text));
        }
        self.flush_for(endpoint, Errand::Return(handle));
    }

    pub(super) fn returned(&mut self, borrower: Sender, handle: u64) {
        self.loans.lent.remove(&(handle, borrower.number));
    }

    pub(super) fn errand_ended(&mut self, errand: Id, failure: Option<Error>) {
        let Some((endpoint, errand)) = self.loans.errands.remove(errand) else {
            return;
        };
        if let Some(state) = self.endpoints.get_mut(endpoint) {
            state.established |= failure.is_none();
        }
        let key = match &errand {
            Errand::Connect(key) | Errand::Borrow(key) => {
                key.upgrade().filter(|key| key.is_waiting())
            }
            Errand::Return(_) => None,
        };
        match (errand, key, failure) {
            (_, Some(key), Some(error)) => key.revoke(error),
            (Errand::Connect(_), Some(key), None) => self
                .activate(endpoint, &key)
                .unwrap_or_else(|error| key.revoke(error)),
            (Errand::Borrow(_), Some(key), None) => key.standing.set(Standing::Usable),
            (Errand::Return(handle), _, None) => {
                self.send_control(endpoint, Control::Return(handle), Owner::Nobody)
            }
            _ => {}
        }
    }
}
