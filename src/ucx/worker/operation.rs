//! The life of one operation: submitted, perhaps held at a gate, posted to UCX, ended.

use super::closing::Doom;
use super::notices::{self, Notice, callback};
use super::{Id, Worker, am, bind_cuda, rma, tag};
use crate::transport::{self, Key};
use crate::ucx::api::{FIELD_MEMH, RequestParam, Zeroed};
use crate::ucx::status::{self, Posted, Status};
use crate::ucx::{Payload, wire};
use crate::{Error, Result};
use slotmap::Key as _;
use std::borrow::Cow;
use std::ffi::c_void;
use std::rc::Rc;
use ucx1_sys::ucp_op_attr_t::*;
use ucx1_sys::{ucp_ep_h, ucp_send_am_flags, ucs_memory_type};

/// From this size on, UCX may send without a copy, and then needs the memory registered.
const ZERO_COPY_BYTES: usize = 4096;

pub enum Job {
    TagSend {
        tag: u64,
    },
    TagRecv {
        tag: u64,
        mask: u64,
    },
    /// Receives a message that a probe has taken out of UCX's queue.
    TagTake(tag::Arrived),
    StreamSend,
    StreamRecv {
        filled: usize,
    },
    AmSend {
        header: Cow<'static, [u8]>,
    },
    AmFetch(Option<am::Offer>),
    Put {
        address: u64,
        key: Rc<rma::Rkey>,
    },
    Get {
        address: u64,
        key: Rc<rma::Rkey>,
    },
    Flush,
    /// Ends once the peer has taken in everything sent before it.
    Barrier,
    /// A multi-frame message, which ends with the last of its parts.
    Group,
}

impl Job {
    /// Whether it may wait for ever, and yet nothing is wrong.
    #[inline]
    pub fn is_open_ended(&self) -> bool {
        matches!(
            self,
            Self::TagRecv { .. } | Self::StreamRecv { .. } | Self::Group
        )
    }

    #[inline]
    pub fn is_receive(&self) -> bool {
        matches!(
            self,
            Self::TagRecv { .. } | Self::TagTake(_) | Self::StreamRecv { .. } | Self::AmFetch(_)
        )
    }

    fn name(&self) -> &'static str {
        match self {
            Self::TagSend { .. } | Self::StreamSend | Self::AmSend { .. } => "send",
            Self::Put { .. } => "put",
            Self::Get { .. } => "get",
            Self::Flush | Self::Barrier => "flush",
            _ => "receive",
        }
    }
}

/// Who is told of the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    User,
    /// The multi-frame receive with this key, whose header this is.
    Header(Key),
    /// The multi-frame message with this key.
    Group(Key),
    Nobody,
}

pub struct Operation {
    pub job: Job,
    pub payload: Payload,
    /// Null for an operation of the whole worker.
    pub endpoint: Id,
    pub owner: Owner,
    /// UCX's request, once there is one.
    pub request: *mut c_void,
    /// Set once the operation has to end, whether or not UCX agrees.
    pub doom: Option<Box<Doom>>,
}

impl Operation {
    #[inline]
    pub fn new(job: Job, payload: Payload, endpoint: Id) -> Self {
        Self {
            job,
            payload,
            endpoint,
            owner: Owner::User,
            request: std::ptr::null_mut(),
            doom: None,
        }
    }

    pub fn owned_by(self, owner: Owner) -> Self {
        Self { owner, ..self }
    }
}

enum Started {
    Posted(Posted),
    /// A stream receive, which UCX never sees.
    Reading,
    Failed(Error),
}

impl Worker {
    /// Submits a user's operation. `None` means that it has succeeded already, with no result.
    #[inline(always)]
    pub(super) fn submit(&mut self, operation: Operation) -> Result<Option<Key>> {
        if operation.payload.device || self.options.delayed_submission || !self.gates.is_empty() {
            let key = self.enqueue(operation)?;
            self.settle();
            return Ok(Some(key));
        }
        let mut operation = operation;
        let context = self.table.next_context();
        let started = self.start(&mut operation, context);
        if matches!(started, Started::Posted(Posted::Ended(status::OK)))
            && !operation.job.is_receive()
        {
            self.settle();
            return Ok(None);
        }
        let key = self.insert(operation);
        self.started(key, started);
        self.settle();
        Ok(Some(key))
    }

    /// Submits an operation whose end, however soon, is left for [`Worker::settle`].
    pub(super) fn enqueue(&mut self, operation: Operation) -> Result<Key> {
        self.context.memory_type(operation.payload.device)?;
        let ready = operation.payload.ready_event()?;
        let lane = operation.lane();
        let key = self.insert(operation);
        if ready.is_some() || self.options.delayed_submission || self.gates.is_closed(lane) {
            self.gates.hold(lane, key, ready);
        } else {
            self.launch(key);
        }
        Ok(key)
    }

    #[inline]
    pub(super) fn insert(&mut self, operation: Operation) -> Key {
        self.transfers += usize::from(!operation.job.is_open_ended());
        if let Some(endpoint) = self.endpoints.get_mut(operation.endpoint) {
            endpoint.pending += 1;
        }
        self.table.insert(operation)
    }

    /// Posts an operation that is in the table already.
    pub(super) fn launch(&mut self, key: Key) {
        let context = self.table.context(key);
        let Some(entry) = self.table.get_mut(key) else {
            return;
        };
        let mut operation = std::mem::replace(
            entry,
            Operation::new(Job::Group, Payload::EMPTY, Id::null()),
        );
        let started = self.start(&mut operation, context);
        if let Some(entry) = self.table.get_mut(key) {
            *entry = operation;
        }
        self.started(key, started);
    }

    #[inline]
    fn started(&mut self, key: Key, started: Started) {
        match started {
            Started::Posted(Posted::Pending(request)) => {
                if let Some(operation) = self.table.get_mut(key) {
                    operation.request = request;
                }
            }
            Started::Posted(Posted::Ended(status)) => self.mailbox.push(Notice::Ended {
                key,
                status,
                values: [0; 2],
            }),
            Started::Reading => self.add_reader(key),
            Started::Failed(error) => self.mailbox.push(Notice::Failed { key, error }),
        }
    }

    #[inline(always)]
    fn parameters(&self, payload: &Payload, context: *mut transport::Context) -> RequestParam {
        let mut param = RequestParam::zeroed();
        param.base.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK as u32
            | UCP_OP_ATTR_FIELD_USER_DATA as u32
            | UCP_OP_ATTR_FIELD_MEMORY_TYPE as u32;
        param.base.cb.send = callback!(notices::on_sent);
        param.base.user_data = context.cast();
        if payload.device && payload.length != 0 {
            bind_cuda();
            param.base.memory_type = ucs_memory_type::UCS_MEMORY_TYPE_CUDA;
            // This also turns off the short cut in which UCX would read the memory with the CPU.
            param.base.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL as u32;
        } else if payload.length >= ZERO_COPY_BYTES {
            param.memh = payload
                .span()
                .map_or(std::ptr::null_mut(), |span| self.context.registration(span));
            param.base.op_attr_mask |= if param.memh.is_null() { 0 } else { FIELD_MEMH };
        }
        param
    }

    #[inline(always)]
    fn start(&mut self, operation: &mut Operation, context: *mut transport::Context) -> Started {
        let mut param = self.parameters(&operation.payload, context);
        let (address, length) = (operation.payload.address, operation.payload.length);
        let mut endpoint: ucp_ep_h = std::ptr::null_mut();
        let mut failure = None;
        if let Some(state) = self.endpoints.get_mut(operation.endpoint) {
            (endpoint, failure) = (state.raw, state.failure.as_ref());
            state.has_sent |= !operation.job.is_receive();
        }
        if let Job::TagRecv { tag, mask } = operation.job {
            // What an endpoint sent before it ended can still be received, but nothing more will come.
            let ended = failure.filter(|_| endpoint.is_null());
            match (self.tags.take(self.raw, tag, mask, ended.is_some()), ended) {
                (Some(arrived), _) => {
                    operation.job = Job::TagTake(arrived);
                    // An operation that is in the table was counted as it was then.
                    // SAFETY: the context is the table's.
                    self.transfers +=
                        usize::from(self.table.get_mut(unsafe { (*context).key }).is_some());
                }
                (None, Some(error)) => return Started::Failed(error.clone()),
                (None, None) => {}
            }
        } else if !operation.job.is_receive() {
            match failure {
                Some(error) => return Started::Failed(error.clone()),
                None if endpoint.is_null()
                    && !(operation.endpoint.is_null() && matches!(operation.job, Job::Flush)) =>
                {
                    return Started::Failed(status::error(
                        status::NOT_CONNECTED,
                        "the endpoint is closed",
                    ));
                }
                None => {}
            }
        }
        if operation.job.is_receive() {
            param.base.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL as u32;
            param.base.cb.recv = callback!(notices::on_tag);
        }
        let api = self.api;
        let flagged = |mut param: RequestParam, flags: ucp_send_am_flags| {
            param.base.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS as u32;
            param.base.flags = flags.0;
            param
        };
        if let Job::AmFetch(offer) = &mut operation.job {
            param.base.cb.recv_am = callback!(notices::on_fetched);
            return match self.fetch(offer.take(), &operation.payload, &param) {
                Ok(posted) => Started::Posted(posted),
                Err(error) => Started::Failed(error),
            };
        }
        // SAFETY: the worker is open with the job's feature, and any endpoint that the job needs is
        // alive. The payload, header, key and context stay in the table until UCX reports the end.
        let pointer = unsafe {
            match &operation.job {
                Job::TagSend { tag } => {
                    (api.ucp_tag_send_nbx)(endpoint, address, length, *tag, &param)
                }
                Job::TagRecv { tag, mask } => {
                    (api.ucp_tag_recv_nbx)(self.raw, address, length, *tag, *mask, &param)
                }
                Job::TagTake(arrived) => {
                    (api.ucp_tag_msg_recv_nbx)(self.raw, address, length, arrived.raw, &param)
                }
                Job::StreamRecv { .. } => return Started::Reading,
                Job::StreamSend | Job::Put { .. } | Job::Get { .. } if length == 0 => {
                    std::ptr::null_mut()
                }
                Job::StreamSend => (api.ucp_stream_send_nbx)(endpoint, address, length, &param),
                Job::AmSend { header } => {
                    let param = flagged(param, ucp_send_am_flags::UCP_AM_SEND_FLAG_REPLY);
                    (api.ucp_am_send_nbx)(
                        endpoint,
                        wire::am::ID,
                        header.as_ptr(),
                        header.len(),
                        address,
                        length,
                        &param,
                    )
                }
                Job::Barrier => {
                    let param = flagged(param, ucp_send_am_flags::UCP_AM_SEND_FLAG_RNDV);
                    (api.ucp_am_send_nbx)(
                        endpoint,
                        am::BARRIER_ID,
                        std::ptr::null(),
                        0,
                        address,
                        length,
                        &param,
                    )
                }
                Job::Put {
                    address: remote,
                    key,
                } => (api.ucp_put_nbx)(endpoint, address, length, *remote, key.0, &param),
                Job::Get {
                    address: remote,
                    key,
                } => (api.ucp_get_nbx)(endpoint, address, length, *remote, key.0, &param),
                Job::Flush if endpoint.is_null() => (api.ucp_worker_flush_nbx)(self.raw, &param),
                Job::Flush => (api.ucp_ep_flush_nbx)(endpoint, &param),
                Job::AmFetch(_) | Job::Group => unreachable!("not a single UCX call"),
            }
        };
        Started::Posted(pointer.into())
    }

    /// Takes UCX's word on how an operation ended.
    #[inline]
    pub(super) fn ended(&mut self, key: Key, status: Status, values: [u64; 2]) {
        let outcome = if status == status::OK {
            Ok(values)
        } else {
            Err(self.explain(key, status, values[0]))
        };
        self.finish(key, outcome);
    }

    #[cold]
    fn explain(&mut self, key: Key, status: Status, sent: u64) -> Error {
        let Some(operation) = self.table.get_mut(key) else {
            return status::failure(status, "a request failed");
        };
        let room = operation.payload.length;
        let failure = self
            .endpoints
            .get(operation.endpoint)
            .and_then(|endpoint| endpoint.failure.as_ref());
        match (
            status,
            operation.doom.as_ref().map(|doom| &doom.cause).or(failure),
        ) {
            (status::TRUNCATED, _) if sent > room as u64 => status::error(
                status,
                format!("a message of {sent} bytes does not fit a buffer of {room}"),
            ),
            (status::TRUNCATED, _) => status::error(
                status,
                format!("the message does not fit a buffer of {room} bytes"),
            ),
            (_, Some(cause)) => cause.clone(),
            (status::CANCELED, None) => status::error(
                status,
                format!("the {} was cancelled", operation.job.name()),
            ),
            _ => status::failure(status, format_args!("the {} failed", operation.job.name())),
        }
    }

    /// Ends an operation that UCX has let go of, or never had.
    #[inline]
    pub(super) fn finish(&mut self, key: Key, outcome: Result<[u64; 2]>) {
        let Some(mut operation) = self.table.remove(key) else {
            return;
        };
        if operation.request.is_null() {
            self.release_unposted(&mut operation);
        } else {
            // SAFETY: the request has completed, and this is the only place that frees it.
            unsafe { (self.api.ucp_request_free)(operation.request) };
        }
        self.uncount(&operation.job, operation.endpoint);
        self.tags.note_end(&operation);
        match (operation.owner, outcome) {
            (Owner::User, Ok([first, second])) => self.events.done(key, [first, second, 0]),
            (Owner::Header(group), Ok([length, _])) => {
                self.header_received(group, &operation.payload.contents()[..length as usize]);
            }
            (Owner::Group(group), Ok([length, _])) if operation.job.is_receive() => {
                self.frame_received(group, operation.payload.length, length);
            }
            (owner, outcome) => self.tell(owner, key, outcome.err()),
        }
    }

    #[inline]
    pub(super) fn uncount(&mut self, job: &Job, endpoint: Id) {
        self.transfers -= usize::from(!job.is_open_ended());
        if let Some(endpoint) = self.endpoints.get_mut(endpoint) {
            endpoint.pending -= 1;
        }
    }

    pub(super) fn tell(&mut self, owner: Owner, key: Key, failure: Option<Error>) {
        match (owner, failure) {
            (Owner::User, Some(error)) => self.events.failed(key, &error),
            (Owner::User, None) => self.events.done(key, [0; 3]),
            (Owner::Header(group) | Owner::Group(group), failure) => {
                self.part_ended(group, failure)
            }
            (Owner::Nobody, _) => {}
        }
    }

    fn release_unposted(&mut self, operation: &mut Operation) {
        if let Job::AmFetch(offer) = &mut operation.job
            && let Some(offer) = offer.take()
        {
            self.release_offer(offer);
        }
    }

    /// Asks for an operation to end early. Only what has not begun to move is withdrawn.
    pub fn cancel(&mut self, key: Key) {
        let cause = status::error(status::CANCELED, "the request was cancelled");
        self.withdraw(key, &cause, false);
        self.doom_if_a_peer_was_lost(key, &cause);
        self.settle();
    }

    /// With `forced`, a stream receive is withdrawn even if it has part of its bytes.
    pub(super) fn withdraw(&mut self, key: Key, cause: &Error, forced: bool) {
        let Some(operation) = self.table.get_mut(key) else {
            return;
        };
        let (lane, endpoint, request) = (operation.lane(), operation.endpoint, operation.request);
        let withdrawn = match operation.job {
            Job::Group => return self.withdraw_group(key, cause),
            // A message that has been claimed has nowhere to go back to.
            Job::TagTake(_) => false,
            Job::TagRecv { .. } if !request.is_null() => {
                // SAFETY: the request is not freed while it is in the table.
                unsafe { (self.api.ucp_request_cancel)(self.raw, request) };
                false
            }
            Job::StreamRecv { filled } => {
                self.gates.release(lane, key)
                    || ((forced || filled == 0) && self.remove_reader(endpoint, key))
            }
            _ => request.is_null() && self.gates.release(lane, key),
        };
        if withdrawn {
            self.mailbox.push(Notice::Failed {
                key,
                error: cause.clone(),
            });
        }
    }
}
