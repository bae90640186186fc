//! Counts bytes in use, with an exact peak or limit, without a counter that threads fight over.
//!
//! What is not in use below the ceiling is credit, spread over shards. Charging and refunding
//! touch the thread's own shard. The ceiling rises only when all credit together falls short, so
//! it is the peak.

use crossbeam_utils::CachePadded;
use parking_lot::RwLock;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const SHARDS: usize = 32;
static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);

/// The calling thread's shard. Threads share one only when there are more than [`SHARDS`].
#[inline]
pub fn own_shard() -> usize {
    thread_local!(static SHARD: Cell<usize> = const { Cell::new(SHARDS) });
    SHARD.with(|shard| {
        if shard.get() >= SHARDS {
            shard.set(THREADS_SEEN.fetch_add(1, Relaxed) % SHARDS);
        }
        shard.get()
    })
}

/// Any thread may use it.
pub struct Meter {
    credit: [CachePadded<AtomicUsize>; SHARDS],
    /// Held shared while credit moves between shards, so that the exclusive holder sees all of it.
    ceiling: RwLock<usize>,
    grows: bool,
}

impl Default for Meter {
    /// A meter that refuses nothing and knows its peak.
    fn default() -> Self {
        Self {
            credit: Default::default(),
            ceiling: RwLock::new(0),
            grows: true,
        }
    }
}

impl Meter {
    /// A meter that refuses to pass `limit`, and does not know its peak.
    pub fn limited(limit: usize) -> Self {
        let meter = Self {
            ceiling: RwLock::new(limit),
            grows: false,
            ..Self::default()
        };
        meter.refund(limit);
        meter
    }

    /// False only if the meter has a limit that this would pass.
    #[inline]
    pub fn charge(&self, bytes: usize) -> bool {
        let own = own_shard();
        self.credit[own]
            .fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(bytes))
            .is_ok()
            || self.borrow(own, bytes)
            || self.settle(bytes)
    }

    #[inline]
    pub fn refund(&self, bytes: usize) {
        self.credit[own_shard()].fetch_add(bytes, Relaxed);
    }

    /// Pays from another shard, and brings home half of what is left there.
    #[cold]
    fn borrow(&self, own: usize, bytes: usize) -> bool {
        let _moving = self.ceiling.read();
        let shards = THREADS_SEEN.load(Relaxed).min(SHARDS);
        (1..shards).any(|step| {
            let half_left = |credit: usize| Some(credit.checked_sub(bytes)? / 2);
            let had = self.credit[(own + step) % shards].fetch_update(Relaxed, Relaxed, half_left);
            had.map(|had| self.refund((had - bytes).div_ceil(2)))
                .is_ok()
        })
    }

    #[cold]
    fn settle(&self, bytes: usize) -> bool {
        let mut ceiling = self.ceiling.write();
        let credit = self.collect(bytes);
        let granted = credit >= bytes || self.grows;
        if granted {
            *ceiling += bytes.saturating_sub(credit);
        }
        self.refund(if granted {
            credit.saturating_sub(bytes)
        } else {
            credit
        });
        granted
    }

    /// Takes credit from the shards until it has `wanted`, or all that there is.
    fn collect(&self, wanted: usize) -> usize {
        let mut credit = 0;
        for shard in &self.credit[..THREADS_SEEN.load(Relaxed).min(SHARDS)] {
            if credit < wanted && shard.load(Relaxed) > 0 {
                credit += shard.swap(0, Relaxed);
            }
        }
        credit
    }

    pub fn used(&self) -> usize {
        let ceiling = self.ceiling.write();
        ceiling.saturating_sub(self.credit.iter().map(|shard| shard.load(Relaxed)).sum())
    }

    /// The peak, or the limit.
    pub fn ceiling(&self) -> usize {
        *self.ceiling.read()
    }

    /// Restarts the peak from present use, and returns the old peak and the new.
    pub fn restart_peak(&self) -> (usize, usize) {
        let mut ceiling = self.ceiling.write();
        let old = *ceiling;
        *ceiling -= self.collect(usize::MAX);
        (old, *ceiling)
    }
}
