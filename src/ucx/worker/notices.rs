//! UCX's callbacks, and the mailbox where they leave what they were told.

use super::am::Message;
use super::senders::{Sender, Senders};
use crate::Error;
use crate::transport::{Context, Key};
use crate::ucx::status::{self, Status};
use crate::ucx::wire::control::Control;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::rc::Rc;
use ucx1_sys::{ucp_conn_request_h, ucp_ep_h, ucp_tag_recv_info_t};

/// How UCX ended an operation. A tag receive has a length and a tag.
#[derive(Clone, Copy)]
pub struct Ended {
    pub key: Key,
    pub status: Status,
    pub length: u64,
    pub tag: u64,
}

/// Anything rarer than an [`Ended`].
pub enum Notice {
    /// An operation ends for a reason of Pinion's own.
    Failed {
        key: Key,
        error: Error,
    },
    Broken {
        endpoint: ucp_ep_h,
        status: Status,
    },
    Connection {
        listener: super::Id,
        request: ucp_conn_request_h,
    },
    Message(Message),
    Barrier(*mut c_void),
    Control(Sender, Control),
    /// The first message has come from a peer that this side has no endpoint to.
    Stranger(Sender),
    /// A stranger's watch has taken stream bytes.
    Overheard,
    /// UCX has destroyed a stranger's endpoint.
    Gone(Sender),
    /// A put or get has named memory that is in no handle.
    Refused(Sender),
}

/// The part of a worker that its callbacks can reach. It stays put when the worker moves.
#[derive(Clone)]
pub struct Mailbox(Rc<Inbox>);

pub struct Inbox {
    ends: RefCell<VecDeque<Ended>>,
    notices: RefCell<VecDeque<Notice>>,
    pub senders: Senders,
    pub max_message_bytes: usize,
    pub has_cuda: bool,
    /// Whether the user supplies the buffers of active messages.
    pub user_allocates: Cell<bool>,
}

impl Mailbox {
    pub fn new(max_message_bytes: usize, has_cuda: bool) -> Self {
        Self(Rc::new(Inbox {
            ends: RefCell::default(),
            notices: RefCell::default(),
            senders: Senders::default(),
            max_message_bytes,
            has_cuda,
            user_allocates: Cell::new(false),
        }))
    }

    /// What to give UCX as a callback's argument.
    pub fn argument(&self) -> *mut c_void {
        Rc::as_ptr(&self.0) as *mut c_void
    }
}

impl std::ops::Deref for Mailbox {
    type Target = Inbox;

    #[inline]
    fn deref(&self) -> &Inbox {
        &self.0
    }
}

impl Inbox {
    /// # Safety
    /// `argument` must come from a live [`Mailbox`], whose worker this thread is inside.
    #[inline]
    pub unsafe fn of<'a>(argument: *const c_void) -> &'a Self {
        // SAFETY: the caller vouches for it.
        unsafe { &*argument.cast() }
    }

    #[inline]
    pub fn push(&self, notice: Notice) {
        self.notices.borrow_mut().push_back(notice);
    }

    #[inline]
    pub fn pop(&self) -> Option<Notice> {
        self.notices.borrow_mut().pop_front()
    }

    #[inline(always)]
    pub fn end(&self, key: Key, status: Status, length: u64, tag: u64) {
        self.ends.borrow_mut().push_back(Ended {
            key,
            status,
            length,
            tag,
        });
    }

    #[inline(always)]
    pub fn pop_end(&self) -> Option<Ended> {
        self.ends.borrow_mut().pop_front()
    }

    #[inline(always)]
    pub fn has_notices(&self) -> bool {
        !self.notices.borrow().is_empty()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ends.borrow().is_empty() && !self.has_notices()
    }
}

/// # Safety
/// `context` must be from the request table of the worker that this thread is inside.
#[inline]
unsafe fn ended(context: *mut c_void, status: Status, [length, tag]: [u64; 2]) {
    // SAFETY: the table outlives the UCX worker, and its owner is the mailbox.
    unsafe {
        let context = &*context.cast::<Context>();
        Inbox::of(context.owner).end(context.key, status, length, tag);
    }
}

pub unsafe extern "C" fn on_sent(_request: *mut c_void, status: Status, context: *mut c_void) {
    // SAFETY: UCX passes the request's user data, from inside a call on its worker.
    unsafe { ended(context, status, [0; 2]) }
}

pub unsafe extern "C" fn on_tag(
    _request: *mut c_void,
    status: Status,
    info: *const ucp_tag_recv_info_t,
    context: *mut c_void,
) {
    // SAFETY: as in `on_sent`; a receive that has matched has its information.
    unsafe {
        let matched = status == status::OK || status == status::TRUNCATED;
        let info = info.as_ref().filter(|_| matched);
        ended(
            context,
            status,
            info.map_or([0; 2], |info| [info.length, info.sender_tag]),
        );
    }
}

pub unsafe extern "C" fn on_fetched(
    _request: *mut c_void,
    status: Status,
    _length: usize,
    context: *mut c_void,
) {
    // SAFETY: as in `on_sent`.
    unsafe { ended(context, status, [0; 2]) }
}

pub unsafe extern "C" fn on_broken(mailbox: *mut c_void, endpoint: ucp_ep_h, status: Status) {
    // SAFETY: UCX passes the handler's argument, from inside a call on its worker.
    unsafe { Inbox::of(mailbox) }.push(Notice::Broken { endpoint, status });
}

/// # Safety
/// The arguments must be a worker's mailbox and a live endpoint, from inside that worker.
pub unsafe fn on_refused(mailbox: *mut c_void, endpoint: ucp_ep_h) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let inbox = Inbox::of(mailbox);
        inbox.push(Notice::Refused(inbox.identify(endpoint)));
    }
}

/// Gives one of the callbacks above the bindings' type, which has an enum for the status.
macro_rules! callback {
    ($function:expr) => {
        // SAFETY: the two types differ only in that an enum stands for the integer of its size.
        unsafe {
            #[allow(clippy::missing_transmute_annotations)]
            std::mem::transmute($function as *const ())
        }
    };
}
pub(super) use callback;
