//! Packs a burst of small transfers into few TCP segments.
//!
//! A socket provider gives each transfer a segment of its own, which costs microseconds. So from
//! the third in quick succession the link's socket is corked, until a pass finds that the burst is
//! over. A single message, or a pair, is never delayed.

use super::node::{Id, Node};
use std::time::{Duration, Instant};

/// The longest transfer that counts towards a burst.
const SMALL_BYTES: usize = 16 << 10;

/// Transfers further apart are no burst, and a pass uncorks a burst that has lasted this long.
const MOMENT: Duration = Duration::from_micros(30);

/// The bursts of all links.
#[derive(Default)]
pub(super) struct Bursts {
    /// Counts the passes that found nothing newly posted.
    lulls: u64,
    has_news: bool,
    corked: Vec<(Id, Instant)>,
}

/// One link's burst.
#[derive(Default)]
pub(super) struct Burst {
    /// One more than [`Bursts::lulls`] at its start.
    after_lull: u64,
    /// When its latest transfer was posted, from the second on.
    latest: Option<Instant>,
    is_corked: bool,
}

impl Bursts {
    pub fn are_held(&self) -> bool {
        !self.corked.is_empty()
    }
}

impl Node {
    /// Call it before a send, write or read goes to the provider.
    #[inline]
    pub(super) fn join_burst(&mut self, id: Id, length: usize) {
        let Some(link) = self.links.get_mut(id).filter(|_| length <= SMALL_BYTES) else {
            return;
        };
        let has_socket = link.flow.is_some() && link.is_up();
        let (burst, current) = (&mut link.burst, self.bursts.lulls + 1);
        self.bursts.has_news = true;
        if std::mem::replace(&mut burst.after_lull, current) != current {
            burst.latest = None;
        } else if has_socket && !burst.is_corked {
            self.cork_if_quick(id);
        }
    }

    fn cork_if_quick(&mut self, id: Id) {
        let now = Instant::now();
        let before = self.links[id].burst.latest.replace(now);
        if before.is_some_and(|before| now - before < MOMENT) {
            self.find_socket(id, &mut None);
            self.set_cork(id, true);
            self.bursts.corked.push((id, now));
        }
    }

    /// Call it at the start of each pass.
    #[inline]
    pub(super) fn end_bursts(&mut self) {
        let is_lull = !std::mem::take(&mut self.bursts.has_news);
        self.bursts.lulls += u64::from(is_lull);
        if let Some(&(_, oldest)) = self.bursts.corked.first()
            && (is_lull || oldest.elapsed() >= MOMENT)
        {
            while let Some((id, _)) = self.bursts.corked.pop() {
                self.set_cork(id, false);
            }
        }
    }

    fn set_cork(&mut self, id: Id, corked: bool) {
        if let Some(link) = self.links.get_mut(id) {
            link.burst.is_corked = corked;
            if let Some(Some(socket)) = &link.watch.socket {
                socket.set_cork(corked);
            }
        }
    }
}
