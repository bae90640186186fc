//! `NativeProgress`: polls and sleeps on the engine of any transport.
//!
//! Java makes every call that enters or closes an engine under that engine's `ProgressLoop` lock,
//! or before or after any other thread can reach it. The unsafe blocks here rely on that. A second
//! lock and a hold on the handle would add three atomic updates to each call.

use super::native::{Method, natives};
use super::values::DirectBuffer;
use crate::Result;
use crate::handle::{Handle, Table};
use crate::transport::{Driver, Engine, LOOPS};
use std::sync::Arc;
use std::time::Duration;

pub fn methods() -> Vec<Method> {
    natives![poll, arm, sleep, wake, ring, refill, close]
}

/// One transport's engines, each with its handle among the progress loops.
pub(super) struct Engines<D: 'static>(Table<(Arc<Engine<D>>, Handle)>);

impl<D: Driver> Engines<D> {
    pub const fn new(noun: &'static str) -> Self {
        Self(Table::new(noun))
    }

    pub fn insert(&'static self, driver: D) -> Result<Handle> {
        let engine = Engine::new(driver)?;
        Ok(self.0.insert((engine.clone(), LOOPS.insert(engine))))
    }

    pub fn progress_loop(&'static self, handle: Handle) -> Result<Handle> {
        Ok(self.0.get(handle)?.1)
    }

    #[inline(always)]
    pub fn with<T>(&'static self, handle: Handle, body: impl FnOnce(&mut D) -> T) -> Result<T> {
        // SAFETY: Java's lock keeps out other calls, the one that removes the handle included.
        Ok(unsafe { self.0.peek(handle)?.0.enter(body) })
    }

    /// Makes the handle stale, runs `last`, and returns the handle of its progress loop.
    pub fn remove(&'static self, handle: Handle, last: impl FnOnce(&mut D)) -> Result<Handle> {
        let entry = self.0.remove(handle)?;
        // SAFETY: Java's lock keeps out other calls.
        unsafe { entry.0.enter(last) };
        Ok(entry.1)
    }
}

/// Bit 0: something advanced. Bit 1: a transfer is under way.
fn poll(engine: Handle, passes: i32) -> Result<i32> {
    // SAFETY: Java's lock keeps out other calls, the one that removes the handle included.
    let (advanced, transferring) = unsafe { LOOPS.peek(engine)?.poll(passes as u32) };
    Ok(i32::from(advanced) | i32::from(transferring) << 1)
}

fn arm(engine: Handle) -> Result<bool> {
    // SAFETY: Java's lock keeps out other calls.
    Ok(unsafe { LOOPS.get(engine)?.arm() })
}

/// Sleeping and waking happen outside the Java lock, so they may find the engine closed.
fn sleep(engine: Handle, nanos: u64) -> Result<()> {
    if let Ok(engine) = LOOPS.get(engine) {
        engine.sleep(Duration::from_nanos(nanos));
    }
    Ok(())
}

fn wake(engine: Handle) -> Result<()> {
    if let Ok(engine) = LOOPS.get(engine) {
        engine.wake();
    }
    Ok(())
}

fn ring(engine: Handle) -> Result<DirectBuffer> {
    // SAFETY: Java's lock keeps out other calls.
    let (address, length) = unsafe { LOOPS.get(engine)?.ring() };
    Ok(DirectBuffer { address, length })
}

fn refill(engine: Handle) -> Result<()> {
    ring(engine).map(drop)
}

fn close(engine: Handle) -> Result<()> {
    LOOPS.remove(engine)?.wake();
    Ok(())
}
