//! The pinned pool: one region, one heap, and thread caches for when threads collide.
//!
//! A pool starts with its heap alone, which places blocks exactly. Threads get caches once they
//! have met at the heap's lock, and only while half of the pool is free. Before any request is
//! refused, all that caching has set aside goes back to the heap.

use super::region::{Placement, Region};
use crate::cuda::holds;
use crate::handle::{Handle, Table};
use crate::memory::block::{Block, MAX_BYTES, UNIT, units_for};
use crate::memory::buffer::{BUFFERS, Buffer, Owner};
use crate::memory::cache::BlockCache;
use crate::memory::heap::Heap;
use crate::memory::meter::{Meter, SHARDS, own_shard};
use crate::{Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::cell::RefCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

pub static POOLS: Table<Arc<PinnedPool>> = Table::new("pinned pool");

/// A fixed pool of pinned memory. Any thread may use it. Dropping it ends allocation; the memory
/// goes when its last buffer does.
pub struct PinnedPool {
    core: Arc<Core>,
    shards: [OnceLock<Arc<Shard>>; SHARDS],
}

struct Core {
    heap: Mutex<Heap>,
    freed: Condvar,
    meter: Meter,
    caching: AtomicBool,
    closed: AtomicBool,
    waiters: AtomicUsize,
    /// Whether caches or oversized blocks may exist. Locked while they are being taken back.
    has_cached: Mutex<bool>,
    shards: Mutex<Vec<Weak<Shard>>>,
    cache_limit: AtomicUsize,
    region: Arc<Region>,
}

/// A thread's way into a pool. Buffers hold this, so that threads share no reference count.
#[repr(align(128))]
struct Shard {
    core: Arc<Core>,
    cache: Mutex<BlockCache>,
}

/// A buffer's claim on a block.
pub struct Lease {
    shard: Arc<Shard>,
    node: u32,
    /// More than the buffer needs if the block came from a cache.
    units: AtomicU32,
}

pub struct Statistics {
    pub used: usize,
    pub peak: usize,
    pub largest_free: usize,
}

impl PinnedPool {
    /// `size` is rounded up to a multiple of 256.
    pub fn new(size: usize, placement: Placement) -> Result<Self> {
        let units = units_for(size)?;
        let region = Arc::new(Region::new(units as usize * UNIT, placement)?);
        let mut heap = Heap::default();
        heap.add(region.address(), units);
        let core = Core {
            heap: Mutex::new(heap),
            freed: Condvar::new(),
            meter: Meter::default(),
            caching: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            waiters: AtomicUsize::new(0),
            has_cached: Mutex::new(false),
            shards: Mutex::default(),
            cache_limit: AtomicUsize::new(0),
            region,
        };
        Ok(Self {
            core: Arc::new(core),
            shards: Default::default(),
        })
    }

    pub fn region(&self) -> &Arc<Region> {
        &self.core.region
    }

    fn own_shard(&self) -> &Arc<Shard> {
        self.shards[own_shard()].get_or_init(|| {
            let shard = Arc::new(Shard {
                core: self.core.clone(),
                cache: Mutex::default(),
            });
            let mut shards = self.core.shards.lock();
            shards.push(Arc::downgrade(&shard));
            self.core
                .cache_limit
                .store(self.region().len() / 2 / shards.len().max(4), Relaxed);
            shard
        })
    }

    /// `None` if no free range is large enough.
    pub fn try_allocate(&self, size: usize) -> Option<Handle> {
        self.own_shard().clone().allocate(size)
    }

    /// Like `try_allocate`, but waits up to `patience` for the next free.
    pub fn allocate_or_wait(&self, size: usize, patience: Duration) -> Option<Handle> {
        let core = &self.core;
        core.waiters.fetch_add(1, SeqCst);
        let buffer = self.try_allocate(size).or_else(|| {
            let mut heap = core.heap.lock();
            if heap.largest_free_bytes() < size && !core.closed.load(Relaxed) {
                // Nothing signals the end of a copy that holds memory.
                let poll = if holds::any() {
                    Duration::from_micros(200)
                } else {
                    patience
                };
                core.freed.wait_for(&mut heap, patience.min(poll));
            }
            drop(heap);
            self.try_allocate(size)
        });
        core.waiters.fetch_sub(1, SeqCst);
        buffer
    }

    /// Sizes count in multiples of 256. Memory that a running copy holds is in use.
    pub fn statistics(&self) -> Statistics {
        drop(self.core.reclaim());
        let Core { meter, heap, .. } = &*self.core;
        let largest_free = heap.lock().largest_free_bytes();
        Statistics {
            used: meter.used(),
            peak: meter.ceiling(),
            largest_free,
        }
    }

    /// Wakes waiters, and makes the pool's handle stop working on threads that remember it.
    pub fn close(&self) {
        self.core.closed.store(true, Relaxed);
        let _heap = self.core.heap.lock();
        self.core.freed.notify_all();
    }
}

/// [`PinnedPool::try_allocate`] by handle. A thread remembers its last pool, since the lookup
/// would make all threads write to one word.
#[inline]
pub fn try_allocate(pool: Handle, size: usize) -> Result<Option<Handle>> {
    thread_local! {
        static LAST: RefCell<(Handle, Weak<Shard>)> = const { RefCell::new((Handle::NONE, Weak::new())) };
    }
    let shard = LAST.with_borrow_mut(|(last, shard)| {
        if *last == pool
            && let Some(shard) = shard
                .upgrade()
                .filter(|shard| !shard.core.closed.load(Relaxed))
        {
            return Ok(shard);
        }
        let own = POOLS.get(pool)?.own_shard().clone();
        (*last, *shard) = (pool, Arc::downgrade(&own));
        Ok::<_, Error>(own)
    })?;
    Ok(shard.allocate(size))
}

impl Shard {
    #[inline]
    fn allocate(self: Arc<Self>, size: usize) -> Option<Handle> {
        if size == 0 {
            return Some(BUFFERS.insert(Buffer::empty_host()));
        }
        let core = &*self.core;
        if size > core.region.len().min(MAX_BYTES) {
            return None;
        }
        let units = size.div_ceil(UNIT) as u32;
        let cached = core
            .caching
            .load(Relaxed)
            .then(|| self.cache.lock().take(units))
            .flatten();
        let block = cached
            .or_else(|| core.carve(units))
            .or_else(|| core.carve_after_reclaim(units))?;
        core.meter.charge(units as usize * UNIT);
        let lease = Lease {
            shard: self,
            node: block.node,
            units: block.units.into(),
        };
        Some(BUFFERS.insert(Buffer::new(block.address, size, Owner::Pinned(lease))))
    }
}

impl Lease {
    pub fn region(&self) -> &Arc<Region> {
        &self.shard.core.region
    }

    /// Gives the block back; the buffer calls this once, as it is dropped.
    #[inline]
    pub fn release(&mut self, address: usize, size: usize) {
        let core = &*self.shard.core;
        let block = Block {
            address,
            units: *self.units.get_mut(),
            node: self.node,
        };
        core.meter.refund(size.next_multiple_of(UNIT));
        if core.caching.load(Relaxed) {
            let mut cache = self.shard.cache.lock();
            // Checked again under the lock that `reclaim` takes after switching caches off.
            if core.caching.load(Relaxed) {
                cache.put(block);
                if cache.exceeds(core.cache_limit.load(Relaxed)) {
                    core.free(cache.drain());
                }
                return;
            }
        }
        core.free([block]);
    }
}

impl Core {
    #[inline]
    fn lock_heap(&self) -> MutexGuard<'_, Heap> {
        self.heap
            .try_lock()
            .unwrap_or_else(|| self.lock_contended_heap())
    }

    #[cold]
    fn lock_contended_heap(&self) -> MutexGuard<'_, Heap> {
        let heap = self.heap.lock();
        if !self.caching.load(Relaxed)
            && heap.free_bytes() > self.region.len() / 2
            && let Some(mut has_cached) = self.has_cached.try_lock()
            && self.waiters.load(SeqCst) == 0
        {
            *has_cached = true;
            self.caching.store(true, Relaxed);
        }
        heap
    }

    #[inline]
    fn carve(&self, units: u32) -> Option<Block> {
        let mut heap = self.lock_heap();
        let block = heap.allocate(units);
        let crowded = self.caching.load(Relaxed) && heap.free_bytes() < self.region.len() / 4;
        drop(heap);
        if crowded {
            drop(self.reclaim());
        }
        block
    }

    #[cold]
    fn carve_after_reclaim(&self, units: u32) -> Option<Block> {
        let _no_new_caches = self.reclaim();
        self.heap.lock().allocate(units)
    }

    #[inline]
    fn free(&self, blocks: impl IntoIterator<Item = Block>) {
        let mut heap = self.lock_heap();
        for block in blocks {
            heap.free(block);
        }
        self.freed.notify_all();
    }

    /// Returns to the heap all that is not really needed: what finished copies hold, the caches,
    /// and the excess of live blocks that came from a cache.
    #[cold]
    fn reclaim(&self) -> MutexGuard<'_, bool> {
        holds::release_finished();
        let mut has_cached = self.has_cached.lock();
        if std::mem::take(&mut *has_cached) {
            self.caching.store(false, Relaxed);
            let shards: Vec<_> = self
                .shards
                .lock()
                .iter()
                .filter_map(Weak::upgrade)
                .collect();
            for shard in shards {
                self.free(shard.cache.lock().drain());
            }
            for buffer in BUFFERS
                .handles()
                .filter_map(|handle| BUFFERS.get(handle).ok())
            {
                if let Owner::Pinned(lease) = buffer.owner()
                    && std::ptr::eq(&*lease.shard.core, self)
                {
                    let needed = buffer.len().div_ceil(UNIT) as u32;
                    if lease.units.swap(needed, Relaxed) > needed {
                        self.heap.lock().shrink(lease.node, needed);
                    }
                }
            }
        }
        has_cached
    }
}
