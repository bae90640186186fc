//! Large copies between pageable and device memory.
//!
//! The driver stages these through pinned memory on one thread, whose `memcpy` is several times
//! slower than the link. Here several threads each stage chunks through two pinned slots, so that
//! one slot is on the link while the other is being filled or emptied.

use super::host::internal;
use super::{Span, buffer, streams};
use crate::Result;
use crate::cuda::{self, Device, Event, Stream};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CHUNK: usize = 1 << 20;
const MOST_THREADS: usize = 12;
/// A thread takes longer to start than it saves on less than this.
const BYTES_PER_THREAD: usize = 4 << 20;

/// What one thread needs of CUDA. Kept between copies, since making it costs more than a chunk.
struct Lane {
    stream: Stream,
    slot_done: [Event; 2],
}

static IDLE_LANES: Mutex<Vec<Lane>> = Mutex::new(Vec::new());

struct Job<'a> {
    to: &'a Span,
    from: &'a Span,
    next: AtomicUsize,
}

/// Does the copy after the work on `stream`, and waits for it, as the driver does for large
/// pageable copies. False if it is not such a copy, or there is no pinned memory to spare.
pub fn try_copy(to: &Span, from: &Span, stream: &Stream) -> Result<bool> {
    if !(to.is_pageable() || from.is_pageable()) || to.len() < 2 * BYTES_PER_THREAD {
        return Ok(false);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = (to.len() / BYTES_PER_THREAD).min(cores).min(MOST_THREADS);
    let slots = (0..threads).map_while(|_| internal::try_allocate(2 * CHUNK));
    let slots = slots.map(buffer::into_hold).collect::<Result<Vec<_>>>()?;
    let [own, _, ..] = &slots[..] else {
        return Ok(false);
    };
    streams::synchronize_stream(stream)?;

    let job = Job {
        to,
        from,
        next: AtomicUsize::new(0),
    };
    let work = |slots: &buffer::Buffer| job.work(stream.device(), slots.address());
    std::thread::scope(|scope| {
        let spawn = |slots| {
            let thread = std::thread::Builder::new().name("pinion-copy".into());
            // If a thread cannot start, the others do its share.
            thread.spawn_scoped(scope, move || work(slots)).ok()
        };
        let helpers: Vec<_> = slots[1..]
            .iter()
            .map(|slots| &**slots)
            .filter_map(spawn)
            .collect();
        let own = work(own);
        let joined = helpers.into_iter().map(|helper| helper.join());
        joined
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .fold(own, Result::and)
    })?;
    Ok(true)
}

impl Lane {
    fn take(device: &'static Device) -> Result<Self> {
        let mut idle = IDLE_LANES.lock();
        if let Some(index) = idle
            .iter()
            .position(|lane| std::ptr::eq(lane.stream.device(), device))
        {
            return Ok(idle.swap_remove(index));
        }
        drop(idle);
        let event = || Event::new(device, false, false);
        Ok(Self {
            stream: Stream::new(device, true)?,
            slot_done: [event()?, event()?],
        })
    }
}

impl Job<'_> {
    fn work(&self, device: &'static Device, slots: usize) -> Result<()> {
        let lane = Lane::take(device)?;
        let copied = if self.to.is_device() {
            self.upload(&lane, slots)
        } else {
            self.download(&lane, slots)
        };
        // Also after a failure: the slots must not go back while a copy runs.
        lane.stream.synchronize()?;
        IDLE_LANES.lock().push(lane);
        copied
    }

    /// The chunks that this thread claims: the slot to use, offset and size.
    fn chunks(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let total = self.to.len();
        std::iter::repeat_with(|| self.next.fetch_add(CHUNK, Relaxed))
            .take_while(move |&offset| offset < total)
            .enumerate()
            .map(move |(turn, offset)| (turn % 2, offset, CHUNK.min(total - offset)))
    }

    fn upload(&self, lane: &Lane, slots: usize) -> Result<()> {
        for (slot, offset, size) in self.chunks() {
            let staged = slots + slot * CHUNK;
            lane.slot_done[slot].synchronize()?;
            // SAFETY: the chunk is inside both spans, and the slot's last copy has ended.
            unsafe {
                copy_bytes(staged, self.from.address() + offset, size);
                cuda::memory::copy_async(self.to.address() + offset, staged, size, &lane.stream)?;
            }
            lane.slot_done[slot].record(&lane.stream)?;
        }
        Ok(())
    }

    fn download(&self, lane: &Lane, slots: usize) -> Result<()> {
        let deliver = |(slot, offset, size): (usize, usize, usize)| {
            lane.slot_done[slot].synchronize()?;
            // SAFETY: the chunk is inside the span, and has arrived in the slot.
            unsafe { copy_bytes(self.to.address() + offset, slots + slot * CHUNK, size) };
            Ok(())
        };
        let mut in_flight = None;
        for chunk @ (slot, offset, size) in self.chunks() {
            let (staged, from) = (slots + slot * CHUNK, self.from.address() + offset);
            // SAFETY: the chunk is inside the span, and the slot's last chunk has been delivered.
            unsafe { cuda::memory::copy_async(staged, from, size, &lane.stream) }?;
            lane.slot_done[slot].record(&lane.stream)?;
            in_flight.replace(chunk).map_or(Ok(()), deliver)?;
        }
        in_flight.map_or(Ok(()), deliver)
    }
}

/// # Safety
/// Both ranges must be valid host memory, and apart.
unsafe fn copy_bytes(to: usize, from: usize, size: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, size) }
}
