//! Address ranges that are never unmapped.
//!
//! Java reads host memory without a lock, and hands out `ByteBuffer` views that know nothing of
//! `close`. So a range that is given up loses its pages but stays mapped, and is only ever reused
//! for other buffers: a late access may see wrong data, and cannot crash the JVM.

use crate::memory::block::{Block, UNIT, units_for};
use crate::memory::heap::Heap;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

pub const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// A range only ever serves one purpose, so that a late write meets no read-only page, and a late
/// write to memory no file.
#[derive(Clone, Copy)]
enum Purpose {
    Memory,
    WritableFile,
    ReadOnlyFile,
}

/// For each purpose, the ranges that mappings have given up, in multiples of [`HUGE_PAGE`].
static SPARE: LazyLock<[Mutex<Heap>; 3]> = LazyLock::new(Default::default);

pub fn page_size() -> usize {
    // SAFETY: this only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// # Safety
/// With `MAP_FIXED`, the range must be the caller's to replace.
unsafe fn map(
    at: usize,
    size: usize,
    access: i32,
    flags: i32,
    file: (i32, u64),
) -> io::Result<usize> {
    // SAFETY: the caller vouches for the range.
    match unsafe { libc::mmap(at as _, size, access, flags, file.0, file.1 as i64) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        address => Ok(address as usize),
    }
}

/// Gives the kernel advice on a range of whole pages.
///
/// # Safety
/// If the advice discards data, the range must be the caller's.
pub unsafe fn advise(address: usize, size: usize, advice: i32) -> io::Result<()> {
    // SAFETY: the caller vouches for the range.
    match unsafe { libc::madvise(address as _, size, advice) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Maps `size` bytes of untouched memory for good, aligned to a huge page.
pub fn reserve(size: usize) -> Result<usize> {
    reserve_for(size, Purpose::Memory)
}

fn reserve_for(size: usize, purpose: Purpose) -> Result<usize> {
    // A file's range needs no memory behind it, and may be larger than all there is.
    let flags = match purpose {
        Purpose::Memory => ANONYMOUS,
        _ => ANONYMOUS | libc::MAP_NORESERVE,
    };
    // SAFETY: the kernel picks a free range.
    let mapped = unsafe { map(0, size + HUGE_PAGE, READ_WRITE, flags, (-1, 0)) };
    let refused = |cause| Error::out_of_memory(format!("cannot map {size} bytes: {cause}"));
    Ok(mapped.map_err(refused)?.next_multiple_of(HUGE_PAGE))
}

/// A range with its own pages or file behind it, which go when it is dropped.
pub struct Mapping {
    block: Block,
    purpose: Purpose,
    /// How much of it may have pages. Replacing no more lets the kernel keep its page table.
    used: usize,
}

impl Mapping {
    /// Zeroed, untouched memory of at least `size` bytes, aligned to a huge page.
    pub fn anonymous(size: usize) -> Result<Self> {
        Self::new(size.max(1).next_multiple_of(HUGE_PAGE), Purpose::Memory)
    }

    fn new(used: usize, purpose: Purpose) -> Result<Self> {
        let units = units_for(used.next_multiple_of(HUGE_PAGE))?;
        let mut spare = SPARE[purpose as usize].lock();
        loop {
            if let Some(block) = spare.allocate(units) {
                return Ok(Self {
                    block,
                    purpose,
                    used,
                });
            }
            spare.add(reserve_for(units as usize * UNIT, purpose)?, units);
        }
    }

    pub fn address(&self) -> usize {
        self.block.address
    }

    pub fn size(&self) -> usize {
        self.block.bytes()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let flags = ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: the range is ours, and is replaced in one step.
        match unsafe { map(self.address(), self.used, READ_WRITE, flags, (-1, 0)) } {
            Ok(_) => drop(SPARE[self.purpose as usize].lock().free(self.block)),
            Err(cause) => tracing::error!("cannot release {} mapped bytes: {cause}", self.size()),
        }
    }
}

/// Part of a file, shared with whoever else maps or reads it.
pub struct MappedFile {
    _mapping: Mapping,
    pub address: usize,
    pub writable: bool,
}

impl MappedFile {
    pub fn open(path: &str, writable: bool, offset: u64, size: usize) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("cannot map {path}"), cause);
        let file = OpenOptions::new()
            .read(true)
            .write(writable)
            .open(path)
            .map_err(failed)?;
        let facts = file.metadata().map_err(failed)?;
        if facts.is_file() && offset + size as u64 > facts.len() {
            let cause = format!("{size} bytes at {offset} pass its end at {}", facts.len());
            return Err(failed(io::Error::other(cause)));
        }
        let lead = offset as usize % page_size();
        let (access, purpose) = match writable {
            true => (READ_WRITE, Purpose::WritableFile),
            false => (libc::PROT_READ, Purpose::ReadOnlyFile),
        };
        let size = (lead + size).max(1);
        let mapping = Mapping::new(size, purpose)?;
        let source = (file.as_raw_fd(), offset - lead as u64);
        // SAFETY: the kernel picks a free range, which then moves over `mapping`'s unused one. To
        // map there directly would leave a hole if the file system refused.
        unsafe {
            let first = map(0, size, access, libc::MAP_SHARED, source).map_err(failed)?;
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            if libc::mremap(first as _, size, size, flags, mapping.address()) == libc::MAP_FAILED {
                let cause = io::Error::last_os_error();
                libc::munmap(first as _, size);
                return Err(failed(cause));
            }
        }
        Ok(Self {
            address: mapping.address() + lead,
            writable,
            _mapping: mapping,
        })
    }

    /// Brings a range in, and fails where touching it would raise SIGBUS. Kernels before 5.14
    /// cannot tell, and only start to read.
    pub fn populate(address: usize, size: usize, for_writing: bool) -> Result<()> {
        let advice = if for_writing {
            libc::MADV_POPULATE_WRITE
        } else {
            libc::MADV_POPULATE_READ
        };
        let lead = address % page_size();
        // SAFETY: no such advice changes data.
        let apply = |advice| unsafe { advise(address - lead, lead + size, advice) };
        match apply(advice) {
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                let _ = apply(libc::MADV_WILLNEED);
                Ok(())
            }
            Err(cause) if cause.raw_os_error() == Some(libc::EFAULT) => Err(Error::state(
                "the mapped file has been truncated, or its disk is full or failing",
            )),
            _ => Ok(()),
        }
    }
}
