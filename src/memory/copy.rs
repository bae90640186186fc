//! Copies and fills, between any kinds of memory.

use super::raw_use::RawUse;
use super::span::known_range;
use super::{Span, staging, streams};
use crate::Result;
use crate::cuda::{self, holds};
use crate::handle::Handle;

/// Copies on the CPU. The spans are host memory of equal length, and may overlap.
pub fn copy_on_host(to: &Span, from: &Span) -> Result<()> {
    assert!(!to.is_device() && !from.is_device() && to.len() == from.len());
    to.writable()?;
    if !to.is_empty() {
        // SAFETY: both spans hold host memory of this length.
        unsafe {
            std::ptr::copy(
                from.address() as *const u8,
                to.address() as *mut u8,
                to.len(),
            )
        };
    }
    Ok(())
}

pub fn fill_on_host(span: &Span, value: u8) -> Result<()> {
    assert!(!span.is_device());
    span.writable()?;
    if !span.is_empty() {
        // SAFETY: the span holds writable host memory of this length.
        unsafe { std::ptr::write_bytes(span.address() as *mut u8, value, span.len()) };
    }
    Ok(())
}

/// Copies in stream order, and holds both spans until the copy has run. With `wait`, or between
/// two host buffers, it has run on return.
pub fn copy(to: Span, from: Span, stream: Handle, wait: bool) -> Result<()> {
    assert_eq!(to.len(), from.len());
    if to.is_empty() {
        return Ok(());
    }
    if !to.is_device() && !from.is_device() {
        if cuda::started() {
            streams::synchronize_stream(&*streams::resolve(stream)?)?;
        }
        return copy_on_host(&to, &from);
    }
    to.writable()?;
    let stream = streams::resolve(stream)?;
    if staging::try_copy(&to, &from, &stream)? {
        return Ok(());
    }
    // SAFETY: the spans live until the wait below has ended, or go into a hold.
    unsafe { cuda::memory::copy_async(to.address(), from.address(), to.len(), &stream) }?;
    if wait {
        return streams::synchronize_stream(&stream);
    }
    match [to, from].map(|span| span.needs_hold_on(&stream).then_some(span)) {
        [None, None] => Ok(()),
        held => holds::keep(&stream, held),
    }
}

/// Fills memory that CUDA knows, given by address.
pub fn fill(address: usize, value: u8, size: usize, stream: Handle, wait: bool) -> Result<()> {
    if size == 0 {
        return Ok(());
    }
    known_range(address, size)?;
    let stream = streams::resolve(stream)?;
    let raw_use = RawUse::new(std::iter::once(address..address + size).collect(), &stream);
    // SAFETY: the driver knows the range, and `raw_use` keeps it from reuse.
    unsafe { cuda::memory::fill_async(address, value, size, &stream) }?;
    if wait {
        streams::synchronize_stream(&stream)
    } else {
        holds::keep(&stream, raw_use)
    }
}
