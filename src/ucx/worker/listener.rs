//! Listeners, and the connection requests that wait for an answer.

use super::endpoint::socket_address;
use super::notices::{Mailbox, Notice};
use super::{Id, Worker, event};
use crate::transport::Event;
use crate::ucx::api::{Zeroed, fields};
use crate::ucx::{repairs, status};
use crate::{Error, Result};
use slotmap::SlotMap;
use socket2::SockAddr;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::rc::Rc;
use ucx1_sys::*;

/// Connection requests past this many unanswered ones are rejected.
const MAX_UNANSWERED: usize = 16_384;

#[derive(Default)]
pub struct Listeners {
    listening: SlotMap<Id, Listener>,
    requests: SlotMap<Id, Request>,
}

struct Listener {
    raw: ucp_listener_h,
    argument: Rc<(Mailbox, Id)>,
}

struct Request {
    raw: ucp_conn_request_h,
    listener: Id,
    peer: String,
}

unsafe extern "C" fn on_request(request: ucp_conn_request_h, argument: *mut c_void) {
    // SAFETY: UCX passes the listener's argument, from inside a call on its worker.
    let (mailbox, listener) = unsafe { &*argument.cast::<(Mailbox, Id)>() };
    mailbox.push(Notice::Connection {
        listener: *listener,
        request,
    });
}

fn read_address(storage: sockaddr_storage) -> Option<SocketAddr> {
    // SAFETY: both are C's `sockaddr_storage`, and the family says which part of it counts.
    unsafe {
        SockAddr::new(
            std::mem::transmute::<sockaddr_storage, socket2::SockAddrStorage>(storage),
            size_of_val(&storage) as _,
        )
    }
    .as_socket()
}

impl Worker {
    /// Returns the listener and its port.
    pub fn listen(&mut self, address: SocketAddr) -> Result<(Id, u16)> {
        self.require(0)?;
        self.context.allow(address.ip())?;
        let listener = |id| Listener {
            raw: std::ptr::null_mut(),
            argument: Rc::new((self.mailbox.clone(), id)),
        };
        let id = self.listeners.listening.insert_with_key(listener);
        let listener = &mut self.listeners.listening[id];
        let socket = SockAddr::from(address);
        let params = ucp_listener_params_t {
            field_mask: fields!(ucp_listener_params_field: UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER),
            sockaddr: socket_address(&socket),
            conn_handler: ucp_listener_conn_handler_t {
                cb: Some(on_request),
                arg: Rc::as_ptr(&listener.argument) as _,
            },
            ..Zeroed::zeroed()
        };
        let field_mask = fields!(ucp_listener_attr_field: UCP_LISTENER_ATTR_FIELD_SOCKADDR);
        let mut attributes = ucp_listener_attr_t {
            field_mask,
            ..Zeroed::zeroed()
        };
        // SAFETY: the worker is open, and the argument lives as long as the listener.
        unsafe {
            let result = (self.api.ucp_listener_create)(self.raw, &params, &mut listener.raw);
            if result != status::OK {
                self.listeners.listening.remove(id);
                return Err(match result {
                    status::BUSY => status::error(
                        result,
                        format!("cannot listen on {address}: the port is in use"),
                    ),
                    _ => status::failure(result, format_args!("cannot listen on {address}")),
                });
            }
            (self.api.ucp_listener_query)(listener.raw, &mut attributes);
        }
        Ok((
            id,
            read_address(attributes.sockaddr).unwrap_or(address).port(),
        ))
    }

    /// Rejects its unanswered requests. Its endpoints carry on.
    pub fn close_listener(&mut self, id: Id) {
        let unanswered = self
            .listeners
            .requests
            .iter()
            .filter(|(_, request)| request.listener == id);
        for request in unanswered.map(|(request, _)| request).collect::<Vec<_>>() {
            self.reject(request);
        }
        if let Some(listener) = self.listeners.listening.remove(id) {
            // SAFETY: the listener is alive and has no request left, and no callback is running.
            unsafe { repairs::destroy_listener(listener.raw) };
        }
    }

    pub(super) fn close_listeners(&mut self) {
        for id in self.listeners.listening.keys().collect::<Vec<_>>() {
            self.close_listener(id);
        }
    }

    pub(super) fn connection_requested(&mut self, listener: Id, raw: ucp_conn_request_h) {
        let field_mask =
            fields!(ucp_conn_request_attr_field: UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR);
        let mut attributes = ucp_conn_request_attr_t {
            field_mask,
            ..Zeroed::zeroed()
        };
        // SAFETY: the request is unanswered.
        unsafe { (self.api.ucp_conn_request_query)(raw, &mut attributes) };
        let client = read_address(attributes.client_address).unwrap_or(([0; 4], 0).into());
        let request = self.listeners.requests.insert(Request {
            raw,
            listener,
            peer: client.to_string(),
        });
        if self.listeners.requests.len() > MAX_UNANSWERED {
            self.reject(request);
            return;
        }
        let values = [listener.bits(), request.bits(), client.port().into()];
        let host = match client {
            SocketAddr::V4(client) => client.ip().octets().to_vec(),
            SocketAddr::V6(client) => client.ip().octets().to_vec(),
        };
        self.events.push(
            Event {
                kind: event::CONNECTION,
                key: 0,
                values,
            },
            &host,
        );
    }

    pub fn accept(&mut self, request: Id, detect_failure: bool) -> Result<Id> {
        let request = self.listeners.requests.remove(request);
        let request = request.ok_or_else(|| {
            Error::state("the connection request has been answered, or its listener is closed")
        })?;
        let field_mask = fields!(ucp_ep_params_field: UCP_EP_PARAM_FIELD_CONN_REQUEST);
        let params = ucp_ep_params_t {
            field_mask,
            conn_request: request.raw,
            ..Zeroed::zeroed()
        };
        self.create_endpoint(params, request.peer, detect_failure)
    }

    /// Returns whether the request was still unanswered.
    pub fn reject(&mut self, request: Id) -> bool {
        let Some(request) = self.listeners.requests.remove(request) else {
            return false;
        };
        // SAFETY: the request is unanswered, and so its listener is alive.
        unsafe {
            (self.api.ucp_listener_reject)(
                self.listeners.listening[request.listener].raw,
                request.raw,
            )
        };
        true
    }
}
