//! Lets each thread keep state of its own at no cost, where other threads rarely need to see it.

use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence, fence};

/// This many threads have a seat to themselves. The rest share the seat [`SHARED`].
pub const SEATS: usize = 128;
pub const SHARED: usize = 0;
const UNSEATED: usize = usize::MAX;

static VACANT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static EVER_USED: AtomicUsize = AtomicUsize::new(SHARED + 1);

struct Leave;

thread_local! {
    static SEAT: Cell<usize> = const { Cell::new(UNSEATED) };
    static LEAVE: Leave = const { Leave };
}

impl Drop for Leave {
    fn drop(&mut self) {
        VACANT
            .lock()
            .extend(Some(SEAT.replace(SHARED)).filter(|&seat| seat != SHARED));
    }
}

/// The calling thread's seat. A thread that ends leaves it, and what belongs to it, to the next.
#[inline]
pub fn own_seat() -> usize {
    let seat = SEAT.get();
    if seat < SEATS { seat } else { take_seat() }
}

#[cold]
fn take_seat() -> usize {
    let fresh = || {
        EVER_USED
            .fetch_update(SeqCst, SeqCst, |n| (n < SEATS).then_some(n + 1))
            .ok()
    };
    let seat = LEAVE.try_with(|_| VACANT.lock().pop().or_else(fresh));
    SEAT.set(seat.ok().flatten().unwrap_or(SHARED));
    SEAT.get()
}

/// No thread has had a seat with this number or a higher one.
pub fn seats_used() -> usize {
    EVER_USED.load(SeqCst)
}

static BARRIERS_WANTED: AtomicBool = AtomicBool::new(false);
static BARRIERS_READY: AtomicBool = AtomicBool::new(false);

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Orders a store before a load, against a thread that uses [`heavy_fence`]. It is free once the
/// kernel has agreed to run fences on that thread's behalf.
#[inline]
pub fn light_fence() {
    if BARRIERS_READY.load(Acquire) {
        compiler_fence(SeqCst)
    } else {
        fence(SeqCst)
    }
}

pub fn heavy_fence() {
    fence(SeqCst);
    if BARRIERS_READY.load(Acquire) {
        let done = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        assert!(done, "membarrier failed after it was registered");
    }
}

/// Has the next [`tidy`] make light fences free. That takes milliseconds, so it is not done here.
pub fn want_light_fences() {
    BARRIERS_WANTED.store(true, Relaxed);
}

pub fn tidy() {
    if BARRIERS_WANTED.swap(false, Relaxed) && !BARRIERS_READY.load(Relaxed) {
        BARRIERS_READY.store(
            membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED),
            Release,
        );
    }
}
