//! A checked range of a buffer, for a copy or a transfer.

use super::Region;
use super::buffer::{BUFFERS, Buffer, Owner};
use super::host::mapping::MappedFile;
use crate::cuda::{self, Event, Stream};
use crate::handle::{Handle, Ref};
use crate::{Error, Kind, Result};
use std::sync::Arc;

/// Keeps its buffer's memory from reuse, even after the user closes it. Any thread may use it.
///
/// Dropping the last one frees the memory, which runs no user code.
#[derive(Clone)]
pub struct Span {
    buffer: Ref<Buffer>,
    address: usize,
    length: usize,
}

impl Span {
    /// Fails if the buffer is closed or the range is not inside it.
    #[inline(always)]
    pub fn new(buffer: Handle, offset: usize, length: usize) -> Result<Self> {
        let buffer = BUFFERS.get(buffer)?;
        if offset > buffer.len() || length > buffer.len() - offset {
            return Err(out_of_bounds(offset, length, buffer.len()));
        }
        let address = buffer.address() + offset;
        if matches!(buffer.owner(), Owner::File(_) | Owner::Nobody { .. }) && length > 0 {
            Self::check_present(buffer.owner(), address, length)?;
        }
        Ok(Self {
            buffer,
            address,
            length,
        })
    }

    /// Memory that Pinion does not own can go away under it.
    #[cold]
    fn check_present(owner: &Owner, address: usize, length: usize) -> Result<()> {
        match owner {
            Owner::File(_) => MappedFile::populate(address, length, false),
            Owner::Nobody { on_device: true } => known_range(address, length).map(drop),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn is_device(&self) -> bool {
        self.buffer.is_device()
    }

    /// Fails for a file that is mapped read-only, or that its disk has no room for.
    #[inline]
    pub fn writable(&self) -> Result<()> {
        self.writable_part(0, self.length)
    }

    /// Like [`writable`](Self::writable), for a range that lies inside it.
    #[inline]
    pub fn writable_part(&self, offset: usize, length: usize) -> Result<()> {
        match self.buffer.owner() {
            Owner::File(file) if !file.writable => Err(Error::argument(
                "the buffer is a file that is mapped read-only",
            )),
            Owner::File(_) if length > 0 => {
                MappedFile::populate(self.address + offset, length, true)
            }
            _ => Ok(()),
        }
    }

    /// The pool memory that it lies in, if it is pinned.
    #[inline]
    pub fn region(&self) -> Option<&Arc<Region>> {
        match self.buffer.owner() {
            Owner::Pinned(lease) => Some(lease.region()),
            _ => None,
        }
    }

    /// Whether work on `stream` has to hold it.
    pub(super) fn needs_hold_on(&self, stream: &Stream) -> bool {
        self.buffer.needs_hold_on(stream)
    }

    /// Whether it is host memory of ours that CUDA cannot reach directly.
    pub fn is_pageable(&self) -> bool {
        match self.buffer.owner() {
            Owner::Pinned(lease) => !lease.region().is_cuda_pinned(),
            owner => matches!(owner, Owner::Pageable { .. } | Owner::File(_)),
        }
    }

    /// For device memory, an event after the work queued on the buffer's stream, unless there is
    /// none. Call it on the user's thread, since the stream may be that thread's own.
    pub fn ready_event(&self) -> Result<Option<Event>> {
        match self.buffer.owner() {
            _ if self.is_empty() => Ok(None),
            Owner::Device(lease) => Event::after_pending(lease.stream()),
            Owner::Nobody { on_device: true } => {
                Event::after_pending(&*super::streams::resolve(Handle::NONE)?)
            }
            _ => Ok(None),
        }
    }
}

#[cold]
fn out_of_bounds(offset: usize, length: usize, size: usize) -> Error {
    let message = format!("{length} bytes at offset {offset} are outside a buffer of {size} bytes");
    Error::new(Kind::OutOfBounds, message)
}

/// The CUDA allocation that holds all of a range that the user gave by address.
pub(super) fn known_range(address: usize, length: usize) -> Result<cuda::memory::Known> {
    cuda::bind()?;
    known_in_context(address, length)
}

/// Like [`known_range`], as the current context sees it.
pub(super) fn known_in_context(address: usize, length: usize) -> Result<cuda::memory::Known> {
    let known = cuda::memory::identify(address)?;
    known
        .filter(|known| length <= known.range.end.saturating_sub(address))
        .ok_or_else(|| {
            Error::argument(format!(
                "{length} bytes at {address:#x} are not inside one CUDA allocation"
            ))
        })
}
