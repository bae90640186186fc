//! Pageable memory, with an optional ceiling.
//!
//! It does not come from `malloc`, whose headers lie between the blocks and whose large blocks get
//! unmapped: see [`super::mapping`] for why both matter.

use super::mapping::{HUGE_PAGE, advise, page_size, reserve};
use crate::handle::Handle;
use crate::memory::block::{Block, UNIT, units_for};
use crate::memory::buffer::{BUFFERS, Buffer, Owner};
use crate::memory::cache::{BlockCache, NEAR};
use crate::memory::heap::Heap;
use crate::memory::threads::own_seat;
use crate::{Error, Result};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The least address space that the heap grows by.
const CHUNK: usize = 256 << 20;
/// Freed blocks keep their pages while they are in one of the caches.
const CACHES: usize = 8;
const CACHE_LIMIT: usize = 32 << 20;
/// A cache is emptied after this many calls of [`tidy`] without use.
const IDLE_ROUNDS: u32 = 10;

#[derive(Default)]
struct Pageable {
    heap: Mutex<Heap>,
    chunks: Mutex<Vec<Range<usize>>>,
    /// Each with the rounds for which it has been idle.
    caches: [CachePadded<Mutex<(BlockCache, u32)>>; CACHES],
}

static MEMORY: LazyLock<Pageable> = LazyLock::new(Pageable::default);
static USED: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Sets the ceiling, and restarts the peak from present use.
pub fn set_limit(limit: usize) {
    LIMIT.store(limit, Relaxed);
    PEAK.store(USED.load(Relaxed), Relaxed);
}

/// Bytes in use, their peak, and the ceiling.
pub fn usage() -> [usize; 3] {
    crate::cuda::holds::release_finished();
    [&USED, &PEAK, &LIMIT].map(|counter| counter.load(Relaxed))
}

/// Whether the range lies in address space that pageable buffers come from.
pub fn contains(range: &Range<usize>) -> bool {
    MEMORY
        .chunks
        .lock()
        .iter()
        .any(|chunk| chunk.start <= range.start && range.end <= chunk.end)
}

fn charge(size: usize) -> Result<()> {
    let limit = LIMIT.load(Relaxed);
    let add = || USED.fetch_update(Relaxed, Relaxed, |u| Some(u + size).filter(|&u| u <= limit));
    let used = add()
        .or_else(|_| {
            crate::cuda::holds::release_finished();
            add()
        })
        .map_err(|used| {
            Error::out_of_memory(format!(
                "{size} bytes of pageable memory on top of {used} would pass the limit of {limit}"
            ))
        })?;
    if used + size > PEAK.load(Relaxed) {
        PEAK.fetch_max(used + size, Relaxed);
    }
    Ok(())
}

pub fn allocate(size: usize) -> Result<Handle> {
    if size == 0 {
        return Ok(BUFFERS.insert(Buffer::empty_host()));
    }
    let units = units_for(size)?;
    charge(size)?;
    let cached = MEMORY.caches[own_seat() % CACHES]
        .lock()
        .0
        .take(units, NEAR);
    let Block {
        address,
        units,
        node,
    } = cached
        .map_or_else(|| carve(units), Ok)
        .inspect_err(|_| _ = USED.fetch_sub(size, Relaxed))?;
    Ok(BUFFERS.insert(Buffer::new(address, size, Owner::Pageable { units, node })))
}

fn carve(units: u32) -> Result<Block> {
    let mut heap = MEMORY.heap.lock();
    loop {
        if let Some(block) = heap.allocate(units) {
            return Ok(block);
        }
        let size = (units as usize * UNIT)
            .max(CHUNK)
            .next_multiple_of(HUGE_PAGE);
        let (units, address) = (units_for(size)?, reserve(size)?);
        // SAFETY: this advice discards nothing.
        let _ = unsafe { advise(address, size, libc::MADV_HUGEPAGE) };
        MEMORY.chunks.lock().push(address..address + size);
        heap.add(address, units);
    }
}

/// Takes back a buffer's block.
pub fn release(block: Block, size: usize) {
    USED.fetch_sub(size, Relaxed);
    if block.bytes() > CACHE_LIMIT {
        return discard(block);
    }
    let mut slot = MEMORY.caches[own_seat() % CACHES].lock();
    let (cache, idle_rounds) = &mut *slot;
    *idle_rounds = 0;
    let evicted = cache
        .exceeds(CACHE_LIMIT - block.bytes())
        .then(|| cache.drain());
    cache.put(block);
    drop(slot);
    evicted.into_iter().flatten().for_each(discard);
}

/// Frees a block, and gives the system every page that this leaves unused.
fn discard(block: Block) {
    let page = page_size();
    let drop_pages = |start: usize, end: usize| {
        let (start, end) = (start.next_multiple_of(page), end - end % page);
        if start < end {
            // SAFETY: both callers pass memory that no buffer has or can get meanwhile.
            let _ = unsafe { advise(start, end - start, libc::MADV_DONTNEED) };
        }
    };
    let (start, end) = (block.address, block.address + block.bytes());
    // The bulk of a large block goes before the lock is taken, which leaves the rest little to do.
    if block.bytes() >= HUGE_PAGE {
        drop_pages(start, end);
    }
    let mut heap = MEMORY.heap.lock();
    let free = heap.free(block);
    drop_pages(
        free.start.max(start - start % page),
        free.end.min(end.next_multiple_of(page)),
    );
}

/// Empties the caches that have been idle for a while.
pub fn tidy() {
    for slot in &MEMORY.caches {
        let mut slot = slot.lock();
        slot.1 = slot.1.saturating_add(1);
        let evicted = (slot.1 == IDLE_ROUNDS).then(|| slot.0.drain());
        drop(slot);
        evicted.into_iter().flatten().for_each(discard);
    }
}
