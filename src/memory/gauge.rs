//! Counts bytes in use and their peak, without a counter that threads fight over.
//!
//! Each thread counts for itself, within an allowance. The allowances add up to the peak, so only
//! a thread that passes its own has to look at the others: it takes what they do not use, and
//! raises the peak by the rest. The total is exact. So is the peak, but for calls that overlap.

use super::threads::{SEATS, SHARED, own_seat, seats_used};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// Any thread may use it.
pub struct Gauge {
    shares: Box<[CachePadded<Share>; SEATS]>,
    /// Locked while allowances change.
    peak: CachePadded<Mutex<isize>>,
}

/// Both are negative for a thread that frees more than it allocates.
#[derive(Default)]
struct Share {
    used: AtomicIsize,
    allowance: AtomicIsize,
}

impl Default for Gauge {
    fn default() -> Self {
        Self {
            shares: Box::new(std::array::from_fn(|_| Default::default())),
            peak: Default::default(),
        }
    }
}

impl Share {
    #[inline]
    fn spare(&self) -> isize {
        self.allowance.load(Relaxed) - self.used.load(Relaxed)
    }

    fn allow(&self, more: isize) {
        self.allowance
            .store(self.allowance.load(Relaxed) + more, Relaxed);
    }
}

impl Gauge {
    #[inline]
    fn change(&self, by: isize) -> usize {
        let seat = own_seat();
        let used = &self.shares[seat].used;
        if seat == SHARED {
            used.fetch_add(by, Relaxed);
        } else {
            used.store(used.load(Relaxed) + by, Relaxed);
        }
        seat
    }

    #[inline]
    pub fn add(&self, bytes: usize) {
        let seat = self.change(bytes as isize);
        if self.shares[seat].spare() < 0 {
            self.cover(seat);
        }
    }

    #[inline]
    pub fn subtract(&self, bytes: usize) {
        self.change(-(bytes as isize));
    }

    #[cold]
    fn cover(&self, seat: usize) {
        let mut peak = self.peak.lock();
        let (own, seats) = (&self.shares[seat], seats_used());
        let mut lacking = -own.spare();
        for other in (1..seats).map(|step| &self.shares[(seat + step) % seats]) {
            if lacking <= 0 {
                return;
            }
            let spare = other.spare();
            if spare > 0 {
                // Half of what is left over too, so that the next requests need not come back.
                let taken = spare - (spare - lacking).max(0) / 2;
                other.allow(-taken);
                own.allow(taken);
                lacking -= taken;
            }
        }
        own.allow(lacking.max(0));
        *peak += lacking.max(0);
    }

    pub fn used(&self) -> usize {
        let shares = &self.shares[..seats_used()];
        shares
            .iter()
            .map(|share| share.used.load(Relaxed))
            .sum::<isize>()
            .max(0) as usize
    }

    pub fn peak(&self) -> usize {
        let mut peak = self.peak.lock();
        // A share that was spent while its allowance was being taken is overdrawn. Making up for
        // that here keeps a later reading from falling below this one.
        let missed = (self.used() as isize - *peak).max(0);
        self.shares[SHARED].allow(missed);
        *peak += missed;
        *peak as usize
    }

    /// Restarts the peak from present use, and returns the old peak and the new.
    pub fn restart_peak(&self) -> (usize, usize) {
        let mut peak = self.peak.lock();
        let old = *peak;
        for share in &self.shares[..seats_used()] {
            let spare = share.spare();
            share.allow(-spare);
            *peak -= spare;
        }
        (old.max(*peak).max(0) as usize, (*peak).max(0) as usize)
    }
}
