//! The life of one operation: submitted, perhaps held at a gate, posted to UCX, ended.

use super::closing::Doom;
use super::notices::{Ended, Notice};
use super::{Id, Worker, am, rma, tag};
use crate::transport::Key;
use crate::ucx::Payload;
use crate::ucx::status::{self, Status};
use crate::{Error, Result};
use std::borrow::Cow;
use std::ffi::c_void;
use std::rc::Rc;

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
        remote: u64,
        key: Rc<rma::Rkey>,
    },
    Get {
        remote: u64,
        key: Rc<rma::Rkey>,
    },
    Flush,
    Control {
        header: Box<[u8]>,
        answered: bool,
    },
    /// A multi-frame message or a flush of the worker, which ends with the last of its parts.
    Group,
}

impl Job {
    /// Whether it may wait for ever, and yet nothing is wrong.
    #[inline(always)]
    pub fn is_open_ended(&self) -> bool {
        matches!(
            self,
            Self::TagRecv { .. } | Self::StreamRecv { .. } | Self::Group
        )
    }

    #[inline(always)]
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
            Self::Flush | Self::Control { .. } => "flush",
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
    Inquiry,
    /// A step in borrowing or returning a peer's memory.
    Errand(Id),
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
    /// Whether its owner has been told of a failure, while UCX still has it.
    pub abandoned: bool,
    /// Its place in the order of submission.
    pub serial: u64,
}

impl Operation {
    #[inline(always)]
    pub fn new(job: Job, payload: Payload, endpoint: Id) -> Self {
        Self {
            job,
            payload,
            endpoint,
            owner: Owner::User,
            request: std::ptr::null_mut(),
            doom: None,
            abandoned: false,
            serial: 0,
        }
    }

    pub fn owned_by(self, owner: Owner) -> Self {
        Self { owner, ..self }
    }
}

impl Worker {
    #[inline(always)]
    pub(super) fn insert(&mut self, operation: Operation) -> Key {
        let serial = self.count(&operation.job, operation.endpoint);
        self.table.insert(Operation {
            serial,
            ..operation
        })
    }

    /// The operations that `wanted` picks, oldest first. UCX finds the oldest at once, and would
    /// take quadratic time to cancel them in another order.
    pub(super) fn operations(&self, wanted: impl Fn(&Operation) -> bool) -> Vec<Key> {
        let mut keys = self.table.keys(wanted);
        keys.sort_by_cached_key(|key| self.table.get(*key).map(|operation| operation.serial));
        keys
    }

    /// Counts a new operation, and returns its serial.
    #[inline(always)]
    pub(super) fn count(&mut self, job: &Job, endpoint: Id) -> u64 {
        self.transfers += usize::from(!job.is_open_ended());
        if let Some(endpoint) = self.endpoints.get_mut(endpoint) {
            endpoint.pending += 1;
        }
        self.submitted += 1;
        self.submitted - 1
    }

    /// Takes UCX's word on how an operation ended.
    #[inline(always)]
    pub(super) fn ended(
        &mut self,
        Ended {
            key,
            status,
            length,
            tag,
        }: Ended,
    ) {
        if status == status::OK {
            self.finish(key, Ok([length, tag]));
        } else {
            let error = self.explain(key, status, length);
            match status {
                // The message was too long, and so its sender was never told of the buffer.
                status::TRUNCATED => self.fail(key, error),
                _ => self.fail_when_safe(key, error),
            }
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, key: Key, error: Error) {
        self.finish(key, Err(error));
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
    #[inline(always)]
    fn finish(&mut self, key: Key, outcome: Result<[u64; 2]>) {
        let Some(operation) = self.table.get_mut(key) else {
            return;
        };
        if !operation.request.is_null() {
            // SAFETY: the request has completed, and this is the only place that frees it.
            unsafe { (self.api.ucp_request_free)(operation.request) };
        }
        if operation.abandoned {
            self.closing.abandoned -= 1;
        } else {
            self.transfers -= usize::from(!operation.job.is_open_ended());
        }
        if let Some(endpoint) = self.endpoints.get_mut(operation.endpoint) {
            endpoint.pending -= 1;
        }
        self.tags.note_end(operation);
        if let (Owner::User, Ok([first, second])) = (operation.owner, &outcome) {
            self.events.done(key, [*first, *second, 0]);
            self.table.discard(key);
        } else {
            self.finish_for_owner(key, outcome);
        }
    }

    fn finish_for_owner(&mut self, key: Key, outcome: Result<[u64; 2]>) {
        let Some(Operation {
            job,
            payload,
            owner,
            ..
        }) = self.table.remove(key)
        else {
            return;
        };
        match (owner, outcome) {
            (Owner::Header(group), Ok([length, _])) => {
                self.header_received(group, &payload.contents()[..length as usize])
            }
            (Owner::Group(group), Ok([length, _])) if job.is_receive() => {
                self.frame_received(group, payload.length, length)
            }
            (owner, outcome) => self.tell(owner, key, outcome.err()),
        }
        if let Job::AmFetch(Some(offer)) = job {
            self.release_offer(offer);
        }
    }

    pub(super) fn tell(&mut self, owner: Owner, key: Key, failure: Option<Error>) {
        match (owner, failure) {
            (Owner::User, Some(error)) => self.events.failed(key, &error),
            (Owner::User, None) => self.events.done(key, [0; 3]),
            (Owner::Header(group) | Owner::Group(group), failure) => {
                self.part_ended(group, failure)
            }
            (Owner::Inquiry, _) => self.answered(),
            (Owner::Errand(errand), failure) => self.errand_ended(errand, failure),
            (Owner::Nobody, _) => {}
        }
    }

    /// Asks for an operation to end early. Only what has not begun to move is withdrawn.
    pub fn cancel(&mut self, key: Key) {
        let cause = status::error(status::CANCELED, "the request was cancelled");
        self.withdraw(key, &cause, false);
        self.doom_if_stranded(key, &cause);
        self.settle();
    }

    /// Cancels the user's tag and stream receives, on one endpoint or on all.
    pub fn cancel_receives(&mut self, endpoint: Option<Id>) {
        for key in self.operations(|operation| {
            matches!(operation.job, Job::TagRecv { .. } | Job::StreamRecv { .. })
                && operation.owner == Owner::User
                && endpoint.is_none_or(|id| id == operation.endpoint)
        }) {
            self.cancel(key);
        }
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
                let status = unsafe {
                    (self.api.ucp_request_cancel)(self.raw, request);
                    (self.api.ucp_request_check_status)(request)
                };
                // One that could be cancelled had no message, and so no peer knows its buffer.
                operation.payload.exposed &= status == status::IN_PROGRESS;
                false
            }
            Job::TagRecv { tag, mask } => {
                self.tags.backlog.remove(key, tag, mask) || self.gates.release(lane, key)
            }
            Job::StreamRecv { filled } => {
                self.gates.release(lane, key)
                    || ((forced || filled == 0) && self.remove_reader(endpoint, key, forced))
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
