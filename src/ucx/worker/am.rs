//! Active messages.
//!
//! A small host message is copied into a pool buffer as it arrives. Any other becomes an offer,
//! which the keeper of the queue fetches into a buffer of its choice, when it has room.

use super::control::on_control;
use super::notices::{Inbox, Notice, callback};
use super::operation::Job;
use super::{Id, Worker, event};
use crate::handle::Handle;
use crate::memory::{self, Span};
use crate::transport::{Event, Key};
use crate::ucx::api::fields;
use crate::ucx::status::{self, Status};
use crate::ucx::wire::am::{self, Header};
use crate::ucx::wire::control;
use crate::ucx::{Payload, feature};
use crate::{Error, Result};
use std::borrow::Cow;
use std::ffi::c_void;
use ucx1_sys::ucp_am_recv_attr_t::*;
use ucx1_sys::{ucp_am_cb_flags, ucp_am_handler_param_t, ucp_am_recv_param_t, ucp_ep_h};

pub struct Message {
    /// The number of its sender, to which the user may have no endpoint yet.
    sender: u64,
    names_callback: bool,
    body: Result<(Label, Body)>,
}

/// The key, third value and payload of an `event::MESSAGE`.
struct Label(u32, u64, Vec<u8>);

enum Body {
    Buffer(Handle),
    Offer {
        source: Source,
        length: usize,
        flags: u64,
    },
}

pub enum Source {
    Copy(Vec<u8>),
    /// UCX's descriptor of data that is still with the sender.
    Rendezvous(*mut c_void),
}

pub struct Offer {
    pub source: Source,
    length: usize,
}

/// # Safety
/// The memory must be valid, unless the length is 0.
pub(super) unsafe fn bytes<'a>(address: *const c_void, length: usize) -> &'a [u8] {
    if length == 0 {
        &[]
    } else {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts(address.cast(), length) }
    }
}

#[inline]
pub(super) fn is_rendezvous(param: &ucp_am_recv_param_t) -> bool {
    param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV as u64 != 0
}

/// Null if the message does not name its sender.
#[inline]
pub(super) fn reply_endpoint(param: &ucp_am_recv_param_t) -> ucp_ep_h {
    let named = param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP as u64 != 0;
    if named {
        param.reply_ep
    } else {
        std::ptr::null_mut()
    }
}

unsafe extern "C" fn on_message(
    mailbox: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    length: usize,
    param: *const ucp_am_recv_param_t,
) -> Status {
    // SAFETY: UCX passes the handler's argument, and a header that is valid for this call.
    let (inbox, header, param) =
        unsafe { (Inbox::of(mailbox), bytes(header, header_length), &*param) };
    let (rendezvous, mut names_callback) = (is_rendezvous(param), false);
    let body = Header::decode(header).and_then(|header| {
        names_callback = header.callback.is_some();
        let limit = inbox.max_message_bytes;
        if length > limit || header_length > usize::from(u16::MAX) {
            let text = format!(
                "the peer announced an active message of {length} bytes; maxMessageBytes is {limit}"
            );
            return Err(status::error(status::EXCEEDS_LIMIT, text));
        }
        if rendezvous && header.device && !inbox.has_cuda {
            return Err(needs_cuda(length));
        }
        let offer = |source| Body::Offer {
            source,
            length,
            flags: u64::from(header.device)
                | u64::from(header.strict) << 1
                | u64::from(!rendezvous) << 2,
        };
        let body = if rendezvous {
            offer(Source::Rendezvous(data))
        } else {
            // SAFETY: an eager message is all here, in host memory.
            let data = unsafe { bytes(data, length) };
            let copied =
                (!header.device && !inbox.user_allocates.get()).then(|| copy_to_pool(data).ok());
            copied
                .flatten()
                .map_or_else(|| offer(Source::Copy(data.to_vec())), Body::Buffer)
        };
        let (owner, id) = header.callback.unwrap_or_default();
        let key = header.callback.map_or(0, |_| owner.len() as u32 + 1);
        Ok((Label(key, id, [owner, header.user].concat()), body))
    });
    let status = match &body {
        Ok(_) if rendezvous => status::IN_PROGRESS,
        Err(error) if rendezvous => error.code() as Status,
        _ => status::OK,
    };
    inbox.push(Notice::Message(Message {
        // SAFETY: UCX has just passed the endpoint.
        sender: unsafe { inbox.identify(reply_endpoint(param)) }.number,
        names_callback,
        body,
    }));
    status
}

/// UCX would find no protocol for such a rendezvous, and never end it.
pub(super) fn needs_cuda(length: usize) -> Error {
    let text = format!(
        "the peer sent {length} bytes from device memory, which UCX can receive only in a \
         context with CUDA support; the peer must copy them to the host first"
    );
    status::error(status::UNSUPPORTED, text)
}

fn copy_to_pool(data: &[u8]) -> Result<Handle> {
    let buffer = memory::allocate_message(data.len())?;
    Payload::source(Span::new(buffer, 0, data.len())?).write(0, data)?;
    Ok(buffer)
}

impl Worker {
    pub(super) fn install_message_handlers(&mut self) -> Result<()> {
        for (id, handler) in [
            (am::ID, on_message as *const ()),
            (control::ID, on_control as *const ()),
        ] {
            if id == am::ID && self.features & feature::AM == 0 {
                continue;
            }
            let param = ucp_am_handler_param_t {
                field_mask: fields!(ucp_am_handler_param_field: UCP_AM_HANDLER_PARAM_FIELD_ID
                    | UCP_AM_HANDLER_PARAM_FIELD_FLAGS | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG),
                id,
                flags: ucp_am_cb_flags::UCP_AM_FLAG_WHOLE_MSG.0,
                cb: callback!(handler),
                arg: self.mailbox.argument(),
            };
            // SAFETY: the worker is open, and its mailbox outlives it.
            let result = unsafe { (self.api.ucp_worker_set_am_recv_handler)(self.raw, &param) };
            status::check(result, "cannot receive active messages")?;
        }
        Ok(())
    }

    /// The header's memory kind is taken from the payload.
    #[inline(always)]
    pub fn am_send(
        &mut self,
        endpoint: Id,
        payload: Payload,
        header: Header,
    ) -> Result<Option<Key>> {
        self.require(feature::AM)?;
        let header = Header {
            device: payload.device,
            ..header
        };
        let header = if header == Header::default() {
            Cow::Borrowed(am::PLAIN)
        } else {
            header.encode()?.into()
        };
        self.usable(endpoint)?.needs_barrier = true;
        self.submit(Job::AmSend { header }, payload, endpoint)
    }

    /// Makes an offer of every message, so that the user's allocator can supply its buffer.
    pub fn offer_all_messages(&mut self, all: bool) {
        self.mailbox.user_allocates.set(all);
    }

    /// Tells the worker how much the delivered messages that nobody has claimed take up.
    pub fn set_unclaimed_messages(&mut self, bytes: usize) {
        self.unclaimed_messages = bytes;
    }

    /// Receives an offer into the start of `payload`. It fails if `endpoint` does.
    pub fn am_fetch(
        &mut self,
        endpoint: Option<Id>,
        offer: Id,
        mut payload: Payload,
    ) -> Result<Option<Key>> {
        self.require(feature::AM)?;
        self.context.memory_type(payload.device)?;
        let gone = || Error::state("the active message is gone");
        let (length, room) = (
            self.offers.get(offer).ok_or_else(gone)?.length,
            payload.length,
        );
        if length > room {
            return Err(Error::argument(format!(
                "the allocator returned {room} bytes for a message of {length}"
            )));
        }
        payload.length = length;
        let job = Job::AmFetch(self.offers.remove(offer));
        self.submit(job, payload, endpoint.unwrap_or_default())
    }

    pub fn am_decline(&mut self, offer: Id) {
        if let Some(offer) = self.offers.remove(offer) {
            self.release_offer(offer);
            self.settle();
        }
    }

    pub(super) fn release_offer(&mut self, offer: Offer) {
        if let Source::Rendezvous(descriptor) = offer.source {
            self.acknowledge(descriptor);
        }
    }

    /// Tells a rendezvous sender that its message is done with.
    pub(super) fn acknowledge(&mut self, descriptor: *mut c_void) {
        // SAFETY: a handler kept this descriptor, and it is used once.
        unsafe { (self.api.ucp_am_data_release)(self.raw, descriptor) };
    }

    pub(super) fn message_arrived(&mut self, message: Message) {
        let Message {
            sender,
            names_callback,
            body,
        } = message;
        if !names_callback {
            self.strangers.note_message(sender);
        }
        let (Label(key, callback, payload), body) = match body {
            Ok(parts) => parts,
            Err(error) => {
                return self.events.push_error(
                    event::REFUSED,
                    names_callback.into(),
                    sender,
                    &error,
                );
            }
        };
        let buffer = match body {
            Body::Buffer(buffer) => buffer,
            Body::Offer {
                source,
                length,
                flags,
            } => {
                let offer = self.offers.insert(Offer { source, length });
                self.events.push(
                    Event {
                        kind: event::OFFER,
                        key: 0,
                        values: [offer.bits(), length as u64, flags],
                    },
                    &[],
                );
                Handle::NONE
            }
        };
        self.events.push(
            Event {
                kind: event::MESSAGE,
                key,
                values: [sender, buffer.0 as u64, callback],
            },
            &payload,
        );
    }
}
