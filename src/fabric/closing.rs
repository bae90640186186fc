//! Ends links, and finds out what a provider does not report by itself.
//!
//! Two operations on the peer's scratch memory do that, and use up none of its receives. A *fence*
//! is a read: when it returns, the peer has taken all that was sent before, and any write or read
//! of the peer's that had begun here is over. A *probe* is a write, which fails on a dead
//! connection even while an unreceived message hides the end of the stream.

use super::domain::name;
use super::library::error;
use super::node::{ENDED, Id, Link, Node, State};
use super::sys::*;
use super::work::{Action, Work};
use crate::memory::Span;
use crate::transport::Key;
use crate::{Error, Result};
use std::time::{Duration, Instant};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// How many looks a fence may keep closed regions' memory for, before a warning.
const LOOKS_TO_WARN: u64 = 10;

/// Enough for a socket provider to read all that a dead socket still holds.
const PASSES_TO_DRAIN: usize = 4096;

/// A link's probes and fences.
pub(super) struct Watch {
    /// Whether anything was sent or written since the last fence began.
    pub unconfirmed: bool,
    /// The memory of closed regions that waits for the next fence.
    pub retired: Vec<Span>,
    /// What waits for the fence that is under way.
    fence: Option<Vec<Span>>,
    /// The looks since a fence last returned at which closed regions' memory was kept.
    looks_kept: u64,
    probing: bool,
    next_look: Instant,
    /// Whether anything has completed since the last look.
    pub moved: bool,
}

impl Watch {
    pub fn new() -> Self {
        Self {
            unconfirmed: false,
            retired: Vec::new(),
            fence: None,
            looks_kept: 0,
            probing: false,
            next_look: Instant::now(),
            moved: true,
        }
    }

    pub fn due(&self, is_busy: bool) -> Option<Instant> {
        (is_busy || self.fence.is_some() || !self.retired.is_empty()).then_some(self.next_look)
    }
}

impl Node {
    /// Starts to deliver what was sent, and ends the link then or after `timeout`. The returned
    /// operation fails if delivery is in doubt. `None` means that there is nothing to wait for.
    pub fn close_link(&mut self, id: Id, timeout: Duration) -> Result<Option<Key>> {
        let Some(link) = self.links.get_mut(id) else {
            return Ok(None);
        };
        let settled = link.sending == 0 && !link.watch.unconfirmed && link.watch.fence.is_none();
        if link.state != State::Open || settled {
            self.abort_link(id);
            return Ok(None);
        }
        link.state = State::Closing;
        let key = self.wait_on(id, timeout);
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

    /// Probes a link whose work has stalled.
    pub(super) fn tend(&mut self, id: Id, now: Instant) {
        let Link { watch, member, .. } = &mut self.links[id];
        watch.next_look = now + PROBE_INTERVAL;
        if !watch.retired.is_empty() || watch.fence.as_ref().is_some_and(|kept| !kept.is_empty()) {
            watch.looks_kept += 1;
            if watch.looks_kept == LOOKS_TO_WARN {
                tracing::warn!(
                    "the memory of closed regions is kept until member {member} answers; \
                     it has stopped, or a message to or from it waits for a receive"
                );
            }
        }
        if !std::mem::take(&mut watch.moved) && !watch.probing {
            self.links[id].watch.probing = self.post_own(id, Action::Probe);
        }
        self.advance(id);
    }

    /// Starts a fence if one is wanted, or finishes a close that needs no more.
    pub(super) fn advance(&mut self, id: Id) {
        let link = &mut self.links[id];
        if link.watch.fence.is_some() {
            return;
        }
        let drained = link.state == State::Closing && link.sending == 0;
        if drained && !link.watch.unconfirmed {
            // This holds despite a fault, since the news of the peer's close can overtake its answer.
            let cause = closed(link.member);
            if let Some(key) = link.waiter.take() {
                self.table.remove(key);
                self.events.done(key, [0; 3]);
            }
            self.fault(id, cause);
        } else if link.fault.is_none()
            && (drained || !link.watch.retired.is_empty())
            && self.post_own(id, Action::Fence)
        {
            let watch = &mut self.links[id].watch;
            watch.fence = Some(std::mem::take(&mut watch.retired));
            watch.unconfirmed = false;
        }
    }

    pub(super) fn own_work_done(&mut self, id: Id, action: Action) {
        let watch = &mut self.links[id].watch;
        match action {
            Action::Fence => (watch.fence, watch.looks_kept) = (None, 0),
            _ => watch.probing = false,
        }
        self.advance(id);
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
        if !self.table.keys(is_read).is_empty() {
            // SAFETY: the endpoint is open.
            unsafe { end_socket(endpoint) };
            for _ in 0..PASSES_TO_DRAIN {
                self.read_completions();
            }
        }
        let link = &mut self.links[id];
        if matches!(link.state, State::Open | State::Closing) {
            // SAFETY: the endpoint is open. If the call fails, the connection has ended already.
            unsafe { call!(endpoint, cm.shutdown(0)) };
        }
        // An event that is left in the queue could pass for one of a later endpoint.
        self.read_notices();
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

/// Shuts down the TCP socket under an endpoint, if it has one.
///
/// # Safety
/// The endpoint must be open.
unsafe fn end_socket(endpoint: *mut fid_ep) -> Option<()> {
    // SAFETY: the caller vouches for the endpoint, and `name` for the room.
    let ends = unsafe {
        [
            Some(name(|name, length| {
                call!(endpoint, cm.getname(name, length))
            })?),
            Some(name(|name, length| {
                call!(endpoint, cm.getpeer(name, length))
            })?),
        ]
    };
    let ends_of = |fd| {
        [libc::getsockname, libc::getpeername].map(|query| {
            // SAFETY: `name` gives the room, and any number may be asked about.
            name(|name, length| unsafe {
                query(fd, name.cast(), &mut (*length as libc::socklen_t))
            })
        })
    };
    let socket = std::fs::read_dir("/proc/self/fd")
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .find(|fd| ends_of(*fd) == ends)?;
    // SAFETY: only the endpoint's socket has both addresses, and it stays open with the endpoint.
    unsafe { libc::shutdown(socket, libc::SHUT_RDWR) };
    Some(())
}
