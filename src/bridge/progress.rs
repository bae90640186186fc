//! `NativeProgress`: polls and sleeps on the engine of any transport.

use super::native::{Method, natives};
use super::values::DirectBuffer;
use crate::Result;
use crate::handle::Handle;
use crate::transport::LOOPS;
use std::time::Duration;

pub fn methods() -> Vec<Method> {
    natives![poll, arm, sleep, wake, ring, refill, close]
}

/// Bit 0: something advanced. Bit 1: a transfer is under way.
fn poll(engine: Handle, passes: i32) -> Result<i32> {
    let (advanced, transferring) = LOOPS.get(engine)?.poll(passes as u32);
    Ok(i32::from(advanced) | i32::from(transferring) << 1)
}

fn arm(engine: Handle) -> Result<bool> {
    Ok(LOOPS.get(engine)?.arm())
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
    let (address, length) = LOOPS.get(engine)?.ring();
    Ok(DirectBuffer { address, length })
}

fn refill(engine: Handle) -> Result<()> {
    ring(engine).map(drop)
}

fn close(engine: Handle) -> Result<()> {
    LOOPS.remove(engine)?.wake();
    Ok(())
}
