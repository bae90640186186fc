//! Looks at each link from time to time, for what no event reports.

use super::flow::Flow;
use super::library::error;
use super::node::{Id, Link, Node, State};
use super::socket::{SILENCE, Socket, Sockets};
use super::sys::*;
use crate::memory::Span;
use std::time::{Duration, Instant};

/// The time between looks while a link waits for something, and while none does.
const BUSY_LOOK: Duration = Duration::from_millis(50);
const IDLE_LOOK: Duration = Duration::from_secs(1);

/// How long a link may keep closed regions' memory for, before a warning.
const KEPT_TO_WARN: Duration = Duration::from_secs(5);

/// Covers the coarse clock of a socket's statistics.
const CLOCK_SLACK: Duration = Duration::from_millis(30);

/// The memory of a closed region that a peer's transfer may still touch.
#[derive(Clone)]
pub(super) struct Retired {
    pub _memory: Span,
    pub shared_at: Instant,
}

/// A link's fences, and what the looks have found.
#[derive(Default)]
pub(super) struct Watch {
    /// Whether anything was sent or written since the last fence began.
    pub unconfirmed: bool,
    /// What waits for the next fence.
    pub retired: Vec<Retired>,
    /// What waits for the fence that is under way.
    pub fence: Option<Vec<Retired>>,
    /// The first look since a fence returned at which memory was kept.
    kept_since: Option<Instant>,
    has_warned: bool,
    /// For [`Socket::is_cut`].
    answered: u8,
    /// The endpoint's socket, once it has been looked for.
    pub socket: Option<Option<Socket>>,
}

impl Watch {
    /// Frees what was shared after the peer's last byte came in, since nothing that it sent can
    /// name that. So a stopped peer keeps no more than it knew of.
    fn free_the_unknown(&mut self) {
        if let Some(Some(socket)) = &self.socket {
            // In this order, a pause between the two errs towards keeping.
            let quiet = socket.quiet_for();
            let now = Instant::now();
            let is_known = |kept: &Retired| now - kept.shared_at + CLOCK_SLACK > quiet;
            self.retired.retain(is_known);
            self.fence.iter_mut().for_each(|kept| kept.retain(is_known));
        }
    }

    fn keeps_memory(&self) -> bool {
        !self.retired.is_empty() || self.fence.as_ref().is_some_and(|kept| !kept.is_empty())
    }

    pub fn keep(&mut self, memory: Retired) {
        self.retired.push(memory);
        self.free_the_unknown();
    }

    pub fn fence_returned(&mut self) {
        (self.fence, self.kept_since, self.has_warned) = (None, None, false);
    }
}

impl Link {
    fn look_interval(&self) -> Option<Duration> {
        let is_waiting = self.state == State::Closing
            || self.sending > 0
            || self.watch.keeps_memory()
            || (self.flow.as_ref()).is_some_and(Flow::is_dry);
        match self.is_up() {
            true if is_waiting => Some(BUSY_LOOK),
            true => self.flow.is_some().then_some(IDLE_LOOK),
            false => None,
        }
    }
}

impl Node {
    pub(super) fn next_look(&self) -> Option<Instant> {
        let interval = self.links.values().filter_map(Link::look_interval).min()?;
        Some(self.looked_at + interval)
    }

    pub(super) fn look(&mut self, now: Instant) {
        self.looked_at = now;
        let mut sockets = None;
        for id in self.links_where(Link::is_up) {
            self.find_socket(id, &mut sockets);
            let Link { watch, member, .. } = &mut self.links[id];
            if let Some(Some(socket)) = &watch.socket
                && socket.is_cut(&mut watch.answered)
            {
                let message = format!(
                    "the connection to member {member} has ended, \
                     because its host has not answered for {SILENCE:?}"
                );
                self.fault(id, error(FI_ECONNRESET, message));
                continue;
            }
            if watch.keeps_memory()
                && now - *watch.kept_since.get_or_insert(now) >= KEPT_TO_WARN
                && !std::mem::replace(&mut watch.has_warned, true)
            {
                tracing::warn!(
                    "the memory of closed regions is kept until member {member} answers; \
                     it may have stopped"
                );
            }
            self.attend(id);
            self.post_spare_if_dry(id);
            self.advance(id);
        }
    }

    /// Looks for a link's socket once. `sockets` is listed if it is needed.
    pub(super) fn find_socket(&mut self, id: Id, sockets: &mut Option<Sockets>) {
        let link = &mut self.links[id];
        if let (Some(endpoint), Some(_), None) = (&link.endpoint, &link.flow, &link.watch.socket) {
            link.watch.socket = Some(sockets.get_or_insert_with(Sockets::list).of(endpoint));
        }
    }
}
