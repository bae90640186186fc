//! `NativePools`: CUDA memory pools, and sharing them between processes.

use super::native::{Method, natives};
use crate::cuda::{self, HandleType, MemoryPool, PoolAttribute};
use crate::handle::{Handle, Table};
use crate::memory::device::async_pool::{AsyncPool, Properties};
use crate::memory::device::sharing::{self, Offer};
use crate::memory::{Span, device, streams};
use crate::{Error, Result};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::sync::Arc;

pub fn methods() -> Vec<Method> {
    natives![
        create,
        adopt,
        raw_pool,
        trim_to,
        get_attribute,
        set_attribute,
        export_descriptor,
        import_descriptor,
        export_fabric,
        import_fabric,
        open_offer,
        try_serve_offer,
        close_offer,
        try_accept_offer,
        export_buffer,
        import_buffer,
    ]
}

static OFFERS: Table<Offer> = Table::new("offer");

fn pool(handle: Handle) -> Result<Arc<AsyncPool>> {
    device::lookup(handle)?.downcast("a CUDA memory pool")
}

fn open_imported(pool: MemoryPool) -> Result<Handle> {
    Ok(device::open(AsyncPool::own(pool, 0)?))
}

fn attribute(number: i32) -> Result<PoolAttribute> {
    PoolAttribute::ALL
        .into_iter()
        .find(|&known| known as i32 == number)
        .ok_or_else(|| Error::argument("no such attribute"))
}

/// A negative `gpu` is the thread's device. `release_threshold` is unsigned.
fn create(
    gpu: i32,
    initial_size: usize,
    release_threshold: u64,
    maximum_size: usize,
    handle: i32,
) -> Result<Handle> {
    let device = if gpu < 0 {
        cuda::bind()
    } else {
        cuda::Device::get(gpu)
    }?;
    let handle_type = HandleType::ALL
        .into_iter()
        .find(|&known| known as i32 == handle);
    let handle_type = handle_type.ok_or_else(|| Error::argument("no such handle type"))?;
    let release_threshold = release_threshold as usize;
    let properties = Properties {
        initial_size,
        release_threshold,
        maximum_size,
        handle_type,
    };
    Ok(device::open(AsyncPool::create(device, &properties)?))
}

fn adopt(raw: u64) -> Result<Handle> {
    // SAFETY: `fromNativeHandle` documents that its caller vouches for the handle.
    Ok(device::open(unsafe {
        AsyncPool::adopt(cuda::bind()?, raw as usize)
    }?))
}

fn raw_pool(handle: Handle) -> Result<usize> {
    Ok(pool(handle)?.pool().raw())
}

fn trim_to(handle: Handle, keep: usize) -> Result<()> {
    pool(handle)?.trim_to(keep)
}

fn get_attribute(handle: Handle, number: i32) -> Result<u64> {
    pool(handle)?.attribute(attribute(number)?)
}

fn set_attribute(handle: Handle, number: i32, value: u64) -> Result<()> {
    pool(handle)?.set_attribute(attribute(number)?, value)
}

fn export_descriptor(handle: Handle) -> Result<i32> {
    Ok(pool(handle)?.pool().export_descriptor()?.into_raw_fd())
}

fn import_descriptor(descriptor: i32) -> Result<Handle> {
    if descriptor < 0 {
        return Err(Error::argument(format!(
            "{descriptor} is not a file descriptor"
        )));
    }
    // SAFETY: it is only handed to the driver, which refuses one that is closed or no pool's.
    let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
    open_imported(MemoryPool::import_descriptor(cuda::bind()?, descriptor)?)
}

fn export_fabric(handle: Handle) -> Result<Vec<u8>> {
    Ok(pool(handle)?.pool().export_fabric_handle()?.to_vec())
}

fn import_fabric(bytes: Vec<u8>) -> Result<Handle> {
    let wrong = |bytes: Vec<u8>| {
        Error::argument(format!("a fabric handle has 64 bytes, not {}", bytes.len()))
    };
    let handle = bytes.try_into().map_err(wrong)?;
    open_imported(MemoryPool::import_fabric_handle(cuda::bind()?, &handle)?)
}

fn open_offer(handle: Handle, path: String) -> Result<Handle> {
    Ok(OFFERS.insert(Offer::new(path, pool(handle)?.pool().export_descriptor()?)?))
}

fn try_serve_offer(offer: Handle) -> Result<bool> {
    OFFERS.get(offer)?.try_serve()
}

fn close_offer(offer: Handle) -> Result<()> {
    OFFERS.remove(offer).map(drop)
}

fn try_accept_offer(path: String) -> Result<Handle> {
    let device = cuda::bind()?;
    let Some(descriptor) = sharing::try_accept_offer(&path)? else {
        return Ok(Handle::NONE);
    };
    open_imported(MemoryPool::import_descriptor(device, descriptor.as_fd())?)
}

fn export_buffer(handle: Handle, buffer: Handle, offset: usize, size: usize) -> Result<Vec<u8>> {
    sharing::export_buffer(&*pool(handle)?, &Span::new(buffer, offset, size)?)
}

fn import_buffer(handle: Handle, bytes: Vec<u8>, stream: Handle) -> Result<Handle> {
    sharing::import_buffer(pool(handle)?, &bytes, streams::resolve(stream)?)
}
