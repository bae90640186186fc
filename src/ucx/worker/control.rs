//! Pinion's own messages between workers.

use super::am::{bytes, is_rendezvous, reply_endpoint};
use super::notices::{Inbox, Notice};
use super::operation::{Job, Operation, Owner};
use super::senders::Sender;
use super::{Id, Worker};
use crate::ucx::Payload;
use crate::ucx::status::{self, Status};
use crate::ucx::wire::control::Control;
use std::ffi::c_void;
use ucx1_sys::ucp_am_recv_param_t;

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

impl Worker {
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
            (Control::Farewell, Some(id)) => self.broken(id, status::CONNECTION_RESET),
            _ => {}
        }
    }
}
