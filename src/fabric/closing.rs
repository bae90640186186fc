//! Ends links.
//!
//! A *fence* is a read of the peer's scratch memory, which uses up none of its receives. When it
//! returns, all that was sent before has arrived, and any write or read of the peer's that had
//! begun here is over.

use super::library::error;
use super::node::{ENDED, Id, Node, State};
use super::sys::*;
use super::work::{Action, Work};
use crate::transport::Key;
use crate::{Error, Result};
use std::time::{Duration, Instant};

/// Enough for a socket provider to read all that a dead socket still holds.
const PASSES_TO_DRAIN: usize = 4096;

impl Node {
    /// Starts to deliver what was sent, and ends the link then or after `timeout`. The returned
    /// operation fails if delivery is in doubt. `None` means that there is nothing to wait for.
    pub fn close_link(&mut self, id: Id, timeout: Duration) -> Result<Option<Key>> {
        if !self.links.contains_key(id) {
            return Ok(None);
        }
        self.post_last_note(id);
        let link = &mut self.links[id];
        let settled = link.sending == 0 && !link.watch.unconfirmed && link.watch.fence.is_none();
        if link.state != State::Open || (settled && !link.lacks_receives()) {
            self.abort_link(id);
            return Ok(None);
        }
        link.state = State::Closing;
        let key = self.wait_on(id, timeout);
        self.attend(id);
        self.advance(id);
        Ok(Some(key))
    }

    /// Ends a link at once, unless it has ended.
    pub fn abort_link(&mut self, id: Id) {
        if let Some(link) = self.links.get(id) {
            self.end(id, &closed(link.member));
        }
    }

    pub(super) fn wait_on(&mut self, id: Id, timeout: Duration) -> Key {
        let key = self.table.insert(Work::bare(id, Action::Wait));
        let link = &mut self.links[id];
        (link.waiter, link.deadline) = (Some(key), Instant::now().checked_add(timeout));
        self.unpolled = true;
        key
    }

    pub(super) fn expire(&mut self, id: Id) {
        let link = &self.links[id];
        let cause = match link.state {
            State::Closing => error(
                FI_ETIMEDOUT,
                format!(
                    "closed before member {} had confirmed all that was sent",
                    link.member
                ),
            ),
            _ => self.not_connected_in_time(id),
        };
        self.end(id, &cause);
    }

    /// Starts a fence if one is wanted, or finishes a close that needs no more.
    pub(super) fn advance(&mut self, id: Id) {
        let is_closing = self.links[id].state == State::Closing;
        if is_closing {
            // The peer's answers must not wait behind a message that will never get a receive.
            self.post_spare_if_dry(id);
        }
        let link = &mut self.links[id];
        if link.watch.fence.is_some() || !link.is_up() {
            return;
        }
        let stranded = link.flow.as_ref().filter(|_| link.is_deadlocked());
        let drained = is_closing && link.sending == stranded.map_or(0, |flow| flow.held.len());
        let wants_fence = (drained && link.watch.unconfirmed) || !link.watch.retired.is_empty();
        let member = link.member;
        if drained && !link.watch.unconfirmed && !link.lacks_receives() {
            // This holds despite a fault, since the news of the peer's close can overtake its answer.
            if let Some(key) = link.waiter.take() {
                self.table.remove(key);
                self.events.done(key, [0; 3]);
            }
            self.fault(id, closed(member));
        } else if drained && !link.watch.unconfirmed && stranded.is_some() {
            let message = format!("member {member} closed with no receive for a message");
            self.fault(id, error(FI_ECONNRESET, message));
        } else if wants_fence && link.fault.is_none() && self.post_on_scratch(id, Action::Fence, 0)
        {
            let watch = &mut self.links[id].watch;
            watch.fence = Some(std::mem::take(&mut watch.retired));
            watch.unconfirmed = false;
        }
    }

    /// Ends a link now, and fails what is pending on it in the order of posting.
    pub(super) fn end(&mut self, id: Id, cause: &Error) {
        self.links[id].fault = Some(cause.clone());
        self.close_endpoint(id);
        // The last completions may have told more.
        let cause = &self.links[id]
            .fault
            .clone()
            .unwrap_or_else(|| cause.clone());
        let mut keys = self.table.keys(|work| work.link == id);
        keys.sort_by_cached_key(|key| self.table.get_mut(*key).map(|work| work.serial));
        for key in keys {
            if self.finish(key).is_some_and(|work| !work.action.is_own()) {
                self.events.failed(key, cause);
            }
        }
        self.links.remove(id);
        self.unpolled = true;
        self.events.push_error(ENDED, 0, id.bits(), cause);
    }

    /// Afterwards the provider has no hold on the link's memory or contexts.
    pub(super) fn close_endpoint(&mut self, id: Id) {
        let Some(endpoint) = self.links[id].endpoint.as_ref().map(Fid::raw) else {
            return;
        };
        let is_read =
            |work: &Work| work.link == id && matches!(work.action, Action::Read | Action::Fence);
        // The tcp provider of libfabric 1.17 frees a half-received read twice when its endpoint is
        // closed, but once when its socket ends.
        if self.links[id].flow.is_some() && !self.table.keys(is_read).is_empty() {
            self.find_socket(id, &mut None);
            if let Some(Some(socket)) = &self.links[id].watch.socket {
                socket.shut_down();
            }
            for _ in 0..PASSES_TO_DRAIN {
                self.read_completions();
            }
        }
        let link = &mut self.links[id];
        if link.is_up() {
            // SAFETY: the endpoint is open. If the call fails, the connection has ended already.
            unsafe { call!(endpoint, cm.shutdown(0)) };
        }
        // An event that is left in the queue could pass for one of a later endpoint.
        self.read_notices();
        self.links[id].watch.socket = None;
        self.links[id].endpoint = None;
        while self.read_completions() {}
    }
}

fn closed(member: u32) -> Error {
    error(
        FI_ECANCELED,
        format!("the endpoint to member {member} was closed"),
    )
}
