//! The tracking adaptor, and the event handler that watches it.
//!
//! Threshold events come from the tracker, so a handler also sees the frees of buffers that are
//! older than itself.

use super::Lane;
use super::adaptors::{Adapted, Adaptor};
use crate::cuda::Stream;
use crate::memory::block::Block;
use crate::memory::gauge::Gauge;
use crate::{Kind, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What a handler is told. The numbers are shared with `RmmEventHandlerResourceAdaptor`.
#[derive(Clone, Copy)]
pub enum Notice {
    Failure = 0,
    AllocThreshold = 1,
    DeallocThreshold = 2,
    Allocated = 3,
    Deallocated = 4,
}

/// Gets a notice, its size or total, and the retry count; for a failure, answers whether to retry.
/// It runs on the thread that allocates or closes, under no lock.
pub type Handler = Box<dyn Fn(Notice, usize, i32) -> Result<bool> + Send + Sync>;

pub struct Watch {
    pub handler: Handler,
    pub alloc_thresholds: Vec<i64>,
    pub dealloc_thresholds: Vec<i64>,
    /// Whether to report every allocation and free.
    pub debug: bool,
}

/// What handlers have yet to hear. They hear of a free only once it is done, because a handler may
/// wake a thread that is waiting for the memory.
#[derive(Default)]
#[must_use]
pub struct Notices(Vec<(Arc<Watch>, Notice, usize)>);

impl Notices {
    /// Runs the handlers, up to the first that throws. The caller must hold no lock.
    #[inline]
    pub fn deliver(self) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|&(ref watch, notice, bytes)| (watch.handler)(notice, bytes, 0).map(drop))
    }
}

/// Sums the requested sizes of live buffers.
#[derive(Default)]
pub struct Tracker {
    gauge: Gauge,
    /// The peak before the scope began, and what to add to a total to get the scoped one.
    scope: Mutex<(usize, i64)>,
    watched: AtomicBool,
    /// Also locked while a watched total changes, so that each crossing is seen once.
    watches: Mutex<Arc<[Arc<Watch>]>>,
}

impl Tracker {
    pub fn total(&self) -> usize {
        self.gauge.used()
    }

    pub fn peak(&self) -> usize {
        let scope = self.scope.lock();
        scope.0.max(self.gauge.peak())
    }

    pub fn scoped_peak(&self) -> i64 {
        let scope = self.scope.lock();
        scope.1.saturating_add(self.gauge.peak() as i64)
    }

    pub fn restart_scope(&self, start: i64) {
        let mut scope = self.scope.lock();
        let (peak, total) = self.gauge.restart_peak();
        *scope = (scope.0.max(peak), start.saturating_sub(total as i64));
    }

    fn change_watches(&self, change: impl FnOnce(&mut Vec<Arc<Watch>>)) {
        let mut watches = self.watches.lock();
        let mut changed = watches.to_vec();
        change(&mut changed);
        self.watched.store(!changed.is_empty(), Relaxed);
        *watches = changed.into();
    }

    #[cold]
    fn count_watched(&self, size: usize, allocated: bool, notices: &mut Notices) {
        let (watches, low, high) = {
            let watches = self.watches.lock();
            let before = self.gauge.used();
            if allocated {
                self.gauge.add(size);
                (watches.clone(), before, before + size)
            } else {
                self.gauge.subtract(size);
                (watches.clone(), before.saturating_sub(size), before)
            }
        };
        for watch in watches.iter() {
            let (each, crossing, thresholds, total) = if allocated {
                (
                    Notice::Allocated,
                    Notice::AllocThreshold,
                    &watch.alloc_thresholds,
                    high,
                )
            } else {
                (
                    Notice::Deallocated,
                    Notice::DeallocThreshold,
                    &watch.dealloc_thresholds,
                    low,
                )
            };
            if watch.debug {
                notices.0.push((watch.clone(), each, size));
            }
            if thresholds
                .iter()
                .any(|&threshold| (low as i64) < threshold && threshold <= high as i64)
            {
                notices.0.push((watch.clone(), crossing, total));
            }
        }
    }
}

impl Adaptor for Tracker {
    fn allocate(&self, size: usize, _: &Stream, inner: &dyn Lane) -> Result<Block> {
        let block = inner.allocate(size)?;
        if !self.watched.load(Relaxed) {
            self.gauge.add(size);
            return Ok(block);
        }
        let mut notices = Notices::default();
        self.count_watched(size, true, &mut notices);
        notices.deliver().map(|()| block).inspect_err(|_| {
            self.gauge.subtract(size);
            let _ = inner.free(block, size);
        })
    }

    fn uncharge(&self, _: usize, size: usize, _: &Stream, notices: &mut Notices) {
        if self.watched.load(Relaxed) {
            self.count_watched(size, false, notices);
        } else {
            self.gauge.subtract(size);
        }
    }
}

/// Asks a handler whether to retry when memory runs out, and keeps its watch on a tracker.
pub struct Events {
    watch: Arc<Watch>,
    tracker: Arc<Adapted<Tracker>>,
}

impl Events {
    pub fn new(watch: Watch, tracker: Arc<Adapted<Tracker>>) -> Self {
        let watch = Arc::new(watch);
        if watch.debug || !watch.alloc_thresholds.is_empty() || !watch.dealloc_thresholds.is_empty()
        {
            tracker
                .adaptor
                .change_watches(|watches| watches.push(watch.clone()));
        }
        Self { watch, tracker }
    }
}

impl Adaptor for Events {
    fn allocate(&self, size: usize, _: &Stream, inner: &dyn Lane) -> Result<Block> {
        let mut retries = 0i32;
        loop {
            match inner.allocate(size) {
                Err(cause)
                    if cause.kind() == Kind::OutOfMemory
                        && (self.watch.handler)(Notice::Failure, size, retries)? => {}
                result => return result,
            }
            retries = retries.saturating_add(1);
        }
    }

    fn close(&self) {
        let other = |watch: &Arc<Watch>| !Arc::ptr_eq(watch, &self.watch);
        self.tracker
            .adaptor
            .change_watches(|watches| watches.retain(other));
    }
}
