//! Keeps memory owned until the work queued on it has really ended.

use super::{Device, Event, Stream};
use crate::Result;
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A stream's holds, oldest first.
#[derive(Default)]
pub(super) struct Queue(Mutex<Holds>);

#[derive(Default)]
struct Holds {
    waiting: VecDeque<(Event, Box<dyn Send>)>,
    spare_events: Vec<Event>,
    /// Holds that no event marks yet, and the bytes that they keep.
    unmarked: Vec<Box<dyn Send>>,
    unmarked_bytes: usize,
    listed: bool,
}

/// Batched holds get their event when they are this many, or keep this much.
const BATCH: usize = 32;
const BATCH_BYTES: usize = 16 << 20;

/// A stream that is never synchronised checks its holds each time it has gained this many.
const CHECK_EVERY: usize = 64;

static STREAMS: Mutex<Vec<Arc<Stream>>> = Mutex::new(Vec::new());
static LISTED: AtomicUsize = AtomicUsize::new(0);

/// Drops `held` once the work now queued on `stream` has ended.
pub fn keep(stream: &Arc<Stream>, held: impl Send + 'static) -> Result<()> {
    let spare = stream.holds.0.lock().spare_events.pop();
    let event = spare.map_or_else(|| Event::new(stream.device(), false, false), Ok);
    let event = match event.and_then(|event| event.record(stream).map(|()| event)) {
        Ok(event) => event,
        // With no event to tell, waiting is the only safe way to let go.
        Err(_) => return stream.synchronize(),
    };
    let mut holds = stream.holds.0.lock();
    holds.waiting.push_back((event, Box::new(held)));
    let due = holds.waiting.len().is_multiple_of(CHECK_EVERY);
    list(stream, holds);
    if due {
        release_finished_on(stream);
    }
    Ok(())
}

fn list(stream: &Arc<Stream>, mut holds: MutexGuard<Holds>) {
    if !std::mem::replace(&mut holds.listed, true) {
        drop(holds);
        let mut streams = STREAMS.lock();
        streams.push(stream.clone());
        LISTED.store(streams.len(), Relaxed);
    }
}

/// Like [`keep`], but many holds share one driver call. Until then they go when the stream is idle.
pub fn keep_batched(stream: &Arc<Stream>, held: impl Send + 'static, bytes: usize) -> Result<()> {
    let mut holds = stream.holds.0.lock();
    holds.unmarked.push(Box::new(held));
    holds.unmarked_bytes += bytes;
    let full = holds.unmarked.len() >= BATCH || holds.unmarked_bytes >= BATCH_BYTES;
    list(stream, holds);
    if full { mark(stream) } else { Ok(()) }
}

fn mark(stream: &Arc<Stream>) -> Result<()> {
    release_finished_on(stream);
    let unmarked = stream.holds.0.lock().take_unmarked();
    if unmarked.is_empty() {
        Ok(())
    } else {
        keep(stream, unmarked)
    }
}

impl Holds {
    fn take_unmarked(&mut self) -> Vec<Box<dyn Send>> {
        self.unmarked_bytes = 0;
        std::mem::take(&mut self.unmarked)
    }
}

/// Waits for the device, and drops all that its work held.
pub fn release_all(device: &Device) -> Result<()> {
    let listed = STREAMS.lock().clone();
    listed.iter().try_for_each(mark)?;
    device.synchronize()?;
    release_finished();
    Ok(())
}

/// Whether any stream may have holds.
#[inline]
pub fn any() -> bool {
    LISTED.load(Relaxed) != 0
}

/// Drops what `stream` no longer needs. The caller must hold no allocator's lock.
pub fn release_finished_on(stream: &Stream) {
    let mut finished = Vec::new();
    let mut holds = stream.holds.0.lock();
    // An event that reports an error belongs to a dead context, which runs nothing more.
    while holds
        .waiting
        .front()
        .is_some_and(|(event, _)| event.is_done().unwrap_or(true))
    {
        let Some((event, held)) = holds.waiting.pop_front() else {
            break;
        };
        if holds.spare_events.len() < 2 * CHECK_EVERY {
            holds.spare_events.push(event);
        }
        finished.push(held);
    }
    if !holds.unmarked.is_empty() && stream.is_idle().unwrap_or(true) {
        finished.append(&mut holds.take_unmarked());
    }
    // Still under the lock, so that a thread that finds nothing to release can rely on it.
    drop(finished);
}

/// Drops the batched holds of idle streams. The caller must hold no allocator's lock.
pub fn release_batched() {
    if any() {
        let listed = STREAMS.lock().clone();
        let has_batch = |stream: &&Arc<Stream>| !stream.holds.0.lock().unmarked.is_empty();
        listed
            .iter()
            .filter(has_batch)
            .for_each(|stream| release_finished_on(stream));
    }
}

/// Drops what no stream needs any longer. The caller must hold no allocator's lock.
pub fn release_finished() {
    if !any() {
        return;
    }
    // The list is copied so that other streams can join it meanwhile.
    let listed = STREAMS.lock().clone();
    listed.iter().for_each(|stream| release_finished_on(stream));
    let mut streams = STREAMS.lock();
    streams.retain(|stream| {
        stream.holds.0.try_lock().is_none_or(|mut holds| {
            holds.listed = !holds.waiting.is_empty() || !holds.unmarked.is_empty();
            holds.listed
        })
    });
    LISTED.store(streams.len(), Relaxed);
}
