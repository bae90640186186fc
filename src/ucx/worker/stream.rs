//! Ordered bytes on an endpoint.
//!
//! UCX throws away unread bytes when the peer closes, and cannot cancel a stream receive. So the
//! bytes are taken from it as they come, and receives are filled here.

use super::notices::Notice;
use super::operation::{Job, Operation};
use super::{Id, Worker};
use crate::Result;
use crate::transport::Key;
use crate::ucx::api::{Api, Zeroed};
use crate::ucx::status::{self, Posted};
use crate::ucx::{Payload, feature};
use std::collections::VecDeque;
use ucx1_sys::{ucp_ep_h, ucp_stream_poll_ep_t};

/// Bytes for the device are gathered up to this many, since each copy is slow to start.
const DEVICE_BATCH: usize = 4 << 20;
const KEPT_CAPACITY: usize = 64 << 10;

#[derive(Default)]
pub struct Stream {
    pub unread: VecDeque<u8>,
    readers: VecDeque<Key>,
}

/// Takes the stream bytes that UCX has for an endpoint.
///
/// # Safety
/// The endpoint must be alive throughout.
#[inline]
pub(super) unsafe fn drain(api: &Api, raw: ucp_ep_h, mut take: impl FnMut(&[u8])) {
    let mut length = 0;
    // SAFETY: the caller vouches for the endpoint, and each piece is valid until it is released.
    unsafe {
        while let Posted::Pending(piece) = (api.ucp_stream_recv_data_nb)(raw, &mut length).into() {
            take(std::slice::from_raw_parts(piece.cast(), length));
            (api.ucp_stream_data_release)(raw, piece);
        }
    }
}

impl Worker {
    #[inline(always)]
    pub fn stream_send(&mut self, endpoint: Id, payload: Payload) -> Result<Option<Key>> {
        self.require(feature::STREAM)?;
        let state = self.usable(endpoint)?;
        state.needs_barrier = true;
        let may_be_self = !state.detects_failure;
        let key = self.submit(Job::StreamSend, payload, endpoint);
        if may_be_self {
            // The `self` transport delivers within the call, and no progress follows.
            self.read_streams();
            self.settle();
        }
        key
    }

    /// Ends once the payload is full.
    #[inline]
    pub fn stream_recv(&mut self, endpoint: Id, payload: Payload) -> Result<Option<Key>> {
        self.require(feature::STREAM)?;
        self.usable(endpoint)?;
        self.submit(Job::StreamRecv { filled: 0 }, payload, endpoint)
    }

    pub(super) fn add_reader(&mut self, key: Key) {
        let Some(id) = self.table.get_mut(key).map(|operation| operation.endpoint) else {
            return;
        };
        let Some(endpoint) = self.endpoints.get_mut(id) else {
            let error = status::error(status::NOT_CONNECTED, "the endpoint is closed");
            return self.mailbox.push(Notice::Failed { key, error });
        };
        endpoint.stream.readers.push_back(key);
        let ended = endpoint.failure.clone().filter(|_| endpoint.raw.is_null());
        self.serve_readers(id);
        if let Some(error) = ended
            && self.remove_reader(id, key, true)
        {
            self.mailbox.push(Notice::Failed { key, error });
        }
    }

    pub(super) fn remove_reader(&mut self, id: Id, key: Key, forced: bool) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(id) else {
            return false;
        };
        let Stream { readers, unread } = &mut endpoint.stream;
        let place = readers.iter().position(|reader| *reader == key);
        let Some(place) = place else {
            return false;
        };
        readers.remove(place);
        if forced && place == 0 {
            // What has been gathered for it is no other receive's.
            self.unread -= std::mem::take(unread).len();
        }
        self.serve_readers(id);
        true
    }

    /// Takes all the stream data that UCX has.
    #[inline]
    pub(super) fn read_streams(&mut self) {
        if self.features & feature::STREAM == 0 {
            return;
        }
        let mut ready = ucp_stream_poll_ep_t::zeroed();
        // SAFETY: the worker is open with the feature, and there is room for one entry.
        while unsafe { (self.api.ucp_stream_worker_poll)(self.raw, &mut ready, 1, 0) } > 0 {
            if let Some(id) = self.endpoint_at(ready.ep) {
                self.pass_on_overheard();
                // SAFETY: the endpoint is alive, and delivering does not close it.
                unsafe { drain(self.api, ready.ep, |bytes| self.deliver(id, bytes)) };
            }
        }
    }

    pub(super) fn deliver(&mut self, id: Id, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.endpoints[id].stream.unread.is_empty() {
            let Some(taken) = self.feed_first_reader(id, bytes, bytes.len()) else {
                break;
            };
            bytes = &bytes[taken..];
        }
        self.unread += bytes.len();
        self.endpoints[id].stream.unread.extend(bytes);
        let crowded = self.unread > self.options.limits.unclaimed_bytes;
        if crowded && !self.endpoints[id].stream.readers.is_empty() {
            // Batches for the device must not fill the worker up.
            for id in self.endpoints.keys().collect::<Vec<_>>() {
                self.serve_readers(id);
            }
        }
        self.serve_readers(id);
    }

    /// Moves waiting bytes into waiting receives.
    fn serve_readers(&mut self, id: Id) {
        if self.endpoints[id].stream.readers.is_empty() {
            return;
        }
        let mut unread = std::mem::take(&mut self.endpoints[id].stream.unread);
        while let Some(taken) = self.feed_first_reader(id, unread.as_slices().0, unread.len()) {
            unread.drain(..taken);
            self.unread -= taken;
        }
        if unread.is_empty() && self.endpoints[id].stream.readers.is_empty() {
            unread.shrink_to(KEPT_CAPACITY);
        }
        self.endpoints[id].stream.unread = unread;
    }

    /// Gives the oldest receive the start of `bytes`, which begin the `available` bytes in hand.
    /// Returns how many it took, or `None` if nothing can happen until more come.
    #[inline]
    fn feed_first_reader(&mut self, id: Id, bytes: &[u8], available: usize) -> Option<usize> {
        let readers = &mut self.endpoints[id].stream.readers;
        let key = *readers.front()?;
        let Operation {
            job: Job::StreamRecv { filled },
            payload,
            ..
        } = self.table.get_mut(key)?
        else {
            return None;
        };
        let wanted = payload.length - *filled;
        let limit = self.options.limits.unclaimed_bytes;
        let batch = if payload.device && self.unread <= limit {
            DEVICE_BATCH.min(limit)
        } else {
            1
        };
        if available < wanted.min(batch) {
            return None;
        }
        let taken = wanted.min(bytes.len());
        let written = payload.write(*filled, &bytes[..taken]);
        *filled += taken;
        match written {
            Ok(()) if taken < wanted => return Some(taken),
            Ok(()) => self.mailbox.end(key, status::OK, 0, 0),
            Err(error) => self.mailbox.push(Notice::Failed { key, error }),
        }
        readers.pop_front();
        Some(taken)
    }
}
