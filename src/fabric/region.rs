//! Registered memory, and how long it is kept.

use super::domain::{Domain, Registration};
use super::hello::Window;
use super::node::{Id, Node, State};
use crate::memory::Span;
use crate::{Error, Kind, Result};
use std::sync::atomic::AtomicU64;

/// The registration is dropped before the memory.
pub(super) struct Region {
    pub registration: Registration,
    pub memory: Span,
    /// Pending work that uses the memory.
    pub users: usize,
    /// Whether a peer may have the key.
    shared: bool,
    closed: bool,
}

/// A word that probes write and fences read. Its value means nothing.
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
    /// The address of a range.
    #[inline]
    pub fn locate(&self, offset: usize, length: usize) -> Result<usize> {
        let size = self.memory.len();
        if self.closed {
            Err(closed())
        } else if offset > size || length > size - offset {
            let message =
                format!("{length} bytes at offset {offset} are outside a region of {size} bytes");
            Err(Error::new(Kind::OutOfBounds, message))
        } else {
            Ok(self.memory.address() + offset)
        }
    }
}

impl Node {
    pub fn register(&mut self, memory: Span) -> Result<Id> {
        if memory.is_empty() || memory.is_device() {
            return Err(Error::argument(
                "a region needs at least one byte of host memory",
            ));
        }
        let writable = memory.writable().is_ok();
        // SAFETY: the span is kept until no work uses it and every link has been fenced.
        let registration = unsafe {
            self.domain
                .register(memory.address(), memory.len(), writable)
        }?;
        Ok(self.regions.insert(Region {
            registration,
            memory,
            users: 0,
            shared: false,
            closed: false,
        }))
    }

    /// What a peer needs to write and read the region.
    pub fn share(&mut self, id: Id) -> Result<Window> {
        let region = self
            .regions
            .get_mut(id)
            .filter(|region| !region.closed)
            .ok_or_else(closed)?;
        region.shared = true;
        Ok(region.registration.window)
    }

    /// The registration ends when the work that uses it has.
    pub fn close_region(&mut self, id: Id) {
        if let Some(region) = self.regions.get_mut(id) {
            region.closed = true;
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
            shared,
            ..
        }) = self.regions.remove(id)
        else {
            return;
        };
        drop(registration);
        for id in self.links_where(|link| shared && !link.is_exchange && link.endpoint.is_some()) {
            self.links[id].watch.retired.push(memory.clone());
            if self.links[id].state != State::Handshake {
                self.advance(id);
            }
        }
    }
}

#[cold]
pub(super) fn closed() -> Error {
    Error::state("the region is closed")
}
