//! Keeps memory owned until the work queued on it has really ended.

use super::{Event, Stream};
use crate::Result;
use parking_lot::Mutex;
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
    listed: bool,
}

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
    let (unlisted, count) = {
        let mut holds = stream.holds.0.lock();
        holds.waiting.push_back((event, Box::new(held)));
        (
            !std::mem::replace(&mut holds.listed, true),
            holds.waiting.len(),
        )
    };
    if unlisted {
        let mut streams = STREAMS.lock();
        streams.push(stream.clone());
        LISTED.store(streams.len(), Relaxed);
    }
    if count % CHECK_EVERY == 0 {
        release_finished_on(stream);
    }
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
    // Still under the lock, so that a thread that finds nothing to release can rely on it.
    drop(finished);
}

/// Drops what no stream needs any longer. The caller must hold no allocator's lock.
pub fn release_finished() {
    if !any() {
        return;
    }
    // Freeing can wait for the device, so it happens outside the list's lock.
    let listed = STREAMS.lock().clone();
    listed.iter().for_each(|stream| release_finished_on(stream));
    let mut streams = STREAMS.lock();
    streams.retain(|stream| {
        stream.holds.0.try_lock().is_none_or(|mut holds| {
            holds.listed = !holds.waiting.is_empty();
            holds.listed
        })
    });
    LISTED.store(streams.len(), Relaxed);
}
