//! A block cache for each thread, which its thread uses without a lock.
//!
//! A thread raises its flag, then checks that caches are on. Whoever stops them switches them off,
//! then waits for each flag to fall. With a fence between the two steps on each side, one of them
//! sees the other, and the rare side pays for both fences.

use crate::memory::block::Block;
use crate::memory::cache::BlockCache;
use crate::memory::threads::{self, SEATS, SHARED};
use crossbeam_utils::{Backoff, CachePadded};
use parking_lot::Mutex;
use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Any thread may use it. It starts switched off.
pub struct ThreadCaches {
    on: AtomicBool,
    /// The most that all caches hold together, and one cache's part of that.
    budget: usize,
    limit: AtomicUsize,
    seats: [OnceLock<Box<CachePadded<Seat>>>; SEATS],
    /// Held while caches are switched on or off.
    switching: Mutex<()>,
}

#[derive(Default)]
struct Seat {
    in_use: AtomicBool,
    cache: UnsafeCell<BlockCache>,
}

// SAFETY: the flag and the switch give one thread at a time the cache, as the module says.
unsafe impl Sync for Seat {}

/// Lowers a seat's flag, also on a panic.
struct InUse<'a>(&'a AtomicBool);

impl Drop for InUse<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl ThreadCaches {
    pub fn new(budget: usize) -> Self {
        let (on, limit, switching) = Default::default();
        Self {
            on,
            budget,
            limit,
            seats: [const { OnceLock::new() }; SEATS],
            switching,
        }
    }

    #[inline]
    pub fn are_on(&self) -> bool {
        self.on.load(Acquire)
    }

    /// Switches the caches on, unless another thread is switching them.
    pub fn try_start(&self) {
        if !self.are_on()
            && let Some(_switching) = self.switching.try_lock()
        {
            threads::want_light_fences();
            self.on.store(true, Release);
        }
    }

    /// Runs `body` with this thread's cache and its limit, if it has one now. `body` must not use
    /// or stop the caches.
    #[inline(always)]
    pub fn with_own<T>(&self, body: impl FnOnce(&mut BlockCache, usize) -> Option<T>) -> Option<T> {
        let number = threads::own_seat();
        if number == SHARED || !self.are_on() {
            return None;
        }
        let seat = self.seats[number].get_or_init(|| self.new_seat());
        seat.in_use.store(true, Relaxed);
        let _in_use = InUse(&seat.in_use);
        threads::light_fence();
        if !self.are_on() {
            return None;
        }
        // SAFETY: the seat is this thread's alone, and `stop` keeps out while the flag is up.
        body(unsafe { &mut *seat.cache.get() }, self.limit.load(Relaxed))
    }

    #[cold]
    fn new_seat(&self) -> Box<CachePadded<Seat>> {
        let others = self.seats.iter().filter_map(OnceLock::get).count();
        self.limit.store(self.budget / (others + 1), Relaxed);
        Box::default()
    }

    /// Switches the caches off and hands over their blocks. `then` learns whether they were on, and
    /// runs before they can start again.
    pub fn stop<T>(&self, mut take: impl FnMut(Vec<Block>), then: impl FnOnce(bool) -> T) -> T {
        let _switching = self.switching.lock();
        let were_on = self.are_on();
        if were_on {
            self.on.store(false, Relaxed);
            threads::heavy_fence();
            for seat in self.seats.iter().filter_map(OnceLock::get) {
                let backoff = Backoff::new();
                while seat.in_use.load(Acquire) {
                    backoff.snooze();
                }
                // SAFETY: its thread is outside the cache, and will see the switch before entering.
                take(unsafe { &mut *seat.cache.get() }.drain());
            }
        }
        then(were_on)
    }
}
