//! Hands operations to UCX.

use super::backlog::Wanted;
use super::notices::{self, Notice, callback};
use super::operation::{Job, Operation};
use super::rma::Standing;
use super::{Id, Worker, am, device};
use crate::transport::{self, Key};
use crate::ucx::api::{Api, FIELD_MEMH, RequestParam, Zeroed};
use crate::ucx::status::{self, Posted};
use crate::ucx::{Payload, wire};
use crate::{Error, Result};
use std::mem::ManuallyDrop;
use ucx1_sys::ucp_op_attr_t::*;
use ucx1_sys::{ucp_ep_h, ucp_send_am_flags, ucp_worker_h};

/// From this size on, UCX may send without a copy, and then needs the memory registered.
const ZERO_COPY_BYTES: usize = 4096;
const REPLY: u32 = ucp_send_am_flags::UCP_AM_SEND_FLAG_REPLY.0;
const RENDEZVOUS: u32 = ucp_send_am_flags::UCP_AM_SEND_FLAG_RNDV.0;

impl Worker {
    /// Submits a user's operation on an endpoint that has been found usable. `None` means that it
    /// has succeeded already, with no result.
    ///
    /// This is the path of small messages. Once inlined, the job and the payload stay in registers
    /// unless the operation has to wait: copying them through memory costs more than UCX's call.
    #[inline(always)]
    pub(super) fn submit(&mut self, job: Job, payload: Payload, id: Id) -> Result<Option<Key>> {
        let (job, payload) = (ManuallyDrop::new(job), ManuallyDrop::new(payload));
        let operation = |job, payload| {
            Operation::new(
                ManuallyDrop::into_inner(job),
                ManuallyDrop::into_inner(payload),
                id,
            )
        };
        let Some(endpoint) = self.direct_route(&job, &payload, id) else {
            return self.submit_by_table(operation(job, payload));
        };
        let param = parameters(self.table.next_context());
        // SAFETY: the route is open, and an operation that stays pending goes into the table.
        let key = match unsafe { post(self.api, self.raw, endpoint, &job, &payload, param) } {
            Posted::Ended(status::OK) if !job.is_receive() => {
                drop(ManuallyDrop::into_inner(job));
                ManuallyDrop::into_inner(payload).release();
                None
            }
            posted => {
                let serial = self.count(&job, id);
                let key = self.table.insert_with(|| Operation {
                    serial,
                    ..operation(job, payload)
                });
                self.posted(key, posted);
                Some(key)
            }
        };
        // A send to this worker itself arrives within the call.
        self.serve_backlog();
        self.settle();
        Ok(key)
    }

    /// UCX's endpoint, or null for the worker's own receive, if a job needs nothing but its call.
    #[inline(always)]
    fn direct_route(&mut self, job: &Job, payload: &Payload, id: Id) -> Option<ucp_ep_h> {
        let plain = match job {
            Job::TagRecv { .. } => {
                self.tags.unclaimed_bytes() == 0
                    && !self.tags.backlog.takes(u64::MAX, self.table.len())
            }
            _ => !job.is_receive() && job.standing() == Standing::Usable,
        };
        if !plain
            || payload.device
            || payload.length >= ZERO_COPY_BYTES
            || self.options.delayed_submission
            || !self.gates.is_empty()
        {
            return None;
        }
        let Some(endpoint) = self.endpoints.get_mut(id) else {
            return job.is_receive().then(std::ptr::null_mut);
        };
        endpoint.has_sent |= !job.is_receive();
        endpoint.failure.is_none().then_some(endpoint.raw)
    }

    #[inline(never)]
    fn submit_by_table(&mut self, operation: Operation) -> Result<Option<Key>> {
        let key = self.enqueue(operation)?;
        self.serve_backlog();
        self.settle();
        Ok(Some(key))
    }

    /// Submits an operation whose end, however soon, is left for [`Worker::settle`].
    #[inline]
    pub(super) fn enqueue(&mut self, operation: Operation) -> Result<Key> {
        self.context.memory_type(operation.payload.device)?;
        let ready = operation.payload.ready_event()?;
        let lane = operation.lane();
        let waits = ready.is_some() || operation.job.standing() == Standing::Waiting;
        let key = self.insert(operation);
        if waits || self.options.delayed_submission || self.gates.is_closed(lane) {
            self.gates.hold(lane, key, ready);
        } else {
            self.launch(key);
        }
        Ok(key)
    }

    /// Posts an operation that is in the table.
    pub(super) fn launch(&mut self, key: Key) {
        match self.start(key) {
            Ok(Some(posted)) => self.posted(key, posted),
            Ok(None) => {}
            Err(error) => self.mailbox.push(Notice::Failed { key, error }),
        }
    }

    #[inline(always)]
    fn posted(&mut self, key: Key, posted: Posted) {
        match (posted, self.table.get_mut(key)) {
            (Posted::Pending(request), Some(operation)) => operation.request = request,
            (Posted::Pending(_), None) => {}
            (Posted::Ended(status), _) => self.mailbox.end(key, status, 0, 0),
        }
    }

    /// `None` stands for a receive that UCX does not get: of a stream, or in the backlog.
    fn start(&mut self, key: Key) -> Result<Option<Posted>> {
        let mut param = parameters(self.table.context(key));
        let operations = self.table.len();
        let Operation {
            job,
            payload,
            endpoint: id,
            serial,
            ..
        } = self
            .table
            .get_mut(key)
            .ok_or_else(|| Error::state("the request has ended"))?;
        let (endpoint, failure) = match self.endpoints.get_mut(*id) {
            Some(state) => {
                state.has_sent |= !job.is_receive();
                (state.raw, state.failure.as_ref())
            }
            None => (std::ptr::null_mut(), None),
        };
        let gone = endpoint.is_null() && *id != Id::default();
        let cause = || {
            failure
                .cloned()
                .unwrap_or_else(|| status::error(status::NOT_CONNECTED, "the endpoint is closed"))
        };
        match job {
            Job::StreamRecv { .. } => {
                self.add_reader(key);
                return Ok(None);
            }
            // What an endpoint sent before it ended can still be received, but no more will come.
            Job::TagRecv { tag, mask } => match self.tags.take(self.raw, *tag, *mask, gone) {
                Some(arrived) => {
                    *job = Job::TagTake(arrived);
                    self.transfers += 1;
                }
                None if gone => return Err(cause()),
                None if self.tags.backlog.takes(*serial, operations) => {
                    let (tag, mask, serial) = (*tag, *mask, *serial);
                    let is_first = self.tags.backlog.is_empty();
                    self.tags.backlog.add(key, Wanted { tag, mask, serial });
                    if is_first {
                        self.serve_backlog();
                    }
                    return Ok(None);
                }
                None => {}
            },
            Job::AmFetch(Some(am::Offer {
                source: am::Source::Copy(bytes),
                ..
            })) => {
                return payload
                    .write(0, bytes)
                    .map(|()| Some(Posted::Ended(status::OK)));
            }
            _ if !job.is_receive() && (endpoint.is_null() || failure.is_some()) => {
                return Err(cause());
            }
            Job::Put { key, .. } | Job::Get { key, .. } => {
                key.refusal.get().cloned().map_or(Ok(()), Err)?;
                if job.copy_mapped(payload) {
                    return Ok(Some(Posted::Ended(status::OK)));
                }
            }
            _ => {}
        }
        if matches!(job, Job::TagTake(arrived) if self.tags.predates_a_loss(arrived)) {
            self.closing.inquiry.schedule();
        }
        if payload.device && payload.length != 0 {
            device::describe(&self.context, job, payload, &mut param)?;
        } else if let Some(span) = payload.span().filter(|span| span.len() >= ZERO_COPY_BYTES) {
            param.memh = self.context.registration(span);
            param.base.op_attr_mask |= if param.memh.is_null() { 0 } else { FIELD_MEMH };
        }
        // SAFETY: any endpoint that the job needs is alive, and the operation is in the table.
        let posted = unsafe { post(self.api, self.raw, endpoint, job, payload, param) };
        if let Job::AmFetch(offer) = job {
            *offer = None;
        }
        Ok(Some(posted))
    }
}

#[inline(always)]
fn parameters(context: *mut transport::Context) -> RequestParam {
    let mut param = RequestParam::zeroed();
    param.base.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK as u32
        | UCP_OP_ATTR_FIELD_USER_DATA as u32
        | UCP_OP_ATTR_FIELD_MEMORY_TYPE as u32;
    param.base.cb.send = callback!(notices::on_sent);
    param.base.user_data = context.cast();
    param
}

/// # Safety
/// The worker must be open with the job's feature, and `endpoint` alive unless the job is a receive.
/// The job, the payload's memory and the context in `param` must last until UCX reports the end.
#[inline(always)]
unsafe fn post(
    api: &Api,
    worker: ucp_worker_h,
    endpoint: ucp_ep_h,
    job: &Job,
    payload: &Payload,
    mut param: RequestParam,
) -> Posted {
    let (address, length) = (payload.address, payload.length);
    match job {
        Job::TagRecv { .. } | Job::TagTake(_) => param.base.cb.recv = callback!(notices::on_tag),
        Job::AmFetch(_) => param.base.cb.recv_am = callback!(notices::on_fetched),
        Job::AmSend { .. }
        | Job::Control {
            answered: false, ..
        } => param.base.flags = REPLY,
        Job::Control { .. } => param.base.flags = REPLY | RENDEZVOUS,
        _ => {}
    }
    if job.is_receive() {
        // Older releases do not describe a message that they match within the call.
        param.base.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL as u32;
    } else if param.base.flags != 0 {
        param.base.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS as u32;
    }
    let param = &param;
    // SAFETY: the caller vouches for it.
    let pointer = unsafe {
        match job {
            Job::TagSend { tag } => (api.ucp_tag_send_nbx)(endpoint, address, length, *tag, param),
            Job::TagRecv { tag, mask } => {
                (api.ucp_tag_recv_nbx)(worker, address, length, *tag, *mask, param)
            }
            Job::TagTake(arrived) => {
                (api.ucp_tag_msg_recv_nbx)(worker, address, length, arrived.raw, param)
            }
            Job::StreamSend | Job::Put { .. } | Job::Get { .. } if length == 0 => {
                std::ptr::null_mut()
            }
            Job::StreamSend => (api.ucp_stream_send_nbx)(endpoint, address, length, param),
            Job::AmSend { header } => (api.ucp_am_send_nbx)(
                endpoint,
                wire::am::ID,
                header.as_ptr(),
                header.len(),
                address,
                length,
                param,
            ),
            Job::Control { header, .. } => (api.ucp_am_send_nbx)(
                endpoint,
                wire::control::ID,
                header.as_ptr(),
                header.len(),
                address,
                length,
                param,
            ),
            Job::AmFetch(Some(am::Offer {
                source: am::Source::Rendezvous(data),
                ..
            })) => (api.ucp_am_recv_data_nbx)(worker, *data, address, length, param),
            Job::Put { remote, key } => {
                (api.ucp_put_nbx)(endpoint, address, length, *remote, key.raw.get(), param)
            }
            Job::Get { remote, key } => {
                (api.ucp_get_nbx)(endpoint, address, length, *remote, key.raw.get(), param)
            }
            Job::Flush => (api.ucp_ep_flush_nbx)(endpoint, param),
            Job::StreamRecv { .. } | Job::AmFetch(_) | Job::Group => {
                unreachable!("not a call to UCX")
            }
        }
    };
    pointer.into()
}
