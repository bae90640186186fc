//! The pinned pool: one region, one heap, and a cache for each thread while the pool is busy.
//!
//! A pool starts with its heap alone, which places blocks exactly. Threads get caches once it has
//! seen steady churn, and only while it has plenty of room. Before any request is refused, all
//! that caching has set aside goes back to the heap.
//!
//! A request that a cache serves takes no lock and makes no atomic update.

use super::region::{Placement, Region};
use super::thread_caches::ThreadCaches;
use crate::cuda::holds;
use crate::handle::{Handle, Table};
use crate::memory::block::{Block, UNIT, units_for};
use crate::memory::buffer::{BUFFERS, Buffer, Owner};
use crate::memory::cache::{FREES_BEFORE_CACHING, NEAR};
use crate::memory::gauge::Gauge;
use crate::memory::heap::Heap;
use crate::{Error, Result};
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

pub static POOLS: Table<Arc<PinnedPool>> = Table::new("pinned pool");

/// A fixed pool of pinned memory. Any thread may use it. Closing or dropping it ends allocation;
/// the memory goes when its last buffer does.
pub struct PinnedPool(Arc<Backing>);

/// What must live while any block is out. It keeps itself alive until then, through
/// [`State::backing`], so that buffers need no reference count.
struct Backing {
    core: Arc<Core>,
    region: Arc<Region>,
}

/// The part that threads remember, which keeps no pinned memory.
struct Core {
    size: usize,
    caches: ThreadCaches,
    gauge: Gauge,
    closed: AtomicBool,
    state: CachePadded<Mutex<State>>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    heap: Heap,
    /// Since caches last stopped.
    frees: usize,
    waiters: usize,
    backing: Option<Arc<Backing>>,
}

/// A buffer's claim on a block.
pub struct Lease {
    backing: NonNull<Backing>,
    node: u32,
    /// More than the buffer needs if the block came from a cache.
    units: AtomicU32,
}

// SAFETY: the pointer stands for a shared reference, and `Backing` is `Sync`.
unsafe impl Send for Lease {}
// SAFETY: as above.
unsafe impl Sync for Lease {}

pub struct Statistics {
    pub used: usize,
    pub peak: usize,
    pub largest_free: usize,
}

/// The pool that a thread used last. A lookup would make all threads write to one word.
struct Remembered {
    handle: Handle,
    core: Arc<Core>,
    backing: NonNull<Backing>,
}

thread_local!(static LAST: RefCell<Option<Remembered>> = const { RefCell::new(None) });

impl PinnedPool {
    /// `size` is rounded up to a multiple of 256.
    pub fn new(size: usize, placement: Placement) -> Result<Self> {
        let units = units_for(size)?;
        let region = Arc::new(Region::new(units as usize * UNIT, placement)?);
        let core = Arc::new(Core {
            size: region.len(),
            caches: ThreadCaches::new(region.len() / 2),
            gauge: Gauge::default(),
            closed: AtomicBool::new(false),
            state: Default::default(),
            freed: Condvar::new(),
        });
        let backing = Arc::new(Backing { core, region });
        let mut state = backing.core.state.lock();
        state.heap.add(backing.region.address(), units);
        state.backing = Some(backing.clone());
        drop(state);
        Ok(Self(backing))
    }

    pub fn region(&self) -> &Arc<Region> {
        &self.0.region
    }

    /// `None` if no free range is large enough.
    pub fn try_allocate(&self, size: usize) -> Option<Handle> {
        self.0.core.allocate(size, NonNull::from(&*self.0))
    }

    /// Like `try_allocate`, but waits up to `patience` for the next free.
    pub fn allocate_or_wait(&self, size: usize, patience: Duration) -> Option<Handle> {
        let core = &self.0.core;
        self.try_allocate(size).or_else(|| {
            let mut state = core.state.lock();
            if state.heap.largest_free_bytes() < size
                && !core.closed.load(Relaxed)
                && !core.caches.are_on()
            {
                // Nothing signals the end of a copy that holds memory.
                let poll = if holds::any() {
                    Duration::from_micros(200)
                } else {
                    patience
                };
                state.waiters += 1;
                core.freed.wait_for(&mut state, patience.min(poll));
                state.waiters -= 1;
            }
            drop(state);
            self.try_allocate(size)
        })
    }

    /// Sizes count in multiples of 256. Memory that a running copy holds is in use.
    pub fn statistics(&self) -> Statistics {
        let core = &self.0.core;
        let largest_free = core.after_reclaim(|state| state.heap.largest_free_bytes());
        Statistics {
            used: core.gauge.used(),
            peak: core.gauge.peak(),
            largest_free,
        }
    }

    /// Wakes waiters, and makes the pool's handle stop working on threads that remember it.
    pub fn close(&self) {
        let core = &self.0.core;
        core.closed.store(true, Relaxed);
        core.caches
            .stop(|blocks| core.free(&blocks), |_| core.free(&[]));
    }
}

impl Drop for PinnedPool {
    fn drop(&mut self) {
        self.close();
    }
}

/// [`PinnedPool::try_allocate`] by handle.
#[inline]
pub fn try_allocate(pool: Handle, size: usize) -> Result<Option<Handle>> {
    LAST.with(|last| {
        if let Some(last) = &*last.borrow()
            && last.handle == pool
            && !last.core.closed.load(Relaxed)
        {
            return Ok(last.core.allocate(size, last.backing));
        }
        let found = POOLS.get(pool)?;
        let (core, backing) = (found.0.core.clone(), NonNull::from(&*found.0));
        last.replace(Some(Remembered {
            handle: pool,
            core,
            backing,
        }));
        Ok::<_, Error>(found.try_allocate(size))
    })
}

impl Lease {
    fn backing(&self) -> &Backing {
        // SAFETY: a backing lives while any of its blocks is out, and this lease has one.
        unsafe { self.backing.as_ref() }
    }

    pub fn region(&self) -> &Arc<Region> {
        &self.backing().region
    }

    /// Whether its release may be what ends the pool's memory.
    #[inline]
    pub fn is_from_closed_pool(&self) -> bool {
        self.backing().core.closed.load(Relaxed)
    }

    /// Gives the block back.
    ///
    /// # Safety
    /// The lease must not be used again.
    #[inline]
    pub unsafe fn release(&mut self, address: usize, size: usize) {
        let block = Block {
            address,
            units: *self.units.get_mut(),
            node: self.node,
        };
        // Once the block is back the backing may go, so the core needs another owner meanwhile.
        let core = Arc::as_ptr(&self.backing().core);
        let released = LAST.try_with(|last| {
            let last = last.try_borrow().ok()?;
            let last = last
                .as_ref()
                .filter(|last| Arc::as_ptr(&last.core) == core)?;
            last.core.release(block, size);
            Some(())
        });
        if released.ok().flatten().is_none() {
            let core = self.backing().core.clone();
            core.release(block, size);
            let other = Remembered {
                handle: Handle::NONE,
                core,
                backing: self.backing,
            };
            let _ = LAST.try_with(|last| last.try_borrow_mut().map(|mut last| *last = Some(other)));
        }
    }
}

impl Core {
    #[inline]
    fn allocate(&self, size: usize, backing: NonNull<Backing>) -> Option<Handle> {
        if size == 0 {
            return Some(BUFFERS.insert(Buffer::empty_host()));
        } else if size > self.size {
            return None;
        }
        let units = size.div_ceil(UNIT) as u32;
        let cached = self.caches.with_own(|cache, _| cache.take(units, NEAR));
        let block = cached.or_else(|| self.carve(units))?;
        self.gauge.add(units as usize * UNIT);
        let Block {
            address,
            units,
            node,
        } = block;
        Some(BUFFERS.insert_with(|| {
            let units = AtomicU32::new(units);
            Buffer::new(
                address,
                size,
                Owner::Pinned(Lease {
                    backing,
                    node,
                    units,
                }),
            )
        }))
    }

    #[inline]
    fn release(&self, block: Block, size: usize) {
        self.gauge.subtract(size.next_multiple_of(UNIT));
        let cached = self.caches.with_own(|cache, limit| {
            cache.put(block);
            if cache.exceeds(limit) {
                self.free(&cache.drain());
            }
            Some(())
        });
        cached.unwrap_or_else(|| self.free(&[block]));
    }

    #[inline(never)]
    fn carve(&self, units: u32) -> Option<Block> {
        let mut state = self.state.lock();
        let crowded = self.caches.are_on() && state.heap.free_bytes() < self.size / 4;
        if !crowded && let Some(block) = state.heap.allocate(units) {
            return Some(block);
        }
        drop(state);
        self.after_reclaim(|state| state.heap.allocate(units))
    }

    #[inline(never)]
    fn free(&self, blocks: &[Block]) {
        let mut state = self.state.lock();
        for &block in blocks {
            state.heap.free(block);
        }
        state.frees += 1;
        self.freed.notify_all();
        let free = state.heap.free_bytes();
        if self.closed.load(Relaxed) {
            // The empty heap that takes the old one's place refuses every request.
            let _finished = (free == self.size)
                .then(|| (std::mem::take(&mut state.heap), state.backing.take()));
            drop(state);
        } else if state.frees > FREES_BEFORE_CACHING + 4 * state.heap.ranges()
            && free > self.size / 2
            && state.waiters == 0
        {
            // A few more frees for each block, since stopping the caches visits every block.
            self.caches.try_start();
        }
    }

    /// Runs `body` once the heap has all that is not really needed: what finished copies hold, the
    /// caches, and the excess of live blocks that came from a cache.
    #[cold]
    fn after_reclaim<T>(&self, body: impl FnOnce(&mut State) -> T) -> T {
        holds::release_finished();
        let give_back = |blocks: Vec<Block>| self.free(&blocks);
        self.caches.stop(give_back, |were_on| {
            if were_on {
                self.trim_live_blocks();
                self.state.lock().frees = 0;
            }
            body(&mut self.state.lock())
        })
    }

    fn trim_live_blocks(&self) {
        for buffer in BUFFERS.open() {
            if let Owner::Pinned(lease) = buffer.owner()
                && std::ptr::eq(&*lease.backing().core, self)
            {
                let needed = buffer.len().div_ceil(UNIT) as u32;
                if lease.units.swap(needed, Relaxed) > needed {
                    let rest = self.state.lock().heap.split_off(lease.node, needed);
                    self.free(rest.as_slice());
                }
            }
        }
    }
}
