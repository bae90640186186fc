//! Decides how to sleep on a provider's descriptors.
//!
//! They stay readable while a message waits for its receive, so sleeping on them would spin. They
//! are also readable, with no completion to show for it, while a peer streams writes, and then
//! spinning is right. New arrivals tell the two apart, and an edge-triggered epoll reports those.
//!
//! A peer's single writes and reads are served without a trace, except that they cut sleeps short.

use crate::transport::Rest;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

/// How long to keep polling after the last sign of life.
const PATIENCE: Duration = Duration::from_millis(2);

/// A sleep that ends this soon, with no completion, is a sign of life.
const CUT_SHORT: Duration = Duration::from_micros(300);

/// Until then, what is readable may be a backlog of writes, which short naps still work off.
const BACKLOG: Duration = Duration::from_millis(200);
const SHORT_NAP: Duration = Duration::from_millis(1);
const LONG_NAP: Duration = Duration::from_millis(50);

/// A descriptor, and the `poll` events to wait for. Those of epoll have the same values.
pub type Interest = (RawFd, i16);

#[derive(Default)]
pub struct Resting {
    /// Since when there has been input, but neither a completion nor an arrival.
    stalled: Option<Instant>,
    edges: Option<Edges>,
    /// When the last sleep began, unless there has been a completion since.
    slept: Option<Instant>,
    awake_until: Option<Instant>,
}

/// Readable once one of its interests has become ready anew.
struct Edges {
    epoll: OwnedFd,
    interests: Vec<Interest>,
}

impl Resting {
    #[inline]
    pub fn note_progress(&mut self) {
        self.slept = None;
        if self.stalled.is_some() || self.edges.is_some() {
            *self = Self::default();
        }
    }

    /// `armed` is whether the provider agreed to a sleep, and `timer` when it must end.
    pub fn plan(&mut self, armed: bool, interests: Vec<Interest>, timer: Option<Duration>) -> Rest {
        let at_once = Rest::Until(Vec::new(), Some(Duration::ZERO));
        let mut nap = LONG_NAP;
        if armed && !any_ready(&interests) {
            self.stalled = None;
            let now = Instant::now();
            if self
                .slept
                .take()
                .is_some_and(|slept| now - slept < CUT_SHORT)
            {
                self.awake_until = Some(now + PATIENCE);
            }
            if self.awake_until.is_some_and(|until| now < until) {
                return at_once;
            }
            self.slept = Some(now);
            // The progress loop can wait only for input, so other events go through the epoll.
            if interests.iter().all(|(_, events)| *events == libc::POLLIN) {
                self.edges = None;
                return Rest::Until(interests.iter().map(|(fd, _)| *fd).collect(), timer);
            }
        } else {
            let stalled = self.stalled.get_or_insert_with(Instant::now).elapsed();
            if stalled < PATIENCE {
                return at_once;
            } else if stalled < BACKLOG {
                nap = SHORT_NAP;
            }
        }
        let current = self
            .edges
            .take()
            .filter(|edges| edges.interests == interests);
        self.edges = current.or_else(|| Edges::new(interests));
        if self.edges.as_ref().is_some_and(Edges::take) {
            self.stalled = None;
            return at_once;
        }
        let watched = self
            .edges
            .iter()
            .map(|edges| edges.epoll.as_raw_fd())
            .collect();
        Rest::Until(watched, Some(timer.map_or(nap, |timer| timer.min(nap))))
    }
}

fn any_ready(interests: &[Interest]) -> bool {
    let watch = |&(fd, events): &Interest| libc::pollfd {
        fd,
        events,
        revents: 0,
    };
    let mut watched: Vec<_> = interests.iter().map(watch).collect();
    // SAFETY: the array is a live local of that length.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, 0) > 0 }
}

impl Edges {
    /// If this fails, the naps alone keep things moving.
    fn new(interests: Vec<Interest>) -> Option<Self> {
        // SAFETY: the new descriptor has no other owner, and each event is a live local.
        unsafe {
            let raw = libc::epoll_create1(libc::EPOLL_CLOEXEC);
            let epoll = (raw >= 0).then(|| OwnedFd::from_raw_fd(raw))?;
            let add = |&(fd, events): &Interest| {
                let mut event = libc::epoll_event {
                    events: (i32::from(events) | libc::EPOLLET) as u32,
                    u64: 0,
                };
                libc::epoll_ctl(raw, libc::EPOLL_CTL_ADD, fd, &mut event) == 0
            };
            interests
                .iter()
                .all(add)
                .then_some(Self { epoll, interests })
        }
    }

    fn take(&self) -> bool {
        let mut events = vec![libc::epoll_event { events: 0, u64: 0 }; self.interests.len()];
        // SAFETY: the array is a live local of that length.
        unsafe {
            libc::epoll_wait(
                self.epoll.as_raw_fd(),
                events.as_mut_ptr(),
                events.len() as _,
                0,
            ) > 0
        }
    }
}
