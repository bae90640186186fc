//! A strict limit on bytes in use, without a counter that threads fight over.

use super::threads::own_seat;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PURSES: usize = 32;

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
        quota.refund(limit);
        quota
    }

    /// False if this would pass the limit.
    #[inline]
    pub fn charge(&self, bytes: usize) -> bool {
        let own = own_seat() % PURSES;
        self.purses[own]
            .fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(bytes))
            .is_ok()
            || self.collect(own, bytes)
    }

    #[inline]
    pub fn refund(&self, bytes: usize) {
        self.purses[own_seat() % PURSES].fetch_add(bytes, Relaxed);
    }

    /// Takes credit from one purse after another, and leaves the last one half of what remains.
    #[cold]
    fn collect(&self, own: usize, bytes: usize) -> bool {
        let _moving = self.moving.lock();
        let mut credit = 0;
        for purse in (0..PURSES).map(|step| &self.purses[(own + step) % PURSES]) {
            let left = |had: usize| had.saturating_sub(bytes - credit) / 2;
            let had = purse.fetch_update(Relaxed, Relaxed, |had| (had > 0).then(|| left(had)));
            credit += had.map_or(0, |had| had - left(had));
            if credit >= bytes {
                self.refund(credit - bytes);
                return true;
            }
        }
        self.refund(credit);
        false
    }
}
