//! A store of device memory behind a bounded cache for each stream.
//!
//! A block that was freed on a stream can serve that stream's next request with no event and no
//! driver call, because the stream itself orders the two uses.

use super::{Figures, Lane, Resource};
use crate::cuda::{Device, Stream, holds};
use crate::memory::block::{Block, units_for};
use crate::memory::cache::BlockCache;
use crate::memory::meter::Meter;
use crate::{Kind, Result};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

/// Where blocks really come from.
pub trait Store: Send + Sync + 'static {
    fn device(&self) -> &'static Device;

    fn take(&self, units: u32, stream: &Arc<Stream>) -> Result<Block>;

    /// Frees blocks after the work queued on `stream`.
    fn give(&self, blocks: &[Block], stream: &Stream) -> Result<()>;

    /// Bytes that it has reserved; `None` if it reserves only what is drawn.
    fn reserved(&self) -> Option<usize> {
        None
    }

    fn limit(&self) -> Option<usize> {
        None
    }

    /// Caches exist only while no more than this is drawn from the store.
    fn cache_below(&self) -> usize {
        0
    }

    /// Whether caches keep it from shrinking as it should at the next wait.
    fn is_overgrown(&self) -> bool {
        false
    }

    /// Gives idle memory back to the device, for another store's sake.
    fn shrink(&self) {}

    fn after_failure(&self) {}
}

/// The end of every chain of adaptors.
pub struct Cached<S: Store> {
    store: S,
    /// Requested bytes that users have.
    pub(super) meter: Meter,
    /// Bytes that have left the store, for users or caches.
    drawn: CachePadded<AtomicUsize>,
    lanes: Mutex<HashMap<u64, Weak<CachedLane<S>>>>,
    lane_count: AtomicUsize,
    /// The most that all caches hold together.
    budget: usize,
    /// A cache may hold blocks that could not go back without stalling other streams.
    overdue: AtomicBool,
}

struct CachedLane<S: Store> {
    resource: Arc<Cached<S>>,
    stream: Arc<Stream>,
    cache: CachePadded<Mutex<BlockCache>>,
}

/// What one store's trouble asks of all the others.
trait Neighbour: Send + Sync {
    fn shed_excess(&self);
    fn make_room(&self, device: &Device);
}

static ALL: Mutex<Vec<Weak<dyn Neighbour>>> = Mutex::new(Vec::new());

fn neighbours() -> Vec<Arc<dyn Neighbour>> {
    let mut all = ALL.lock();
    all.retain(|neighbour| neighbour.strong_count() > 0);
    all.iter().filter_map(Weak::upgrade).collect()
}

/// Empties the caches that should not exist, where that stalls no other stream.
pub fn shed_excess() {
    neighbours()
        .iter()
        .for_each(|neighbour| neighbour.shed_excess());
}

impl<S: Store> Cached<S> {
    pub fn new(store: S) -> Result<Arc<Self>> {
        let cached = Arc::new(Self {
            budget: store.device().total_memory()? / 4,
            store,
            meter: Meter::default(),
            drawn: CachePadded::default(),
            lanes: Mutex::default(),
            lane_count: AtomicUsize::new(1),
            overdue: AtomicBool::new(false),
        });
        ALL.lock().push(Arc::downgrade(&cached) as _);
        Ok(cached)
    }

    pub fn store(&self) -> &S {
        &self.store
    }

    pub fn drawn(&self) -> usize {
        self.drawn.load(Relaxed)
    }

    /// Empties every cache into the store. Unless forced, it skips those of other threads' streams
    /// while the device is busy, since reaching them would make all streams wait for each other.
    pub fn flush(&self, force: bool) {
        self.lanes()
            .iter()
            .for_each(|lane| lane.flush(&mut lane.cache.lock(), force));
    }

    /// Empties the caches of idle streams, and waits until the driver has seen those frees end.
    /// It could not release a busy stream's blocks either.
    pub fn flush_idle_streams(&self) {
        for lane in self.lanes() {
            if lane.cache.lock().bytes() > 0 && lane.stream.is_idle().unwrap_or(false) {
                lane.flush(&mut lane.cache.lock(), true);
                let _ = lane.stream.synchronize();
            }
        }
    }

    fn lanes(&self) -> Vec<Arc<CachedLane<S>>> {
        self.lanes
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    #[cold]
    fn draw(&self, units: u32, stream: &Arc<Stream>) -> Result<Block> {
        let device = self.store.device();
        let exhausted = |result: &Result<Block>| {
            result
                .as_ref()
                .is_err_and(|e| e.kind() == Kind::OutOfMemory)
        };
        let mut block = self.store.take(units, stream);
        if exhausted(&block) {
            holds::release_finished();
            self.flush(true);
            block = self.store.take(units, stream);
        }
        if exhausted(&block) {
            device.synchronize()?;
            holds::release_finished();
            self.flush(true);
            neighbours()
                .iter()
                .for_each(|neighbour| neighbour.make_room(device));
            block = self
                .store
                .take(units, stream)
                .inspect_err(|_| self.store.after_failure());
        }
        block.inspect(|block| _ = self.drawn.fetch_add(block.bytes(), Relaxed))
    }

    fn give_back(&self, blocks: &[Block], stream: &Stream) {
        if let Err(cause) = self.store.give(blocks, stream) {
            tracing::error!("cannot free device memory: {cause}");
        }
        self.drawn
            .fetch_sub(blocks.iter().map(Block::bytes).sum(), Relaxed);
    }
}

impl<S: Store> Neighbour for Cached<S> {
    fn shed_excess(&self) {
        if self.overdue.swap(false, Relaxed) || self.drawn() > 0 && self.store.is_overgrown() {
            self.flush(false);
        }
    }

    fn make_room(&self, device: &Device) {
        if std::ptr::eq(self.store.device(), device) {
            self.flush(true);
            self.store.shrink();
        }
    }
}

impl<S: Store> Resource for Cached<S> {
    fn device(&self) -> &'static Device {
        self.store.device()
    }

    fn lane(self: Arc<Self>, stream: &Arc<Stream>) -> Arc<dyn Lane> {
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.get(&stream.id()).and_then(Weak::upgrade) {
            return lane;
        }
        let lane = CachedLane {
            resource: self.clone(),
            stream: stream.clone(),
            cache: Default::default(),
        };
        let lane = Arc::new(lane);
        lanes.insert(stream.id(), Arc::downgrade(&lane));
        self.lane_count.store(lanes.len(), Relaxed);
        lane
    }

    fn figures(&self) -> Figures {
        let limit = self.store.limit().unwrap_or(self.budget * 4);
        Figures {
            used: self.meter.used(),
            reserved: self.store.reserved().unwrap_or(self.drawn()),
            limit,
        }
    }
}

impl<S: Store> CachedLane<S> {
    #[cold]
    fn flush(&self, cache: &mut BlockCache, force: bool) {
        if cache.bytes() == 0 {
        } else if force || self.stream.is_within_reach() {
            self.resource.give_back(&cache.drain(), &self.stream);
        } else {
            self.resource.overdue.store(true, Relaxed);
        }
    }
}

impl<S: Store> Lane for CachedLane<S> {
    #[inline]
    fn allocate(&self, size: usize) -> Result<Block> {
        let units = units_for(size)?;
        let cached = self.cache.lock().take(units);
        let block = cached.map_or_else(|| self.resource.draw(units, &self.stream), Ok)?;
        self.resource.meter.charge(size);
        Ok(block)
    }

    #[inline]
    fn uncharge(&self, _: usize, size: usize) -> Result<()> {
        self.resource.meter.refund(size);
        Ok(())
    }

    #[inline]
    fn release(&self, block: Block) {
        let resource = &*self.resource;
        let mut cache = self.cache.lock();
        cache.put(block);
        if cache.exceeds(resource.budget / resource.lane_count.load(Relaxed))
            || resource.drawn() > resource.store.cache_below()
            || self.stream.is_retired()
        {
            self.flush(&mut cache, false);
        }
    }
}

impl<S: Store> Drop for CachedLane<S> {
    fn drop(&mut self) {
        self.flush(&mut self.cache.lock(), true);
        let mut lanes = self.resource.lanes.lock();
        // The stream may have been given a new lane meanwhile.
        if lanes
            .get(&self.stream.id())
            .is_some_and(|lane| lane.strong_count() == 0)
        {
            lanes.remove(&self.stream.id());
        }
        self.resource.lane_count.store(lanes.len().max(1), Relaxed);
    }
}
