//! Frees that may wait for the device or run user code.
//!
//! The last hold on a buffer can go under a lock, inside a bounded wait or on a progress thread. So
//! such a free is only noted there. The user's own `close`, an allocation that finds no memory and
//! the background thread carry it out.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Free = Box<dyn FnOnce() -> crate::Result<()> + Send>;

static PENDING: Mutex<VecDeque<Free>> = Mutex::new(VecDeque::new());
static ANY: AtomicBool = AtomicBool::new(false);

pub fn later(free: impl FnOnce() -> crate::Result<()> + Send + 'static) {
    let mut pending = PENDING.lock();
    pending.push_back(Box::new(free));
    ANY.store(true, Relaxed);
}

/// The caller must hold no lock.
#[inline]
pub fn run_pending() {
    while ANY.load(Relaxed) {
        run_one();
    }
}

#[cold]
fn run_one() {
    let mut pending = PENDING.lock();
    let next = pending.pop_front();
    ANY.store(!pending.is_empty(), Relaxed);
    drop(pending);
    if let Some(Err(cause)) = next.map(|free| free()) {
        tracing::error!("cannot free memory: {cause}");
    }
}
