//! Puts and gets, within the bounds of a remote key.

use super::operation::{Job, Operation};
use super::{Id, Worker};
use crate::transport::Key;
use crate::ucx::api::api;
use crate::ucx::wire::key::RemoteKey;
use crate::ucx::{MemoryHandle, Payload, feature, status};
use crate::{Error, Kind, Result};
use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use ucx1_sys::ucp_rkey_h;

/// UCX reads each transport's part of a key by its own size, whatever the key says.
const PADDING: usize = 512;

/// Shared with the operations that use it, and dropped before the UCX worker.
pub struct Rkey {
    /// Null until it has been unpacked.
    pub raw: Cell<ucp_rkey_h>,
    pub standing: Cell<Standing>,
    /// Why it is revoked.
    pub refusal: OnceCell<Error>,
    serialized: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The connection has yet to be made, or the owner to say that the memory is still there.
    Waiting,
    /// As above, but the memory is mapped here and stays so, and this side can copy by itself.
    Mapped,
    Usable,
    Revoked,
}

impl Rkey {
    /// Where a remote address is mapped in this process, if it is.
    fn local(&self, remote: u64) -> Option<*mut u8> {
        let mut local = std::ptr::null_mut();
        // SAFETY: callers have unpacked the key, and checked the address against it.
        let result = unsafe { (api().ucp_rkey_ptr)(self.raw.get(), remote, &mut local) };
        (result == status::OK).then_some(local.cast())
    }

    pub fn revoke(&self, cause: Error) {
        self.standing.set(Standing::Revoked);
        self.refusal.get_or_init(|| cause);
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.standing.get(), Standing::Waiting | Standing::Mapped)
    }
}

impl Job {
    /// Does a put or get through a key that is [`Standing::Mapped`], and returns whether it did. UCX
    /// might ask the owner instead, whose memory may be gone.
    pub fn copy_mapped(&self, payload: &Payload) -> bool {
        let (Self::Put { remote, key } | Self::Get { remote, key }) = self else {
            return false;
        };
        let wanted = self.standing() == Standing::Mapped && !payload.device;
        let Some(theirs) = wanted.then(|| key.local(*remote)).flatten() else {
            return false;
        };
        let ours = payload.address as *mut u8;
        let (from, to) = if matches!(self, Self::Put { .. }) {
            (ours, theirs)
        } else {
            (theirs, ours)
        };
        if payload.length != 0 {
            // SAFETY: the key holds the mapping and the payload its memory, and the range is in both.
            unsafe { std::ptr::copy(from, to, payload.length) };
        }
        true
    }

    /// That of the key that the job needs, if it needs one.
    #[inline(always)]
    pub fn standing(&self) -> Standing {
        match self {
            Self::Put { key, .. } | Self::Get { key, .. } => key.standing.get(),
            _ => Standing::Usable,
        }
    }
}

impl Drop for Rkey {
    fn drop(&mut self) {
        if !self.raw.get().is_null() {
            // SAFETY: the key is owned, no operation holds it, and its worker is alive.
            unsafe { (api().ucp_rkey_destroy)(self.raw.get()) };
        }
    }
}

pub struct Unpacked {
    key: Rc<Rkey>,
    pub endpoint: Id,
    base: u64,
    size: u64,
}

impl Worker {
    /// Makes a serialized key usable on one endpoint. On a failed one the key is null, and its
    /// transfers fail with the cause.
    pub fn unpack_key(&mut self, endpoint: Id, serialized: &[u8]) -> Result<Id> {
        self.require(feature::RMA)?;
        let RemoteKey { base, size, .. } = RemoteKey::decode(serialized)?;
        let state = self.usable(endpoint)?;
        if state.failure.is_some() {
            return Ok(Id::default());
        }
        let key = Rc::new(Rkey {
            raw: Cell::default(),
            standing: Cell::new(Standing::Waiting),
            refusal: OnceCell::new(),
            serialized: serialized.to_vec(),
        });
        if state.by_address || state.established {
            self.activate(endpoint, &key)?;
        } else {
            // UCX 1.22 crashes on a key that was unpacked before such an endpoint had its lanes.
            self.await_connection(endpoint, Rc::downgrade(&key));
        }
        self.settle();
        Ok(self.keys.insert(Unpacked {
            key,
            endpoint,
            base,
            size,
        }))
    }

    /// Hands a key to UCX, and borrows its memory if that is Pinion's.
    pub(super) fn activate(&mut self, endpoint: Id, key: &Rc<Rkey>) -> Result<()> {
        let decoded = RemoteKey::decode(&key.serialized)?;
        let state = self
            .endpoints
            .get(endpoint)
            .filter(|it| it.failure.is_none());
        let state =
            state.ok_or_else(|| status::error(status::NOT_CONNECTED, "the endpoint has ended"))?;
        super::bind_cuda();
        let packed = [decoded.packed, &[0; PADDING]].concat();
        let mut raw = std::ptr::null_mut();
        // SAFETY: the endpoint is alive, and the key's structure has been checked.
        let result = unsafe { (self.api.ucp_ep_rkey_unpack)(state.raw, packed.as_ptr(), &mut raw) };
        status::check(result, "cannot use the remote key on this endpoint")?;
        key.raw.set(raw);
        let Some(handle) = decoded.handle() else {
            key.standing.set(Standing::Usable);
            return Ok(());
        };
        // For an endpoint to the worker itself, UCX offers the owner's own mapping.
        let own = |local: *mut u8| local as u64 == decoded.base;
        if MemoryHandle::is_allocated(handle) && !key.local(decoded.base).is_none_or(own) {
            key.standing.set(Standing::Mapped);
        }
        self.borrow(endpoint, key, handle);
        Ok(())
    }

    pub fn close_key(&mut self, key: Id) {
        self.keys.remove(key);
    }

    /// A put that has ended has freed its payload; only a flush shows that it has landed.
    #[inline(always)]
    pub fn put(
        &mut self,
        endpoint: Id,
        payload: Payload,
        key: Id,
        offset: u64,
    ) -> Result<Option<Key>> {
        self.access(endpoint, payload, key, offset, |remote, key| Job::Put {
            remote,
            key,
        })
    }

    #[inline(always)]
    pub fn get(
        &mut self,
        endpoint: Id,
        payload: Payload,
        key: Id,
        offset: u64,
    ) -> Result<Option<Key>> {
        self.access(endpoint, payload, key, offset, |remote, key| Job::Get {
            remote,
            key,
        })
    }

    #[inline(always)]
    fn access(
        &mut self,
        endpoint: Id,
        payload: Payload,
        key: Id,
        offset: u64,
        job: impl FnOnce(u64, Rc<Rkey>) -> Job,
    ) -> Result<Option<Key>> {
        self.require(feature::RMA)?;
        if self.usable(endpoint)?.failure.is_some() {
            // The keys went with the endpoint. A flush fails in the same way.
            return self.flush(Some(endpoint));
        }
        let key = self
            .keys
            .get(key)
            .ok_or_else(|| Error::state("the remote key is closed"))?;
        if key.endpoint != endpoint {
            return Err(Error::argument(
                "the remote key was unpacked for another endpoint",
            ));
        }
        let (length, size) = (payload.length, key.size);
        if offset
            .checked_add(length as u64)
            .is_none_or(|end| end > size)
        {
            let text = format!(
                "{length} bytes at offset {} are outside a remote region of {size} bytes",
                offset as i64
            );
            return Err(Error::new(Kind::OutOfBounds, text));
        }
        self.submit(job(key.base + offset, key.key.clone()), payload, endpoint)
    }

    /// Ends once the earlier puts and gets of an endpoint, or of all, are complete at both ends.
    pub fn flush(&mut self, endpoint: Option<Id>) -> Result<Option<Key>> {
        self.require(0)?;
        if let Some(endpoint) = endpoint {
            self.usable(endpoint)?;
            return self.submit(Job::Flush, Payload::EMPTY, endpoint);
        }
        // UCX's own flush of a worker would also wait for endpoints whose peers have died.
        let live = self
            .endpoints
            .iter()
            .filter(|(_, endpoint)| endpoint.failure.is_none());
        let flushes = live
            .map(|(id, _)| Operation::new(Job::Flush, Payload::EMPTY, id))
            .collect();
        Ok(Some(self.submit_together(flushes)))
    }
}
