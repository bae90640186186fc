//! A strict limit on bytes in use, without a counter that threads fight over.

use super::threads::own_seat;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const PURSES: usize = 32;
/// Set in a purse while it may gain credit, but its own threads may not spend any.
const FROZEN: usize = 1 << (usize::BITS - 1);

/// What is not in use is credit, spread over purses. Any thread may use it.
pub struct Quota {
    purses: [CachePadded<AtomicUsize>; PURSES],
    /// Held while credit moves between purses, so that no request is refused for credit in transit.
    moving: Mutex<()>,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        let quota = Self {
            purses: Default::default(),
            moving: Mutex::new(()),
        };
        quota.refund(limit.min(FROZEN - 1));
        quota
    }

    /// False if this would pass the limit.
    #[inline]
    pub fn charge(&self, bytes: usize) -> bool {
        let own = own_seat() % PURSES;
        let spend = |credit: usize| credit.checked_sub(bytes).filter(|_| credit < FROZEN);
        self.purses[own]
            .fetch_update(Release, Relaxed, spend)
            .is_ok()
            || self.collect(own, bytes)
    }

    #[inline]
    pub fn refund(&self, bytes: usize) {
        self.purses[own_seat() % PURSES].fetch_add(bytes, Relaxed);
    }

    #[cold]
    fn collect(&self, own: usize, bytes: usize) -> bool {
        let _moving = self.moving.lock();
        let mut credit = self.gather(own, 0, bytes);
        // A pass misses credit that is refunded behind it while as much is spent ahead of it.
        if credit < bytes {
            for purse in &self.purses {
                purse.fetch_add(FROZEN, Acquire);
            }
            credit = self.gather(own, credit, bytes);
            for purse in &self.purses {
                purse.fetch_sub(FROZEN, Relaxed);
            }
        }
        let left = credit.checked_sub(bytes);
        self.refund(left.unwrap_or(credit));
        left.is_some()
    }

    /// Adds to `credit` from one purse after another until it covers `bytes`, and leaves the last
    /// one half of what remains.
    fn gather(&self, own: usize, mut credit: usize, bytes: usize) -> usize {
        for purse in (0..PURSES).map(|step| &self.purses[(own + step) % PURSES]) {
            let Some(lacking @ 1..) = bytes.checked_sub(credit) else {
                break;
            };
            let taken = |had: usize| had % FROZEN - (had % FROZEN).saturating_sub(lacking) / 2;
            let take = |had| (taken(had) > 0).then(|| had - taken(had));
            credit += purse.fetch_update(Relaxed, Relaxed, take).map_or(0, taken);
        }
        credit
    }
}
