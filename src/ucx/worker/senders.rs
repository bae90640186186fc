//! Tells the senders of active messages apart, from inside UCX's callbacks.
//!
//! UCX names a sender by the address of an endpoint. For a peer that has connected by worker
//! address, a stranger, it makes that endpoint by itself. Until this side connects back it may also
//! destroy it without a word, and reuse the address. The one thing that it does report is the end
//! of a pending stream receive, so each stranger has one posted, as a watch.

use super::notices::{Inbox, Notice, callback};
use crate::ucx::api::{RequestParam, Zeroed, api};
use crate::ucx::status::{self, Posted, Status};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use ucx1_sys::ucp_ep_h;
use ucx1_sys::ucp_op_attr_t::{UCP_OP_ATTR_FIELD_CALLBACK, UCP_OP_ATTR_FIELD_USER_DATA};

/// UCX's endpoint, which may be gone, and a number that no other endpoint of the worker ever has.
/// The number is 0 for a message that does not name its sender.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Sender {
    pub raw: ucp_ep_h,
    pub number: u64,
}

#[derive(Default)]
pub struct Senders {
    /// The number of each endpoint that UCX has, and whether it is a stranger's.
    live: RefCell<BTreeMap<ucp_ep_h, (u64, bool)>>,
    last: Cell<Sender>,
    count: Cell<u64>,
    /// The stream bytes that watches have taken, in order.
    pub overheard: RefCell<VecDeque<(Sender, Vec<u8>)>>,
}

struct Watch {
    inbox: *const Inbox,
    sender: Sender,
    bytes: [u8; 256],
}

impl Senders {
    /// Returns the endpoint's number, and whether it is new.
    fn enter(&self, raw: ucp_ep_h, stranger: bool) -> (Sender, bool) {
        let next = self.count.get() + 1;
        let mut live = self.live.borrow_mut();
        let (number, is_stranger) = live.entry(raw).or_insert((next, stranger));
        *is_stranger &= stranger;
        self.count.set(self.count.get().max(*number));
        let number = *number;
        (Sender { raw, number }, number == next)
    }

    /// Notes an endpoint that the user has asked for.
    pub fn introduce(&self, raw: ucp_ep_h) -> u64 {
        self.enter(raw, false).0.number
    }

    pub fn forget(&self, raw: ucp_ep_h) {
        self.live.borrow_mut().remove(&raw);
        self.last.take();
    }

    /// Whether UCX still has its endpoint.
    pub fn is_live(&self, sender: Sender) -> bool {
        self.live
            .borrow()
            .get(&sender.raw)
            .is_some_and(|(number, _)| *number == sender.number)
    }

    pub fn is_stranger(&self, sender: Sender) -> bool {
        self.live.borrow().get(&sender.raw) == Some(&(sender.number, true))
    }
}

impl Inbox {
    /// # Safety
    /// `raw` must be null, or an endpoint of this worker that UCX has just passed to a handler.
    #[inline]
    pub unsafe fn identify(&self, raw: ucp_ep_h) -> Sender {
        let last = self.senders.last.get();
        if raw == last.raw {
            return last;
        }
        if raw.is_null() {
            return Sender::default();
        }
        let (sender, new) = self.senders.enter(raw, true);
        self.senders.last.set(sender);
        if new {
            self.push(Notice::Stranger(sender));
            // SAFETY: the caller vouches for it.
            unsafe { self.watch(sender) };
        }
        sender
    }

    fn overhear(&self, sender: Sender, bytes: &[u8]) {
        let mut overheard = self.senders.overheard.borrow_mut();
        match overheard.back_mut() {
            Some((last, earlier)) if *last == sender => earlier.extend(bytes),
            _ => {
                overheard.push_back((sender, bytes.to_vec()));
                self.push(Notice::Overheard);
            }
        }
    }

    /// # Safety
    /// The sender's endpoint must be alive.
    #[cold]
    unsafe fn watch(&self, sender: Sender) {
        // SAFETY: the caller vouches for it.
        unsafe { super::stream::drain(api(), sender.raw, |bytes| self.overhear(sender, bytes)) };
        let watch = Box::into_raw(Box::new(Watch {
            inbox: self,
            sender,
            bytes: [0; _],
        }));
        let mut param = RequestParam::zeroed();
        param.base.op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK as u32 | UCP_OP_ATTR_FIELD_USER_DATA as u32;
        param.base.cb.recv_stream = callback!(on_watch);
        param.base.user_data = watch.cast();
        // SAFETY: every context has streams. With nothing to read, the receive stays pending and
        // its callback gets the watch, or else it has failed and the watch is still owned here.
        unsafe {
            let (bytes, mut length) = (&raw mut (*watch).bytes, 0);
            let room = (*bytes).len();
            let pointer =
                (api().ucp_stream_recv_nbx)(sender.raw, bytes.cast(), room, &mut length, &param);
            if let Posted::Ended(_) = pointer.into() {
                drop(Box::from_raw(watch));
                self.lose(sender);
            }
        }
    }

    pub fn lose(&self, stranger: Sender) {
        self.senders.forget(stranger.raw);
        self.push(Notice::Gone(stranger));
    }
}

unsafe extern "C" fn on_watch(
    request: *mut c_void,
    status: Status,
    length: usize,
    watch: *mut c_void,
) {
    // SAFETY: UCX hands the watch back once, while its endpoint and the worker's inbox are alive.
    unsafe {
        let watch = Box::from_raw(watch.cast::<Watch>());
        let (inbox, sender) = (&*watch.inbox, watch.sender);
        if status == status::OK {
            inbox.overhear(sender, &watch.bytes[..length]);
        }
        match (inbox.senders.is_stranger(sender), status) {
            (true, status::OK) => inbox.watch(sender),
            (true, _) => inbox.lose(sender),
            (false, _) => {}
        }
        (api().ucp_request_free)(request);
    }
}
