//! Frees that may wait for the device or run user code.
//!
//! The last hold on a buffer can go under a lock, inside a bounded wait or on a progress thread. So
//! such a free is only noted there. The user's own `close`, an allocation that finds no memory and
//! the background thread carry it out.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const FORGOTTEN: Duration = Duration::from_millis(100);

type Free = Box<dyn FnOnce() -> crate::Result<()> + Send>;

static PENDING: Mutex<VecDeque<(Free, Instant)>> = Mutex::new(VecDeque::new());
static ANY: AtomicBool = AtomicBool::new(false);

pub fn later(free: impl FnOnce() -> crate::Result<()> + Send + 'static) {
    let mut pending = PENDING.lock();
    pending.push_back((Box::new(free), Instant::now()));
    ANY.store(true, Relaxed);
}

/// The caller must hold no lock.
#[inline]
pub fn run_pending() {
    while ANY.load(Relaxed) {
        run_one();
    }
}

/// Leaves a new free to the `close` that has noted it, which must not return before it is done.
pub fn run_forgotten() {
    while PENDING
        .lock()
        .front()
        .is_some_and(|(_, noted)| noted.elapsed() > FORGOTTEN)
    {
        run_one();
    }
}

#[cold]
fn run_one() {
    let mut pending = PENDING.lock();
    let next = pending.pop_front();
    ANY.store(!pending.is_empty(), Relaxed);
    drop(pending);
    if let Some(Err(cause)) = next.map(|(free, _)| free()) {
        tracing::error!("cannot free memory: {cause}");
    }
}
