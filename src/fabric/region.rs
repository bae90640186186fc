//! Registered memory, and how long it is kept.

use super::domain::{Domain, Registration};
use super::hello::Window;
use super::node::{Id, Node};
use super::watch::Retired;
use crate::memory::Span;
use crate::{Error, Kind, Result};
use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

/// The registration is dropped before the memory.
pub(super) struct Region {
    /// Outlasts the close only where pending work needs it.
    registration: Option<Registration>,
    memory: Span,
    /// Pending work that uses the memory.
    pub users: usize,
    /// Since when a peer may have the key.
    shared_at: Option<Instant>,
    closed: bool,
}

/// A word that notes write and fences read. Its value means nothing.
pub(super) struct Scratch {
    pub registration: Registration,
    pub word: Box<AtomicU64>,
}

impl Scratch {
    pub fn new(domain: &Domain) -> Result<Self> {
        let word = Box::new(AtomicU64::new(0));
        // SAFETY: a node drops its scratch memory after its endpoints.
        let registration =
            unsafe { domain.register(word.as_ptr() as usize, size_of::<u64>(), true) }?;
        Ok(Self { registration, word })
    }
}

impl Region {
    /// The address of a range, and the descriptor that goes with it.
    #[inline]
    pub fn locate(
        &self,
        offset: usize,
        length: usize,
        to_write: bool,
    ) -> Result<(usize, *mut c_void)> {
        let size = self.memory.len();
        let registration = self.open()?;
        if offset > size || length > size - offset {
            let message =
                format!("{length} bytes at offset {offset} are outside a region of {size} bytes");
            return Err(Error::new(Kind::OutOfBounds, message));
        }
        if to_write {
            self.memory.writable_part(offset, length)?;
        }
        Ok((self.memory.address() + offset, registration.descriptor))
    }

    #[inline]
    fn open(&self) -> Result<&Registration> {
        (self.registration.as_ref().filter(|_| !self.closed)).ok_or_else(closed)
    }
}

impl Node {
    pub fn register(&mut self, memory: Span) -> Result<Id> {
        if memory.is_empty() || memory.is_device() {
            return Err(Error::argument(
                "a region needs at least one byte of host memory",
            ));
        }
        let writable = memory.writable_part(0, 0).is_ok();
        if writable {
            // A peer may write anywhere, so a file needs its room on the disk now.
            memory.writable()?;
        }
        // SAFETY: the span is kept until no work uses it and every link has been fenced.
        let registration = unsafe {
            self.domain
                .register(memory.address(), memory.len(), writable)
        }?;
        Ok(self.regions.insert(Region {
            registration: Some(registration),
            memory,
            users: 0,
            shared_at: None,
            closed: false,
        }))
    }

    /// What a peer needs to write and read the region.
    pub fn share(&mut self, id: Id) -> Result<Window> {
        let region = self.regions.get_mut(id).ok_or_else(closed)?;
        let window = region.open()?.window;
        region.shared_at.get_or_insert_with(Instant::now);
        Ok(window)
    }

    /// The registration ends now or, on hardware, when the work that uses it has.
    pub fn close_region(&mut self, id: Id) {
        if let Some(region) = self.regions.get_mut(id) {
            region.closed = true;
            if self.domain.is_on_sockets {
                region.registration = None;
            }
            self.retire_if_unused(id);
        }
    }

    #[inline]
    pub(super) fn retire_if_unused(&mut self, id: Id) {
        if self.regions[id].closed && self.regions[id].users == 0 {
            self.retire(id);
        }
    }

    /// A software provider checks a key only when a transfer begins, so a peer's may still be
    /// running. Each link that carries transfers keeps the memory until a fence shows that it is
    /// not.
    #[cold]
    fn retire(&mut self, id: Id) {
        let Some(Region {
            registration,
            memory,
            shared_at,
            ..
        }) = self.regions.remove(id)
        else {
            return;
        };
        drop(registration);
        let Some(shared_at) = shared_at else {
            return;
        };
        let retired = Retired {
            _memory: memory,
            shared_at,
        };
        for id in self.links_where(|link| !link.is_exchange && link.endpoint.is_some()) {
            self.links[id].watch.keep(retired.clone());
            self.advance(id);
        }
    }
}

#[cold]
pub(super) fn closed() -> Error {
    Error::state("the region is closed")
}
