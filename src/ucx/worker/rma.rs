//! Puts and gets, within the bounds of a remote key.

use super::operation::{Job, Operation};
use super::{Id, Worker};
use crate::transport::Key;
use crate::ucx::api::api;
use crate::ucx::wire::key::RemoteKey;
use crate::ucx::{Payload, feature, status};
use crate::{Error, Kind, Result};
use std::rc::Rc;
use ucx1_sys::ucp_rkey_h;

/// UCX reads each transport's part of a key by its own size, whatever the key says.
const PADDING: usize = 512;

/// Shared with the operations that use it, and dropped before the UCX worker.
pub struct Rkey(pub ucp_rkey_h);

impl Drop for Rkey {
    fn drop(&mut self) {
        // SAFETY: the key is owned, no operation holds it, and its worker is alive.
        unsafe { (api().ucp_rkey_destroy)(self.0) };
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
        let RemoteKey { packed, base, size } = RemoteKey::decode(serialized)?;
        let state = self.usable(endpoint)?;
        if state.failure.is_some() {
            return Ok(Id::default());
        }
        let raw = state.raw;
        super::bind_cuda();
        let packed = [packed, &[0; PADDING]].concat();
        let mut key = std::ptr::null_mut();
        // SAFETY: the endpoint is alive, and the key's structure has been checked.
        let result = unsafe { (self.api.ucp_ep_rkey_unpack)(raw, packed.as_ptr(), &mut key) };
        status::check(result, "cannot use the remote key on this endpoint")?;
        Ok(self.keys.insert(Unpacked {
            key: Rc::new(Rkey(key)),
            endpoint,
            base,
            size,
        }))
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
