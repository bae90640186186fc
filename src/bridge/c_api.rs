//! The C API of `pinion.h`.
//!
//! A resource's Java handle is the address of a table of functions, so native code needs no
//! linking, and reaches the right copy of the library when several class loaders have one.

use super::errors::catch;
use crate::cuda::{Device, Stream};
use crate::handle::Handle;
use crate::memory::block::Block;
use crate::memory::device::{self, Opened};
use crate::memory::host::internal;
use crate::memory::slow;
use crate::{Error, Kind, Result};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::Arc;

/// `pinion_resource`. Never freed, so that a call after `close` is an error and no crash.
#[repr(C)]
struct Functions {
    version: u64,
    resource: Handle,
    allocate: extern "C" fn(&Functions, usize, usize, Option<&mut usize>) -> i32,
    deallocate: extern "C" fn(usize, usize) -> i32,
    allocate_pinned: extern "C" fn(usize, Option<&mut usize>) -> i32,
    deallocate_pinned: extern "C" fn(usize) -> i32,
    last_error: extern "C" fn() -> *const c_char,
}

const OK: i32 = 0;
const OUT_OF_MEMORY: i32 = 1;
const FAILED: i32 = 2;

static TABLES: Mutex<BTreeMap<i64, &'static Functions>> = Mutex::new(BTreeMap::new());
/// A device allocation's resource, block and requested size.
type Allocation = (Arc<Opened>, Block, usize);
static LIVE: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());
thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

pub fn pointer_of(resource: Handle) -> usize {
    let new = || {
        let table = Functions {
            version: 1,
            resource,
            allocate,
            deallocate,
            allocate_pinned,
            deallocate_pinned,
            last_error,
        };
        &*Box::leak(Box::new(table))
    };
    std::ptr::from_ref(*TABLES.lock().entry(resource.0).or_insert_with(new)) as usize
}

/// The open resource that [`pointer_of`] gave this number for.
pub fn handle_of(pointer: usize) -> Result<Handle> {
    let tables = TABLES.lock();
    let table = tables
        .values()
        .find(|&&table| std::ptr::from_ref(table) as usize == pointer);
    let unknown = || {
        Error::state(format!(
            "the memory resource {pointer:#x} is closed, or not Pinion's"
        ))
    };
    Ok(table.ok_or_else(unknown)?.resource)
}

pub fn forget(resource: Handle) {
    TABLES.lock().remove(&resource.0);
}

fn status(body: impl FnOnce() -> Result<()>) -> i32 {
    let Err(error) = catch(body) else { return OK };
    let text = CString::new(error.to_string()).unwrap_or_default();
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    if error.kind() == Kind::OutOfMemory {
        OUT_OF_MEMORY
    } else {
        FAILED
    }
}

fn store(out: Option<&mut usize>, allocate: impl FnOnce() -> Result<usize>) -> i32 {
    status(|| {
        let out = out.ok_or_else(|| Error::argument("the result pointer is null"))?;
        *out = 0;
        allocate().map(|address| *out = address)
    })
}

fn stream_of(device: &'static Device, raw: usize) -> Result<Arc<Stream>> {
    match raw {
        0 | Stream::LEGACY => Stream::legacy(device),
        Stream::PER_THREAD => Stream::per_thread(device),
        // SAFETY: the caller's stream is valid during its call, and nothing keeps a retired one.
        _ => Ok(Arc::new(unsafe { Stream::borrowed(device, raw) })),
    }
}

extern "C" fn allocate(
    table: &Functions,
    size: usize,
    stream: usize,
    out: Option<&mut usize>,
) -> i32 {
    store(out, || {
        let opened = device::lookup(table.resource)?;
        if size == 0 {
            return Ok(0);
        }
        let block = opened
            .tap(&stream_of(opened.resource().device(), stream)?)?
            .allocate(size)?;
        LIVE.lock().insert(block.address, (opened, block, size));
        Ok(block.address)
    })
}

extern "C" fn deallocate(address: usize, stream: usize) -> i32 {
    status(|| {
        if address == 0 {
            return Ok(());
        }
        let unknown = || Error::argument(format!("{address:#x} is not a live device allocation"));
        let (opened, block, size) = LIVE.lock().remove(&address).ok_or_else(unknown)?;
        let tap = opened.tap(&stream_of(opened.resource().device(), stream)?)?;
        let freed = tap.lane().free(block, size);
        drop((tap, opened));
        slow::run_pending();
        freed
    })
}

extern "C" fn allocate_pinned(size: usize, out: Option<&mut usize>) -> i32 {
    store(out, || internal::allocate_by_address(size))
}

extern "C" fn deallocate_pinned(address: usize) -> i32 {
    status(|| internal::free_by_address(address))
}

extern "C" fn last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CStr;

    #[test]
    fn the_table_outlives_its_resource_and_refuses_what_is_not_live() {
        let resource = Handle(i64::MAX);
        // SAFETY: tables are never freed.
        let table = unsafe { &*(pointer_of(resource) as *const Functions) };
        forget(resource);
        let fails_with = |status, text| {
            // SAFETY: the text lasts until this thread's next failure.
            let message = unsafe { CStr::from_ptr((table.last_error)()) }.to_string_lossy();
            assert!(status == FAILED && message.contains(text), "{message}");
        };
        let mut address = 1;
        fails_with((table.allocate)(table, 8, 0, Some(&mut address)), "closed");
        fails_with((table.allocate_pinned)(8, None), "null");
        assert_eq!((table.allocate_pinned)(1000, Some(&mut address)), OK);
        // SAFETY: these bytes have just been allocated.
        unsafe { (address as *mut u8).write_bytes(1, 1000) };
        fails_with((table.deallocate)(address, 0), "not a live");
        assert_eq!((table.deallocate_pinned)(address), OK);
        fails_with((table.deallocate_pinned)(address), "not a live");
    }
}
