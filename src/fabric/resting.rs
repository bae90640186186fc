//! Decides how to sleep on a provider's descriptors.
//!
//! They stay readable while a message waits for its receive, so sleeping on them would spin. They
//! are also readable, with no completion to show for it, while a peer streams writes, and then
//! spinning is right. New arrivals tell the two apart, and an edge-triggered epoll reports those.

use crate::transport::Rest;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

/// How long to keep polling after the last sign of life.
const PATIENCE: Duration = Duration::from_millis(2);

/// Until then, what is readable may be a backlog of writes, which short naps still work off.
const BACKLOG: Duration = Duration::from_millis(200);
const SHORT_NAP: Duration = Duration::from_millis(1);
const LONG_NAP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Resting {
    /// Since when there has been input, but neither a completion nor an arrival.
    stalled: Option<Instant>,
    arrivals: Option<OwnedFd>,
}

impl Resting {
    #[inline]
    pub fn note_progress(&mut self) {
        if self.stalled.is_some() {
            *self = Self::default();
        }
    }

    /// `armed` is whether the provider agreed to a sleep, and `timer` when it must end.
    pub fn plan(&mut self, armed: bool, descriptors: [RawFd; 2], timer: Option<Duration>) -> Rest {
        if armed && !any_readable(descriptors) {
            self.note_progress();
            return Rest::Until(descriptors.into(), timer);
        }
        let at_once = Rest::Until(Vec::new(), Some(Duration::ZERO));
        let stalled = self.stalled.get_or_insert_with(Instant::now).elapsed();
        if stalled < PATIENCE {
            return at_once;
        }
        self.arrivals = self.arrivals.take().or_else(|| watch_edges(descriptors));
        if self.arrivals.as_ref().is_some_and(take_edges) {
            self.stalled = Some(Instant::now());
            return at_once;
        }
        let nap = if stalled < BACKLOG {
            SHORT_NAP
        } else {
            LONG_NAP
        };
        let watched = self.arrivals.iter().map(AsRawFd::as_raw_fd).collect();
        Rest::Until(watched, Some(timer.map_or(nap, |timer| timer.min(nap))))
    }
}

fn any_readable(descriptors: [RawFd; 2]) -> bool {
    let mut watched = descriptors.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    // SAFETY: the array is a live local of that length.
    unsafe { libc::poll(watched.as_mut_ptr(), 2, 0) > 0 }
}

/// If this fails, the naps alone keep things moving.
fn watch_edges(descriptors: [RawFd; 2]) -> Option<OwnedFd> {
    let mut event = libc::epoll_event {
        events: (libc::EPOLLIN | libc::EPOLLET) as u32,
        u64: 0,
    };
    // SAFETY: the new descriptor has no other owner, and the event is a live local.
    unsafe {
        let epoll = libc::epoll_create1(libc::EPOLL_CLOEXEC);
        let owned = (epoll >= 0).then(|| OwnedFd::from_raw_fd(epoll))?;
        let add = |fd| libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event) == 0;
        descriptors.into_iter().all(add).then_some(owned)
    }
}

fn take_edges(epoll: &OwnedFd) -> bool {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; 2];
    // SAFETY: the array is a live local of that length.
    unsafe { libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), 2, 0) > 0 }
}
