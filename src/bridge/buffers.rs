//! `NativeBuffers`: buffers of every kind, and copies between them.

use super::native::{Method, natives};
use super::values::DirectBuffer;
use crate::cuda::{self, holds};
use crate::handle::{Handle, PAGE_SLOTS, Table};
use crate::memory::buffer::{self, Anchor, BUFFERS, Buffer, Owner};
use crate::memory::device::{self, direct};
use crate::memory::host::pageable;
use crate::memory::{self, Span, streams};
use crate::{Error, Kind, Result};
use std::sync::Arc;

pub fn methods() -> Vec<Method> {
    natives![
        records,
        view,
        cuda_started,
        close,
        is_device,
        anchor_or_kind,
        is_last_owner,
        drop_anchor,
        is_pinned,
        allocate_pageable,
        set_pageable_limit,
        pageable_usage,
        map_file,
        allocate_device,
        allocate_direct,
        take_over,
        borrow,
        copy,
        copy_on_host,
        fill_on_host,
        load,
        record_use,
        tidy,
    ]
}

/// Java's holds on memory that can be unmapped, one for each window on it.
pub(super) static ANCHORS: Table<Anchor> = Table::new("memory");

/// A page of the buffer table, from which Java reads addresses without a second call.
fn records(page: i32) -> Result<DirectBuffer> {
    let address = BUFFERS
        .page(page as u32)
        .ok_or_else(|| Error::argument("no such page"))?;
    Ok(DirectBuffer {
        address,
        length: PAGE_SLOTS as usize * Table::<Buffer>::STRIDE,
    })
}

fn view(address: usize, length: i32) -> Result<DirectBuffer> {
    Ok(DirectBuffer {
        address,
        length: length as usize,
    })
}

/// One byte, which is 0 until Pinion uses a GPU.
fn cuda_started() -> Result<DirectBuffer> {
    view(cuda::started_flag().as_ptr() as usize, 1)
}

fn close(buffer: Handle) -> Result<()> {
    buffer::close(buffer)
}

fn is_device(buffer: Handle) -> Result<bool> {
    Ok(BUFFERS.get(buffer)?.is_device())
}

/// A new anchor if the buffer needs one; else 0 for host memory, and -1 for device memory.
fn anchor_or_kind(buffer: Handle) -> Result<Handle> {
    let buffer = BUFFERS.get(buffer)?;
    Ok(buffer
        .anchor()
        .map_or(Handle(-i64::from(buffer.is_device())), |anchor| {
            ANCHORS.insert(anchor)
        }))
}

/// Whether nothing but anchors keeps this anchor's memory.
fn is_last_owner(anchor: Handle) -> Result<bool> {
    let Ok(memory) = ANCHORS.get(anchor) else {
        return Ok(false);
    };
    let owners = Arc::strong_count(&memory);
    Ok(owners == 1
        || owners
            <= ANCHORS
                .open()
                .filter(|other| Arc::ptr_eq(other, &memory))
                .count())
}

fn drop_anchor(anchor: Handle) -> Result<()> {
    ANCHORS.remove(anchor).map(drop)
}

fn is_pinned(buffer: Handle) -> Result<bool> {
    Ok(matches!(BUFFERS.get(buffer)?.owner(), Owner::Pinned(_)))
}

fn allocate_pageable(size: usize) -> Result<Handle> {
    pageable::allocate(size)
}

fn set_pageable_limit(limit: usize) -> Result<()> {
    pageable::set_limit(limit);
    Ok(())
}

fn pageable_usage(index: i32) -> Result<usize> {
    Ok(pageable::usage()[index as usize])
}

fn map_file(path: String, writable: bool, offset: usize, size: usize) -> Result<Handle> {
    buffer::map_file(&path, writable, offset as u64, size)
}

fn allocate_device(resource: Handle, size: usize, stream: Handle) -> Result<Handle> {
    device::allocate(resource, size, stream)
}

fn allocate_direct(size: usize, stream: Handle) -> Result<Handle> {
    direct::allocate(size, streams::resolve(stream)?)
}

fn take_over(address: u64, size: usize, stream: Handle) -> Result<Handle> {
    direct::take_over(address as usize, size, streams::resolve(stream)?)
}

/// A buffer for memory that is someone else's.
fn borrow(address: u64, size: usize, on_device: bool) -> Result<Handle> {
    buffer::borrow(address as usize, size, on_device)
}

fn copy(
    to: Handle,
    to_offset: usize,
    from: Handle,
    from_offset: usize,
    size: usize,
    stream: Handle,
    wait: bool,
) -> Result<()> {
    let (to, from) = (
        Span::new(to, to_offset, size)?,
        Span::new(from, from_offset, size)?,
    );
    memory::copy::copy(to, from, stream, wait)
}

fn copy_on_host(
    to: Handle,
    to_offset: usize,
    from: Handle,
    from_offset: usize,
    size: usize,
) -> Result<()> {
    let (to, from) = (
        Span::new(to, to_offset, size)?,
        Span::new(from, from_offset, size)?,
    );
    memory::copy::copy_on_host(&to, &from)
}

fn fill_on_host(buffer: Handle, offset: usize, size: usize, value: i32) -> Result<()> {
    memory::copy::fill_on_host(&Span::new(buffer, offset, size)?, value as u8)
}

fn load(buffer: Handle, offset: usize, size: usize) -> Result<()> {
    // Making a span of a file reads it in.
    let read = Span::new(buffer, offset, size).map(drop);
    read.map_err(|cause| Error::new(Kind::Io, cause.to_string()))
}

fn record_use(buffer: Handle, stream: Handle) -> Result<()> {
    holds::keep(&streams::resolve(stream)?, BUFFERS.get(buffer)?)
}

fn tidy() -> Result<()> {
    memory::tidy();
    Ok(())
}
