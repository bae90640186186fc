//! The table of buffers, and who takes each one's memory back.

use super::block::Block;
use super::host::mapping::MappedFile;
use super::host::{pageable, pinned};
use super::{device, raw_use, slow};
use crate::cuda::{Reach, Stream, holds};
use crate::handle::{Handle, Ref, Stash, Table};
use crate::{Error, Result, cuda};
use std::sync::Arc;

thread_local!(static STASH: Stash = BUFFERS.new_stash());
pub static BUFFERS: Table<Buffer> = Table::stashing("buffer", &STASH);

/// A range of memory that is given back when the last hold on it goes, on that thread.
///
/// Java reads the first two fields straight from the table.
#[repr(C)]
pub struct Buffer {
    address: usize,
    length: usize,
    owner: Owner,
}

/// Keeps host memory whose addresses become invalid when it goes.
pub type Anchor = Arc<dyn Send + Sync>;

pub enum Owner {
    Pinned(pinned::Lease),
    Pageable {
        units: u32,
        node: u32,
    },
    File(Box<MappedFile>),
    Device(device::Lease),
    /// Host memory that lasts as long as this value, such as a transport's own.
    Held(Anchor),
    /// Memory that is empty, or someone else's.
    Nobody {
        on_device: bool,
    },
}

impl Buffer {
    #[inline]
    pub fn new(address: usize, length: usize, owner: Owner) -> Self {
        Self {
            address,
            length,
            owner,
        }
    }

    pub fn empty_host() -> Self {
        Self::new(0, 0, Owner::Nobody { on_device: false })
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// What Java must keep while it has a window on the memory, if that can be unmapped.
    pub fn anchor(&self) -> Option<Anchor> {
        match &self.owner {
            Owner::Held(anchor) => Some(anchor.clone()),
            Owner::Pinned(lease) if lease.region().is_driver_allocated() => {
                Some(lease.region().clone())
            }
            _ => None,
        }
    }

    /// Whether work on `stream` has to hold it. A device buffer is freed in its own stream's order.
    pub fn needs_hold_on(&self, stream: &Stream) -> bool {
        !matches!(&self.owner, Owner::Device(lease) if lease.stream().id() == stream.id())
    }

    #[inline]
    pub fn is_device(&self) -> bool {
        matches!(
            self.owner,
            Owner::Device(_) | Owner::Nobody { on_device: true }
        )
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let (address, length) = (self.address, self.length);
        match &mut self.owner {
            // SAFETY: the lease goes with this buffer.
            Owner::Pinned(lease) => unsafe { lease.release(address, length) },
            &mut Owner::Pageable { units, node } => {
                pageable::release(
                    Block {
                        address,
                        units,
                        node,
                    },
                    length,
                );
            }
            Owner::Device(lease) => lease.release(address, length),
            Owner::File(_) | Owner::Held(_) | Owner::Nobody { .. } => {}
        }
    }
}

/// Ends the user's claim. The memory goes back now, or when the last copy or transfer on it ends.
///
/// For a device buffer this may run the user's event handler, and passes on what that throws.
/// The caller must hold no lock.
#[inline]
pub fn close(handle: Handle) -> Result<()> {
    let buffer = BUFFERS.remove(handle)?;
    raw_use::hold_if_used(&buffer);
    match buffer.owner() {
        Owner::Device(_) => close_on_device(buffer),
        Owner::Pinned(lease) if lease.is_from_closed_pool() => {
            drop(buffer);
            slow::run_pending();
            Ok(())
        }
        _ => Ok(()),
    }
}

#[inline(never)]
fn close_on_device(buffer: Ref<Buffer>) -> Result<()> {
    let Owner::Device(lease) = buffer.owner() else {
        return Ok(());
    };
    let notices = lease.uncharge(buffer.address, buffer.length);
    let mut result = Ok(());
    if lease.is_imported() {
        // Its owner may reuse the memory as soon as this returns.
        result = holds::release_all(lease.stream().device());
        drop(buffer);
    } else if lease.stream().reach() != Reach::Direct {
        // To the user, the default stream is one object: this thread's work on it counts as well.
        let (own, bytes) = (Stream::per_thread(lease.stream().device()), buffer.length);
        result = own.and_then(|own| holds::keep_batched(&own, buffer, bytes));
    } else {
        drop(buffer);
    }
    slow::run_pending();
    notices.deliver().and(result)
}

/// Closes a host buffer that only Pinion knows, and keeps its memory through the result.
pub fn into_hold(handle: Handle) -> Result<Ref<Buffer>> {
    BUFFERS.remove(handle)
}

pub fn map_file(path: &str, writable: bool, offset: u64, size: usize) -> Result<Handle> {
    let file = MappedFile::open(path, writable, offset, size)?;
    Ok(BUFFERS.insert(Buffer::new(file.address, size, Owner::File(Box::new(file)))))
}

/// A buffer that frees nothing. Device memory is checked with the driver at each use; for host
/// memory, whoever gave the address vouches for it.
pub fn borrow(address: usize, size: usize, on_device: bool) -> Result<Handle> {
    if size > 0 && (address == 0 || address.checked_add(size).is_none()) {
        return Err(Error::argument(format!(
            "{size} bytes at {address:#x} are not memory"
        )));
    }
    let known = || {
        cuda::bind()
            .and_then(|_| cuda::memory::identify(address))
            .ok()
            .flatten()
    };
    let on_device = on_device || cuda::available().is_ok() && known().is_some_and(|k| k.on_device);
    Ok(BUFFERS.insert(Buffer::new(address, size, Owner::Nobody { on_device })))
}
