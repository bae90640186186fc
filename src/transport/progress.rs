//! Polls a transport, and sleeps until it has something to do.

use super::Events;
use crate::handle::Table;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::cell::UnsafeCell;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

/// The engines that Java's progress loops drive.
pub static LOOPS: Table<Arc<dyn Pump>> = Table::new("progress loop");

/// A transport, as the progress loop sees it. No call may block.
pub trait Driver: Send + 'static {
    /// Makes one pass over the hardware. True if anything advanced.
    fn poll(&mut self) -> bool;

    /// Asks the transport to make its descriptors readable at the next event.
    fn arm(&mut self) -> Rest;

    /// Whether a transfer is under way, which makes it worth spinning for longer.
    fn is_transferring(&self) -> bool;

    fn events(&mut self) -> &mut Events;
}

/// Whether, and until what, a thread may sleep.
#[derive(Debug, Default)]
pub enum Rest {
    /// Poll again first.
    #[default]
    Busy,
    /// Until one of the descriptors is readable, or the time has passed.
    Until(Vec<RawFd>, Option<Duration>),
}

/// A driver, with a way to wake the thread that sleeps on it.
///
/// It has no lock, because Java's progress loop has one already. Methods that enter the driver are
/// unsafe: their callers must take turns.
pub struct Engine<D> {
    driver: UnsafeCell<D>,
    rest: Mutex<Rest>,
    waker: File,
}

// SAFETY: only unsafe methods reach the driver, on one thread at a time.
unsafe impl<D: Send> Sync for Engine<D> {}

impl<D: Driver> Engine<D> {
    pub fn new(driver: D) -> Result<Arc<Self>> {
        // SAFETY: the call has no preconditions.
        let waker = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if waker < 0 {
            return Err(Error::state(format!(
                "cannot create an eventfd: {}",
                std::io::Error::last_os_error()
            )));
        }
        // SAFETY: the descriptor is new, and has no other owner.
        let waker = unsafe { File::from_raw_fd(waker) };
        Ok(Arc::new(Self {
            driver: UnsafeCell::new(driver),
            rest: Mutex::default(),
            waker,
        }))
    }

    /// # Safety
    /// No other call may be inside the driver.
    #[inline(always)]
    pub unsafe fn enter<T>(&self, body: impl FnOnce(&mut D) -> T) -> T {
        // SAFETY: the caller vouches that this is the only reference.
        body(unsafe { &mut *self.driver.get() })
    }
}

/// An [`Engine`] of any transport.
pub trait Pump: Send + Sync {
    /// Polls until there are events, at most `passes` times. Returns whether anything advanced, and
    /// whether a transfer is still under way.
    ///
    /// # Safety
    /// As for [`Engine::enter`].
    unsafe fn poll(&self, passes: u32) -> (bool, bool);

    /// Prepares for [`sleep`](Self::sleep). If that is refused, a sleep only waits out its limit.
    ///
    /// # Safety
    /// As for [`Engine::enter`].
    unsafe fn arm(&self) -> bool;

    /// Holds no lock. One thread at a time may sleep.
    fn sleep(&self, limit: Duration);

    /// Ends the current sleep, or else the next one.
    fn wake(&self);

    /// Refills the ring of events, and returns its address and length.
    ///
    /// # Safety
    /// As for [`Engine::enter`].
    unsafe fn ring(&self) -> (usize, usize);
}

impl<D: Driver> Pump for Engine<D> {
    unsafe fn poll(&self, passes: u32) -> (bool, bool) {
        let poll = |driver: &mut D| ((0..passes).any(|_| driver.poll()), driver.is_transferring());
        // SAFETY: the caller vouches for it.
        unsafe { self.enter(poll) }
    }

    unsafe fn arm(&self) -> bool {
        // SAFETY: the caller vouches for it.
        let rest = unsafe { self.enter(D::arm) };
        let armed = !matches!(rest, Rest::Busy);
        *self.rest.lock() = rest;
        armed
    }

    fn sleep(&self, limit: Duration) {
        let (descriptors, limit) = match std::mem::take(&mut *self.rest.lock()) {
            Rest::Busy => (Vec::new(), limit),
            Rest::Until(descriptors, timer) => {
                (descriptors, timer.map_or(limit, |timer| timer.min(limit)))
            }
        };
        let watched = [self.waker.as_raw_fd()].into_iter().chain(descriptors);
        let mut watched: Vec<_> = watched
            .map(|fd| libc::pollfd {
                fd,
                events: libc::POLLIN,
                revents: 0,
            })
            .collect();
        let limit = libc::timespec {
            tv_sec: limit.as_secs() as _,
            tv_nsec: limit.subsec_nanos().into(),
        };
        // SAFETY: the pointers are to live locals. A failure is only an early return.
        unsafe {
            libc::ppoll(
                watched.as_mut_ptr(),
                watched.len() as _,
                &limit,
                std::ptr::null(),
            )
        };
        if watched[0].revents != 0 {
            // A failed read leaves the counter set, which costs one more pass.
            let _ = (&self.waker).read(&mut [0; 8]);
        }
    }

    fn wake(&self) {
        // The write fails only when the counter is full, and then it is readable already.
        let _ = (&self.waker).write(&1u64.to_ne_bytes());
    }

    unsafe fn ring(&self) -> (usize, usize) {
        let refill = |driver: &mut D| {
            driver.events().refill();
            driver.events().memory()
        };
        // SAFETY: the caller vouches for it.
        unsafe { self.enter(refill) }
    }
}
