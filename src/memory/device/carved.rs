//! The POOL and ARENA resources: the sub-allocator over large blocks of another resource.
//!
//! Freed blocks cool until the work queued on their stream has ended, and then serve any stream.
//! If that is too slow for a request, they are merged early, and takers wait on the device.

use super::cached::{Cached, Store};
use super::{Lane, Resource};
use crate::cuda::{Device, Event, Stream};
use crate::memory::block::{Block, MAX_BYTES, UNIT, units_for};
use crate::memory::cache::FREES_BEFORE_CACHING;
use crate::memory::heap::Heap;
use crate::memory::slow;
use crate::{Error, Kind, Result};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const DUMP_FILE: &str = "rmm_arena_memory_dump.log";

pub struct Carved {
    upstream: Arc<dyn Lane>,
    /// The stream on which the large blocks are allocated and freed.
    upstream_stream: Arc<Stream>,
    maximum: usize,
    dump_on_failure: bool,
    /// Since the pool last ran out of room.
    frees: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    heap: Heap,
    chunks: Vec<(Block, usize)>,
    /// Includes chunks that are being fetched.
    reserved: usize,
    /// For each stream, its freed blocks, oldest first.
    cooling: HashMap<u64, VecDeque<(Event, Vec<Block>)>>,
    /// For each stream, the last work that may still use free memory in the heap.
    unfinished: HashMap<u64, Event>,
}

/// Sizes are rounded up to a multiple of 256.
pub fn new(
    upstream: Arc<dyn Resource>,
    initial: usize,
    maximum: usize,
    dump_on_failure: bool,
) -> Result<Arc<Cached<Carved>>> {
    if initial > maximum {
        let message = format!("the initial size {initial} is over the maximum {maximum}");
        return Err(Error::new(Kind::Resource, message));
    }
    let upstream_stream = Arc::new(Stream::new(upstream.device(), true)?);
    let carved = Carved {
        upstream: upstream.lane(&upstream_stream),
        upstream_stream,
        maximum: maximum.min(MAX_BYTES).next_multiple_of(UNIT),
        dump_on_failure,
        frees: AtomicUsize::new(0),
        state: Mutex::default(),
    };
    // Nothing is to be cached upstream for this stream.
    carved.upstream_stream.retire();
    if initial > 0 {
        carved.grow(units_for(initial)? as usize * UNIT, false)?;
    }
    Cached::new(carved)
}

impl State {
    fn merge_cooled(&mut self) {
        self.cooling.retain(|_, queue| {
            while queue
                .front()
                .is_some_and(|(event, _)| event.is_done().unwrap_or(false))
            {
                for block in queue.pop_front().into_iter().flat_map(|(_, blocks)| blocks) {
                    self.heap.free(block);
                }
            }
            !queue.is_empty()
        });
    }

    fn merge_early(&mut self) {
        for (stream, mut queue) in self.cooling.drain() {
            for &block in queue.iter().flat_map(|(_, blocks)| blocks) {
                self.heap.free(block);
            }
            self.unfinished
                .extend(queue.pop_back().map(|(last, _)| (stream, last)));
        }
    }

    fn carve(&mut self, units: u32, stream: &Stream) -> Result<Option<Block>> {
        self.merge_cooled();
        let block = self.heap.allocate(units).or_else(|| {
            self.merge_early();
            self.heap.allocate(units)
        });
        let Some(block) = block else { return Ok(None) };
        self.unfinished
            .retain(|_, event| !event.is_done().unwrap_or(false));
        let ordered = self
            .unfinished
            .values()
            .try_for_each(|event| stream.wait_for(event));
        ordered
            .map(|()| Some(block))
            .inspect_err(|_| _ = self.heap.free(block))
    }
}

impl Carved {
    /// Adds `needed` bytes, or if `generous` up to half of the headroom. The upstream resource may
    /// run user code, so no lock is held meanwhile.
    fn grow(&self, needed: usize, generous: bool) -> Result<()> {
        let mut state = self.state.lock();
        let headroom = self.maximum - state.reserved;
        if needed > headroom {
            let largest = state.heap.largest_free_bytes();
            let cause =
                format!("the pool cannot grow, and its largest free range is {largest} bytes");
            return Err(Error::out_of_memory(cause));
        }
        let free = self.device().memory_info()?.0;
        let size = if generous {
            needed.max(headroom.min(free) / 2 / UNIT * UNIT)
        } else {
            needed
        };
        state.reserved += size;
        drop(state);
        let chunk = self.upstream.allocate(size).and_then(|chunk| {
            self.state.lock().chunks.push((chunk, size));
            self.upstream_stream.synchronize().map(|()| chunk)
        });
        let mut state = self.state.lock();
        match chunk {
            Ok(chunk) => state.heap.add(chunk.address, (size / UNIT) as u32),
            Err(cause) => {
                state.reserved -= size;
                drop(state);
                let smaller_may_fit = size > needed && cause.kind() == Kind::OutOfMemory;
                return if smaller_may_fit {
                    self.grow(needed, false)
                } else {
                    Err(cause)
                };
            }
        }
        Ok(())
    }
}

impl Store for Carved {
    fn device(&self) -> &'static Device {
        self.upstream_stream.device()
    }

    fn take(&self, units: u32, stream: &Arc<Stream>) -> Result<Block> {
        loop {
            if let Some(block) = self.state.lock().carve(units, stream)? {
                return Ok(block);
            }
            self.grow(units as usize * UNIT, true)?;
        }
    }

    fn give(&self, blocks: &[Block], stream: &Stream) -> Result<()> {
        if self.frees.load(Relaxed) < FREES_BEFORE_CACHING {
            self.frees.fetch_add(1, Relaxed);
        }
        // Recorded under the lock, so that a queue's last event is its latest.
        let mut state = self.state.lock();
        match Event::after_pending(stream)? {
            Some(event) => state
                .cooling
                .entry(stream.id())
                .or_default()
                .push_back((event, blocks.to_vec())),
            None => blocks.iter().for_each(|&block| _ = state.heap.free(block)),
        }
        Ok(())
    }

    fn reserved(&self) -> Option<usize> {
        Some(self.state.lock().reserved)
    }

    fn limit(&self) -> Option<usize> {
        Some(self.maximum)
    }

    /// A crowded pool needs every block merged and placed exactly, and a quiet one can afford that.
    #[inline]
    fn cache_below(&self) -> usize {
        if self.frees.load(Relaxed) < FREES_BEFORE_CACHING {
            0
        } else {
            self.maximum / 2
        }
    }

    fn split(&self, block: Block, units: u32) -> Option<Block> {
        self.state.lock().heap.split_off(block.node, units)
    }

    fn before_last_try(&self) {
        if self.frees.swap(0, Relaxed) >= FREES_BEFORE_CACHING {
            super::registry::trim_live_blocks();
        }
    }

    fn after_failure(&self) {
        if self.dump_on_failure {
            let state = self.state.lock();
            let (free, largest) = (state.heap.free_bytes(), state.heap.largest_free_bytes());
            let text = format!(
                "size: {}\nfree: {free}\nlargest free range: {largest}\n",
                state.reserved
            );
            if let Err(cause) = std::fs::write(DUMP_FILE, text) {
                tracing::warn!("cannot write {DUMP_FILE}: {cause}");
            }
        }
    }
}

impl Drop for Carved {
    fn drop(&mut self) {
        let mut state = std::mem::take(self.state.get_mut());
        let (upstream, stream) = (self.upstream.clone(), self.upstream_stream.clone());
        slow::later(move || {
            state.merge_early();
            let mut result = state
                .unfinished
                .values()
                .try_for_each(|event| stream.wait_for(event));
            for (chunk, size) in state.chunks {
                result = result.and(upstream.free(chunk, size));
            }
            result
        });
    }
}
