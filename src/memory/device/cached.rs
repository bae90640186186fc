//! A store of device memory behind a bounded cache for each stream.
//!
//! A block that was freed on a stream can serve that stream's next request with no event and no
//! driver call, because the stream itself orders the two uses.

use super::tracker::Notices;
use super::{Figures, Lane, Resource};
use crate::cuda::{Device, Stream, holds};
use crate::memory::block::{Block, UNIT, units_for};
use crate::memory::cache::{BlockCache, FAR, SAME};
use crate::memory::gauge::Gauge;
use crate::memory::slow;
use crate::memory::threads::own_seat;
use crate::{Kind, Result};
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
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

    /// Whether a cache may serve a request with a larger block.
    fn tolerates_slack(&self) -> bool {
        true
    }

    /// Cuts a live block down to `units` and returns the rest, if blocks can be cut.
    fn split(&self, _block: Block, _units: u32) -> Option<Block> {
        None
    }

    fn before_last_try(&self) {}

    fn after_failure(&self) {}
}

/// The end of every chain of adaptors.
pub struct Cached<S: Store> {
    store: S,
    /// Requested bytes that users have.
    pub(super) gauge: Gauge,
    /// Bytes that have left the store, for users or caches.
    drawn: CachePadded<AtomicUsize>,
    lanes: Mutex<HashMap<u64, Weak<CachedLane<S>>>>,
    /// The capacity, divided among the lanes.
    lane_capacity: AtomicUsize,
    /// The store's limit, or else the device's size.
    capacity: usize,
    /// A cache may hold blocks that could not go back without stalling other streams.
    overdue: AtomicBool,
}

struct CachedLane<S: Store> {
    resource: Arc<Cached<S>>,
    stream: Arc<Stream>,
    /// The seat of the thread that allocated last.
    taker: AtomicUsize,
    stock: CachePadded<Mutex<Stock>>,
    /// What other threads have freed, with the sizes requested. It joins the stock in batches, so
    /// that they keep out of the taker's way.
    returned: CachePadded<Mutex<Vec<(Block, usize)>>>,
}

#[derive(Default)]
struct Stock {
    cache: BlockCache,
    /// By how much this lane's live blocks are larger than their requests.
    slack: isize,
    idle_rounds: u32,
}

/// All caches together hold at most this part of the capacity.
const CACHE_PART: usize = 4;
/// Once live blocks waste this part of the capacity, caches serve only blocks that nearly match.
const SLACK_PART: usize = 32;
/// A cache is emptied after this many rounds of tidying without a request.
const IDLE_ROUNDS: u32 = 10;
const RETURN_BATCH: usize = 64;

/// What one store's trouble asks of all the others.
trait Neighbour: Send + Sync {
    fn shed_excess(&self);
    fn shed_idle(&self);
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

/// Empties the caches of streams that have stopped allocating, for other streams' sake.
pub(super) fn shed_idle() {
    neighbours()
        .iter()
        .for_each(|neighbour| neighbour.shed_idle());
}

impl<S: Store> Cached<S> {
    pub fn new(store: S) -> Result<Arc<Self>> {
        let cached = Arc::new(Self {
            capacity: store
                .device()
                .total_memory()?
                .min(store.limit().unwrap_or(usize::MAX)),
            store,
            gauge: Gauge::default(),
            drawn: CachePadded::default(),
            lanes: Mutex::default(),
            lane_capacity: AtomicUsize::new(0),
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
        self.lanes().iter().for_each(|lane| lane.flush(force));
    }

    /// Empties the caches of idle streams, and waits until the driver has seen those frees end.
    /// It could not release a busy stream's blocks either.
    pub fn flush_idle_streams(&self) {
        for lane in self.lanes() {
            if lane.stock().cache.bytes() > 0 && lane.stream.is_idle().unwrap_or(false) {
                lane.flush(true);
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
            slow::run_pending();
            block = self.store.take(units, stream);
        }
        if exhausted(&block) {
            holds::release_all(device)?;
            self.flush(true);
            self.store.before_last_try();
            neighbours()
                .iter()
                .for_each(|neighbour| neighbour.make_room(device));
            slow::run_pending();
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

    fn shed_idle(&self) {
        for lane in self.lanes() {
            let mut stock = lane.stock();
            stock.idle_rounds = stock.idle_rounds.saturating_add(1);
            let due = stock.idle_rounds >= IDLE_ROUNDS || lane.must_not_cache();
            drop(stock);
            if due {
                lane.flush(false);
            }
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
            taker: Default::default(),
            stock: Default::default(),
            returned: Default::default(),
        };
        let lane = Arc::new(lane);
        lanes.insert(stream.id(), Arc::downgrade(&lane));
        self.lane_capacity
            .store(self.capacity / lanes.len(), Relaxed);
        lane
    }

    fn figures(&self) -> Figures {
        Figures {
            used: self.gauge.used(),
            reserved: self.store.reserved().unwrap_or(self.drawn()),
            limit: self.capacity,
        }
    }
}

fn slack_of(block: Block, size: usize) -> isize {
    (block.bytes() - size.next_multiple_of(UNIT)) as isize
}

impl Stock {
    #[inline(always)]
    fn take(&mut self, units: u32, slack_limit: Option<usize>) -> Option<Block> {
        self.idle_rounds = 0;
        let Some(slack_limit) = slack_limit else {
            return self.cache.search(units, true);
        };
        let reach = if self.slack + units as isize * UNIT as isize <= slack_limit as isize {
            FAR
        } else {
            SAME
        };
        let block = self
            .cache
            .take(units, reach)
            .or_else(|| self.cache.search(units, false))?;
        self.slack += slack_of(block, units as usize * UNIT);
        Some(block)
    }

    #[inline]
    fn put(&mut self, block: Block, size: usize) {
        // The C API can free on another stream than it allocated on.
        self.slack = (self.slack - slack_of(block, size)).max(0);
        self.cache.put(block);
    }
}

impl<S: Store> CachedLane<S> {
    /// The stock, with all that has been returned.
    fn stock(&self) -> MutexGuard<'_, Stock> {
        let mut stock = self.stock.lock();
        self.returned
            .lock()
            .drain(..)
            .for_each(|(block, size)| stock.put(block, size));
        stock
    }

    /// This lane's part of what all lanes may have together.
    #[inline]
    fn share(&self, part: usize) -> usize {
        self.resource.lane_capacity.load(Relaxed) / part
    }

    #[inline]
    fn must_not_cache(&self) -> bool {
        self.resource.drawn() > self.resource.store.cache_below() || self.stream.is_retired()
    }

    fn flush(&self, force: bool) {
        let mut stock = self.stock();
        if stock.cache.bytes() > 0 && (force || self.is_within_reach()) {
            self.resource.give_back(&stock.cache.drain(), &self.stream);
        }
    }

    #[cold]
    fn evict(&self, cache: &mut BlockCache) {
        if self.is_within_reach() {
            while (self.must_not_cache() || cache.exceeds(self.share(CACHE_PART)))
                && let Some(block) = cache.evict()
            {
                self.resource.give_back(&[block], &self.stream);
            }
        }
    }

    fn is_within_reach(&self) -> bool {
        let within_reach = self.stream.is_within_reach();
        if !within_reach {
            self.resource.overdue.store(true, Relaxed);
        }
        within_reach
    }
}

impl<S: Store> Lane for CachedLane<S> {
    #[inline]
    fn allocate(&self, size: usize) -> Result<Block> {
        let (units, slack_limit, seat) = (units_for(size)?, self.share(SLACK_PART), own_seat());
        let slack_limit = self.resource.store.tolerates_slack().then_some(slack_limit);
        if self.taker.load(Relaxed) != seat {
            self.taker.store(seat, Relaxed);
        }
        let cached = self.stock.lock().take(units, slack_limit);
        let cached = cached.or_else(|| self.stock().take(units, slack_limit));
        let block = cached.map_or_else(|| self.resource.draw(units, &self.stream), Ok)?;
        self.resource.gauge.add(size);
        Ok(block)
    }

    #[inline]
    fn uncharge(&self, _: usize, size: usize, _: &mut Notices) {
        self.resource.gauge.subtract(size);
    }

    #[inline]
    fn release(&self, block: Block, size: usize) {
        let must_not_cache = self.must_not_cache();
        let mut stock = if self.taker.load(Relaxed) == own_seat() && !must_not_cache {
            self.stock.lock()
        } else {
            let mut returned = self.returned.lock();
            let small = block.bytes() <= self.share(CACHE_PART) / RETURN_BATCH;
            if !must_not_cache && small && returned.len() < RETURN_BATCH {
                return returned.push((block, size));
            }
            drop(returned);
            self.stock()
        };
        stock.put(block, size);
        if must_not_cache || stock.cache.exceeds(self.share(CACHE_PART)) {
            self.evict(&mut stock.cache);
        }
    }

    fn trim(&self, block: Block, size: usize) -> u32 {
        let units = size.div_ceil(UNIT) as u32;
        let Some(rest) = self.resource.store.split(block, units) else {
            return block.units;
        };
        self.stock.lock().slack -= rest.bytes() as isize;
        self.resource.give_back(&[rest], &self.stream);
        units
    }
}

impl<S: Store> Drop for CachedLane<S> {
    fn drop(&mut self) {
        self.flush(true);
        let mut lanes = self.resource.lanes.lock();
        // The stream may have been given a new lane meanwhile.
        if lanes
            .get(&self.stream.id())
            .is_some_and(|lane| lane.strong_count() == 0)
        {
            lanes.remove(&self.stream.id());
        }
        self.resource
            .lane_capacity
            .store(self.resource.capacity / lanes.len().max(1), Relaxed);
    }
}
