//! How endpoints and workers end, always within a bound.
//!
//! UCX's own flushing close cannot be forced once it has begun. So an endpoint is drained, flushed
//! and acknowledged while it is still open, and then closed by force.

use super::inquiry::Inquiry;
use super::operation::{Job, Operation, Owner};
use super::{Id, Worker, device, endpoint, event};
use crate::Error;
use crate::transport::{Event, Key};
use crate::ucx::api::{RequestParam, Zeroed};
use crate::ucx::repairs::{self, Fragments, Grace};
use crate::ucx::status::{self, Posted, Status};
use crate::ucx::wire::{self, control::Control};
use crate::ucx::{Payload, log};
use std::any::Any;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use ucx1_sys::{ucp_ep_close_flags_t, ucp_ep_h, ucp_op_attr_t};

/// What a failed peer sent before may still be on its way in, but not for longer than this.
const LAST_ARRIVALS: Duration = Duration::from_millis(100);
/// An operation that UCX will not end is given up once the worker has been quiet for this long.
/// It is shorter than the time between keep-alives, which count as activity.
const QUIET: Duration = Duration::from_millis(300);
/// A busy worker gives it up after this long.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A farewell is a courtesy, and not worth a longer wait for a peer that is not being driven.
const FAREWELL: Duration = Duration::from_millis(100);
const SWEEP: Duration = Duration::from_millis(100);
const SHUTDOWN: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub enum Stage {
    Open,
    /// Waiting for the user's operations, until the deadline.
    Draining(Instant),
    /// Waiting for the flush and the barrier.
    Flushing(Instant),
    /// Telling a peer that was reached by its address, which has no socket to see the close by.
    Leaving(Instant),
    Closed,
}

pub struct Doom {
    pub cause: Error,
    since: Instant,
    /// Whether its endpoint has been closed by force.
    forced: bool,
}

#[derive(Default)]
pub struct Closing {
    closing: Vec<Id>,
    failed: Vec<(Id, Instant)>,
    /// What UCX may still use of endpoints that are gone, until it has made progress.
    remains: Vec<(Box<dyn Any>, Instant)>,

    /// When to look for doomed operations, and when the worker last advanced.
    sweep: Option<(Instant, Instant)>,
    pub inquiry: Inquiry,
    /// How many operations are in the table only because UCX has not let go.
    pub abandoned: usize,
}

impl Closing {
    #[inline]
    pub fn is_under_way(&self) -> bool {
        !self.closing.is_empty() || !self.failed.is_empty() || !self.remains.is_empty()
    }

    #[inline]
    pub fn needs_tending(&self) -> bool {
        self.is_under_way() || self.sweep.is_some() || self.inquiry.is_scheduled()
    }
}

fn closed() -> Error {
    status::error(status::CANCELED, "the endpoint was closed")
}

impl Worker {
    /// Starts to close; `event::CLOSED` or `event::BROKEN` follows, unless one has come already.
    pub fn close_endpoint(&mut self, id: Id, timeout: Duration) {
        let Ok(endpoint) = self.usable(id) else {
            return;
        };
        if endpoint.raw.is_null() {
            return self.forget(id);
        }
        endpoint.stage =
            Stage::Draining(Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into())));
        self.closing.closing.push(id);
        self.fail_queued_groups(Some(id), &closed());
        let idle = |it: &Operation| it.job.is_open_ended() && !self.is_in_mid_message(it);
        for key in self.operations_of(id, idle) {
            self.withdraw(key, &closed(), true);
        }
        self.settle();
        self.advance_close(id, Instant::now());
    }

    fn operations_of(&self, id: Id, wanted: impl Fn(&Operation) -> bool) -> Vec<Key> {
        match self.endpoints[id].pending {
            0 => Vec::new(),
            _ => self.operations(|operation| operation.endpoint == id && wanted(operation)),
        }
    }

    fn forget(&mut self, id: Id) {
        self.unread -= self
            .endpoints
            .remove(id)
            .map_or(0, |endpoint| endpoint.stream.unread.len());
    }

    pub(super) fn broken(&mut self, id: Id, status: Status) {
        let endpoint = &mut self.endpoints[id];
        if endpoint.failure.is_none() {
            let peer = &endpoint.peer;
            let error = match status {
                status::NOT_CONNECTED if endpoint.dialed => status::error(
                    status,
                    format!("cannot connect to {peer}: nothing listens there"),
                ),
                status::INVALID_ADDRESS => status::error(
                    status,
                    format!("{peer} made a put or get through the key of a closed memory handle"),
                ),
                _ => status::failure(status, format_args!("the connection to {peer} ended")),
            };
            tracing::debug!("{error}");
            endpoint.failure = Some(error);
            self.closing.failed.push((id, Instant::now()));
        }
    }

    pub(super) fn end_loans(&mut self, borrower: u64) {
        for memory in self.loans.take(borrower) {
            self.closing
                .remains
                .push((Box::new(memory), Instant::now()));
        }
    }

    /// Moves closes, failures and doomed operations along. Returns whether any did.
    #[cold]
    pub(super) fn tend_closing(&mut self, advanced: bool) -> bool {
        let now = Instant::now();
        let due = |since: Instant| !advanced || now - since > LAST_ARRIVALS;
        self.closing.remains.retain(|(_, since)| !due(*since));
        let failed = self.closing.failed.extract_if(.., |(_, since)| due(*since));
        let failed: Vec<_> = failed.collect();
        let mut moved = !failed.is_empty();
        for (id, _) in failed {
            self.retire(id, None);
        }
        for id in self.closing.closing.clone() {
            moved |= self.advance_close(id, now);
        }
        moved |= self.inquire(now) | self.tend_exposures(now, advanced);
        if let Some((due, active)) = &mut self.closing.sweep {
            *active = if advanced { now } else { *active };
            if now >= *due {
                let active = *active;
                moved |= self.sweep(now, active);
            }
        }
        moved
    }

    fn advance_close(&mut self, id: Id, now: Instant) -> bool {
        let Some(endpoint) = self
            .endpoints
            .get_mut(id)
            .filter(|endpoint| endpoint.failure.is_none())
        else {
            return false;
        };
        match endpoint.stage {
            Stage::Draining(deadline) if endpoint.pending == 0 => {
                endpoint.stage = Stage::Flushing(deadline);
                // The peer drops these, and the answers to its large sends, if it sees the
                // disconnect before it has read them.
                let barrier = endpoint.needs_barrier || endpoint.rendezvous != self.tags.rendezvous;
                if endpoint.has_sent || barrier {
                    let flush = Operation::new(Job::Flush, Payload::EMPTY, id);
                    let key = self.insert(flush.owned_by(Owner::Nobody));
                    self.launch(key);
                }
                if barrier {
                    let worker = self.own_address().ok();
                    let worker = worker.and_then(|address| wire::address::worker_id(&address));
                    self.send_control(id, Control::Closing(worker.unwrap_or(0)), Owner::Nobody);
                }
                self.settle();
                self.advance_close(id, now);
            }
            Stage::Flushing(deadline) if endpoint.pending == 0 && endpoint.by_address => {
                endpoint.stage = Stage::Leaving(deadline.min(now + FAREWELL));
                self.send_control(id, Control::Farewell, Owner::Nobody);
                self.settle();
                self.advance_close(id, now);
            }
            Stage::Flushing(_) | Stage::Leaving(_) if endpoint.pending == 0 => {
                self.retire(id, None)
            }
            Stage::Leaving(deadline) if now >= deadline => self.retire(id, None),
            Stage::Draining(deadline) | Stage::Flushing(deadline) if now >= deadline => {
                let text = format!(
                    "the close was forced at its deadline, before {} had taken all that was sent",
                    endpoint.peer
                );
                self.retire(id, Some(status::error(status::TIMED_OUT, text)));
            }
            _ => return false,
        }
        true
    }

    /// Gives UCX's endpoint up, and ends its operations with its failure or with `forced`.
    fn retire(&mut self, id: Id, forced: Option<Error>) {
        let Some(endpoint) = self
            .endpoints
            .get_mut(id)
            .filter(|endpoint| !endpoint.raw.is_null())
        else {
            return;
        };
        if endpoint.by_address
            && endpoint.detects_failure
            && endpoint.failure.is_none()
            && forced.is_some()
        {
            self.send_control(id, Control::Farewell, Owner::Nobody);
        }
        let endpoint = &mut self.endpoints[id];
        let raw = std::mem::take(&mut endpoint.raw);
        let hung_up = |cause: &Error| cause.code() as Status != status::INVALID_ADDRESS;
        let peer_lives = !endpoint.failure.as_ref().is_some_and(hung_up);
        let failure = endpoint.failure.take().or(forced);
        let cause = failure.clone().unwrap_or_else(closed);
        endpoint.failure = Some(cause.clone());
        let by_user = !matches!(endpoint.stage, Stage::Open);
        if by_user {
            endpoint.stage = Stage::Closed;
        }
        let by_force = endpoint.detects_failure;
        if !by_user {
            endpoint.last_transports = endpoint::transports(self.context.library, raw);
        }
        // Without force, UCX goes on serving the peer's puts, and so its loans stand.
        let borrower = (by_force || !by_user).then_some(endpoint.sender);
        self.by_handle.remove(&(raw as usize));
        self.mailbox.senders.forget(raw);
        self.closing.closing.retain(|closing| *closing != id);
        if let Some(borrower) = borrower {
            self.end_loans(borrower);
        }
        self.loans.forget(id);
        self.keys.retain(|_, key| key.endpoint != id);
        // A receive that waits at a gate may yet get what has arrived.
        let spared = if by_user {
            BTreeSet::new()
        } else {
            self.gates.held()
        };
        for key in self.operations_of(id, |_| true) {
            if spared.contains(&key) && self.table.get(key).is_some_and(|it| it.job.is_receive()) {
                continue;
            }
            self.doom(key, &cause, by_force);
            self.withdraw(key, &cause, true);
        }
        // SAFETY: the endpoint is alive, and the remains go before the worker.
        if let Some(grace) = unsafe { Grace::new(raw) } {
            self.closing.remains.push((Box::new(grace), Instant::now()));
        }
        // SAFETY: the worker has given the endpoint up.
        unsafe { self.close_raw(raw, by_force, peer_lives) };
        self.settle();
        self.fail_queued_groups(Some(id), &cause);
        self.settle();
        match failure {
            Some(error) => {
                self.note_loss();
                self.events.push_error(event::BROKEN, 0, id.bits(), &error);
            }
            None => self.events.push(
                Event {
                    kind: event::CLOSED,
                    key: 0,
                    values: [0, 0, id.bits()],
                },
                &[],
            ),
        }
        if by_user {
            self.forget(id);
        }
    }

    /// # Safety
    /// The endpoint must be alive, and of no further use.
    pub(super) unsafe fn close_raw(&mut self, raw: ucp_ep_h, by_force: bool, peer_lives: bool) {
        // SAFETY: the caller vouches for the endpoint.
        unsafe { self.note_cut(raw, peer_lives) };
        let mut param = RequestParam::zeroed();
        if by_force {
            param.base.op_attr_mask = ucp_op_attr_t::UCP_OP_ATTR_FIELD_FLAGS as u32;
            param.base.flags = ucp_ep_close_flags_t::UCP_EP_CLOSE_FLAG_FORCE.0;
        }
        // SAFETY: the caller vouches for the endpoint, and UCX finishes a freed request by itself.
        unsafe {
            if let Posted::Pending(request) = (self.api.ucp_ep_close_nbx)(raw, &param).into() {
                (self.api.ucp_request_free)(request);
            }
        }
    }

    pub(super) fn doom(&mut self, key: Key, cause: &Error, forced: bool) {
        let now = Instant::now();
        if let Some(operation) = self
            .table
            .get_mut(key)
            .filter(|operation| !operation.abandoned)
        {
            operation.doom.get_or_insert_with(|| {
                Box::new(Doom {
                    cause: cause.clone(),
                    since: now,
                    forced,
                })
            });
            self.closing.sweep.get_or_insert((now + SWEEP, now)).1 = now;
        }
    }

    /// Fails the doomed operations that UCX is sitting on. Their memory stays in the table, out of
    /// reuse, until UCX lets go or the worker ends.
    ///
    /// The exception is a message's source on the host. Unless it has been repaired, UCX never finishes
    /// discarding a full shared-memory lane, and so never ends these sends, but it has no lane left
    /// to read them with.
    fn sweep(&mut self, now: Instant, active: Instant) -> bool {
        let doomed = self.table.keys(|operation| operation.doom.is_some());
        self.closing.sweep = (!doomed.is_empty()).then_some((now + SWEEP, active));
        let mut moved = false;
        for key in doomed {
            let Some(operation) = self.table.get_mut(key) else {
                continue;
            };
            if self.exposures.lingers(key) {
                continue;
            }
            let Some(doom) = operation
                .doom
                .take_if(|doom| now - active > QUIET || now - doom.since > PATIENCE)
            else {
                continue;
            };
            let owner = std::mem::replace(&mut operation.owner, Owner::Nobody);
            let exposed = operation.payload.exposed;
            let is_send = matches!(operation.job, Job::TagSend { .. } | Job::AmSend { .. });
            if doom.forced && is_send && !operation.payload.device {
                operation.payload.give_up();
            }
            operation.abandoned = true;
            self.closing.abandoned += 1;
            self.transfers -= usize::from(!operation.job.is_open_ended());
            let mut cause = doom.cause;
            if exposed || operation.job.is_receive() || matches!(operation.job, Job::Get { .. }) {
                cause = device::unfit(&cause, "UCX still holds the buffer");
            }
            self.tell(owner, key, Some(cause));
            moved = true;
        }
        self.settle();
        moved
    }

    /// Ends everything by force, and destroys UCX's worker. Operations that it has not ended by
    /// then get no event.
    pub fn shut_down(&mut self) {
        if self.raw.is_null() {
            return;
        }
        super::bind_cuda();
        let cause = status::error(status::CANCELED, "the worker was closed");
        self.close_listeners();
        self.recall_all(Instant::now() + SHUTDOWN);
        self.fail_queued_groups(None, &cause);
        for id in self.endpoints.keys().collect::<Vec<_>>() {
            self.retire(id, Some(cause.clone()));
        }
        for key in self.operations(|_| true) {
            self.doom(key, &cause, false);
            self.withdraw(key, &cause, true);
        }
        self.settle();
        let deadline = Instant::now() + SHUTDOWN;
        while (self.progress() || self.transfers > 0) && Instant::now() < deadline {}
        for (_, offer) in std::mem::take(&mut self.offers) {
            self.release_offer(offer);
        }
        self.discard_unclaimed_tags();
        self.keys.clear();
        self.exposures.cuts.clear();
        self.closing
            .remains
            .retain(|(remains, _)| !remains.is::<Grace>());
        let left = self.table.keys(|_| true);
        let mut payloads = Vec::new();
        for operation in left.into_iter().filter_map(|key| self.table.remove(key)) {
            if !operation.request.is_null() {
                // SAFETY: the request is freed once; UCX makes no callback for it afterwards.
                unsafe { (self.api.ucp_request_free)(operation.request) };
            }
            // Remote keys go before the worker, and memory after it.
            let header = Some(operation.job)
                .filter(|job| matches!(job, Job::AmSend { .. } | Job::Control { .. }));
            payloads.push((operation.payload, header));
        }
        let raw = std::mem::take(&mut self.raw);
        repairs::unguard(raw);
        let fragments = Fragments::close(raw);
        // SAFETY: the worker is alive, and every method checks for this before it uses it.
        log::expecting_leftovers(|| unsafe { (self.api.ucp_worker_destroy)(raw) });
        self.features = 0;
        drop((payloads, fragments));

        self.drop_groups();
        self.endpoints.clear();
        (self.strangers, self.loans, self.exposures) = Default::default();
        (self.closing, self.gates, self.transfers) = Default::default();
    }
}
