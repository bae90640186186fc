//! Streams and events by handle, and the waits that let go of memory.

use super::device;
use crate::Result;
use crate::cuda::{self, Device, Event, Stream, holds};
use crate::handle::{Handle, Table};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub static STREAMS: Table<Arc<Stream>> = Table::new("stream");
pub static EVENTS: Table<Event> = Table::new("event");
/// Stands for the legacy stream, whichever the default is.
const LEGACY: Handle = Handle(1);
static DEFAULT_IS_LEGACY: AtomicBool = AtomicBool::new(false);

/// Chooses what [`Handle::NONE`] stands for, before any stream is used.
pub fn use_legacy_default(legacy: bool) {
    DEFAULT_IS_LEGACY.store(legacy, Relaxed);
}

pub fn default_on(device: &'static Device) -> Result<Arc<Stream>> {
    if DEFAULT_IS_LEGACY.load(Relaxed) {
        Stream::legacy(device)
    } else {
        Stream::per_thread(device)
    }
}

/// The stream with this handle; for [`Handle::NONE`], the calling thread's default stream.
pub fn resolve(stream: Handle) -> Result<Arc<Stream>> {
    match stream {
        Handle::NONE => default_on(cuda::bind()?),
        LEGACY => Stream::legacy(cuda::bind()?),
        _ => Ok(Arc::clone(&*STREAMS.get(stream)?)),
    }
}

/// Ends the user's claim. Buffers that were allocated on the stream keep it until they go.
pub fn close(stream: Handle) -> Result<()> {
    STREAMS.remove(stream)?.retire();
    device::forget_retired_streams();
    Ok(())
}

/// Runs a wait. The driver shrinks its pools to their thresholds during waits, so cached blocks
/// beyond those go back first; what finished copies held goes back afterwards.
pub fn synchronize(wait: impl Fn() -> Result<()>, only: Option<&Stream>) -> Result<()> {
    holds::release_batched();
    device::shed_excess();
    wait()?;
    match only {
        Some(stream) => holds::release_finished_on(stream),
        None => holds::release_finished(),
    }
    Ok(())
}

pub fn synchronize_stream(stream: &Stream) -> Result<()> {
    synchronize(|| stream.synchronize(), Some(stream))
}

pub fn synchronize_device() -> Result<()> {
    let device = cuda::bind()?;
    // The second wait releases what could only be freed once the device was idle.
    holds::release_all(device)?;
    super::slow::run_pending();
    synchronize(|| device.synchronize(), None)
}
