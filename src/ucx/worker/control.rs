//! Pinion's own messages between workers.

use super::am::{bytes, is_rendezvous, reply_endpoint};
use super::closing::Stage;
use super::notices::{Inbox, Notice, callback};
use super::operation::{Job, Operation, Owner};
use super::senders::Sender;
use super::{Id, Worker};
use crate::ucx::Payload;
use crate::ucx::api::{RequestParam, Zeroed, api};
use crate::ucx::status::{self, Posted, Status};
use crate::ucx::wire::control::{self, Control};
use std::ffi::c_void;
use ucx1_sys::ucp_op_attr_t::*;
use ucx1_sys::{ucp_am_recv_param_t, ucp_send_am_flags};

pub(super) unsafe extern "C" fn on_control(
    mailbox: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    _length: usize,
    param: *const ucp_am_recv_param_t,
) -> Status {
    // SAFETY: UCX passes the handler's argument, and a header and parameters that are valid now.
    unsafe {
        let (inbox, param) = (Inbox::of(mailbox), &*param);
        if let Some(control) = Control::decode(bytes(header, header_length)) {
            inbox.push(Notice::Control(
                inbox.identify(reply_endpoint(param)),
                control,
            ));
        }
        if !is_rendezvous(param) {
            return status::OK;
        }
        inbox.push(Notice::Barrier(data));
    }
    status::IN_PROGRESS
}

unsafe extern "C" fn on_replied(request: *mut c_void, _status: Status, header: *mut c_void) {
    // SAFETY: UCX hands the boxed header back once, with its request complete.
    unsafe {
        drop(Box::from_raw(header.cast::<Vec<u8>>()));
        (api().ucp_request_free)(request);
    }
}

impl Worker {
    /// Sends to a peer that the user may have no endpoint to. Nobody hears of the end.
    pub(super) fn reply(&mut self, to: Sender, control: Control) {
        if !self.mailbox.senders.is_live(to) {
            return;
        }
        let header = Box::into_raw(Box::new(control.encode()));
        let mut param = RequestParam::zeroed();
        param.base.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK as u32
            | UCP_OP_ATTR_FIELD_USER_DATA as u32
            | UCP_OP_ATTR_FIELD_FLAGS as u32;
        param.base.flags = ucp_send_am_flags::UCP_AM_SEND_FLAG_REPLY.0;
        param.base.cb.send = callback!(on_replied);
        param.base.user_data = header.cast();
        // SAFETY: the endpoint is alive, and the header is freed only once UCX is done with it.
        unsafe {
            let (bytes, length) = ((*header).as_ptr(), (*header).len());
            let sent = (self.api.ucp_am_send_nbx)(to.raw, control::ID, bytes, length, 0, 0, &param);
            if let Posted::Ended(_) = sent.into() {
                drop(Box::from_raw(header));
            }
        }
    }

    pub(super) fn send_control(&mut self, id: Id, control: Control, owner: Owner) {
        let job = Job::Control {
            header: control.encode().into(),
            answered: control.is_answered(),
        };
        // A rendezvous needs something to offer.
        let payload = Payload::bytes(vec![0]);
        let key = self.insert(Operation::new(job, payload, id).owned_by(owner));
        self.launch(key);
    }

    pub(super) fn control_arrived(&mut self, sender: Sender, control: Control) {
        match (control, self.endpoint_of(sender)) {
            (Control::Closing(worker), None) => self.strangers.note_closing(sender, worker),
            (Control::Farewell, Some(id))
                if !matches!(self.endpoints[id].stage, Stage::Leaving(_)) =>
            {
                self.broken(id, status::CONNECTION_RESET)
            }
            (Control::Farewell, None) => self.dismiss(sender, false),
            (Control::Borrow(handle), _) => self.lend(sender, handle),
            (Control::Recall(handle), Some(id)) => self.recalled(id, handle),
            (Control::Return(handle), _) => self.returned(sender, handle),
            _ => {}
        }
    }
}
