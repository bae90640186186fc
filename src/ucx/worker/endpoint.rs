//! Endpoints, and how they come to be.

use super::closing::Stage;
use super::notices::{self, callback};
use super::stream::Stream;
use super::{Id, Worker, bind_cuda, event};
use crate::ucx::api::{EndpointAttributes, FIELD_TRANSPORTS, Zeroed, api, fields, printed};
use crate::ucx::text::transports_in;
use crate::ucx::{Library, status, wire};
use crate::{Error, Result};
use socket2::SockAddr;
use std::ffi::CStr;
use std::net::SocketAddr;
use std::ptr::null_mut;
use std::rc::Weak;
use ucx1_sys::*;

/// UCX reads each transport's part of an address by its own size, whatever the address says.
const PADDING: usize = 512;

pub struct Endpoint {
    /// Null once the endpoint has ended.
    pub raw: ucp_ep_h,
    /// The peer, for messages.
    pub peer: String,
    /// The number by which events name it as a sender.
    pub sender: u64,
    pub by_address: bool,
    /// Whether this side has connected to a listener.
    pub dialed: bool,
    /// Whether it is known to have its final lanes.
    pub established: bool,
    pub detects_failure: bool,
    pub stage: Stage,
    /// Why nothing more can be sent.
    pub failure: Option<Error>,
    /// The operations that name this endpoint.
    pub pending: usize,
    pub has_sent: bool,
    /// Whether it has sent what a peer drops once it sees the disconnect.
    pub needs_barrier: bool,
    /// `Tags::rendezvous` when the endpoint was made.
    pub rendezvous: u64,
    pub stream: Stream,
    /// The transports that it had when it failed.
    pub last_transports: Vec<String>,
}

impl Endpoint {
    /// Whether its peer is sure to answer or else to be missed, unless it is stopped.
    pub fn is_monitored(&self) -> bool {
        self.detects_failure && self.failure.is_none() && matches!(self.stage, Stage::Open)
    }
}

pub(super) fn socket_address(address: &SockAddr) -> ucs_sock_addr_t {
    ucs_sock_addr_t {
        addr: address.as_ptr().cast(),
        addrlen: address.len(),
    }
}

impl Worker {
    /// Returns before the connection exists; a refusal shows as a failure of the endpoint.
    pub fn connect(&mut self, listener: SocketAddr, detect_failure: bool) -> Result<Id> {
        self.context.allow(listener.ip())?;
        let address = SockAddr::from(listener);
        let params = ucp_ep_params_t {
            field_mask: fields!(ucp_ep_params_field: UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS),
            flags: ucp_ep_params_flags_field::UCP_EP_PARAMS_FLAGS_CLIENT_SERVER.0,
            sockaddr: socket_address(&address),
            ..Zeroed::zeroed()
        };
        self.create_endpoint(params, listener.to_string(), detect_failure)
    }

    pub fn connect_to_worker(&mut self, address: &[u8], detect_failure: bool) -> Result<Id> {
        self.require(0)?;
        wire::address::check(address)?;
        let address = [address, &[0; PADDING]].concat();
        let params = ucp_ep_params_t {
            field_mask: fields!(ucp_ep_params_field: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS),
            address: address.as_ptr().cast(),
            ..Zeroed::zeroed()
        };
        let peer = "the peer worker";
        let made = self.create_raw(params, peer, detect_failure);
        if made
            .as_ref()
            .is_err_and(|error| error.code() == status::UNSUPPORTED.into())
        {
            // The peer has connected first, with the other choice of failure detection.
            self.give_up_strangers();
        }
        let number = made
            .as_ref()
            .map_or(0, |raw| self.mailbox.senders.introduce(*raw));
        let stranger = self
            .strangers
            .claim(wire::address::worker_id(&address), number);
        // What a peer has left behind can be received even if its process has ended.
        let raw = made.or_else(|error| stranger.as_ref().map(|_| null_mut()).ok_or(error))?;
        let id = self.add_endpoint(raw, peer.into(), detect_failure);
        let endpoint = &mut self.endpoints[id];
        endpoint.by_address = true;
        if let Some(stranger) = stranger {
            endpoint.sender = stranger.sender.number;
            let has_left = stranger.has_left();
            endpoint.stream.unread = stranger.stream.into();
            if raw.is_null() {
                let error = status::error(status::CONNECTION_RESET, "the peer has closed");
                self.events.push_error(event::BROKEN, 0, id.bits(), &error);
                endpoint.failure = Some(error);
            } else if has_left {
                self.broken(id, status::CONNECTION_RESET);
            }
        }
        // The peer may have connected first, and sent already.
        self.read_streams();
        self.settle();
        Ok(id)
    }

    pub(super) fn create_endpoint(
        &mut self,
        params: ucp_ep_params_t,
        peer: String,
        detects_failure: bool,
    ) -> Result<Id> {
        let raw = self.create_raw(params, &peer, detects_failure)?;
        let id = self.add_endpoint(raw, peer, detects_failure);
        self.endpoints[id].dialed = params.conn_request.is_null();
        self.settle();
        Ok(id)
    }

    fn create_raw(
        &mut self,
        mut params: ucp_ep_params_t,
        peer: &str,
        detects_failure: bool,
    ) -> Result<ucp_ep_h> {
        self.require(0)?;
        bind_cuda();
        params.field_mask |= fields!(ucp_ep_params_field: UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER);
        if detects_failure {
            params.err_mode = ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_PEER;
        }
        params.err_handler = ucp_err_handler_t {
            cb: callback!(notices::on_broken),
            arg: self.mailbox.argument(),
        };
        let mut raw = null_mut();
        // SAFETY: the worker is open, and callers keep what `params` points to alive.
        let result = unsafe { (self.api.ucp_ep_create)(self.raw, &params, &mut raw) };
        status::check(result, format_args!("cannot connect to {peer}"))?;
        Ok(raw)
    }

    fn add_endpoint(&mut self, raw: ucp_ep_h, peer: String, detects_failure: bool) -> Id {
        let id = self.endpoints.insert(Endpoint {
            raw,
            peer,
            sender: 0,
            by_address: false,
            dialed: false,
            established: false,
            detects_failure,
            stage: Stage::Open,
            failure: None,
            pending: 0,
            has_sent: false,
            needs_barrier: false,
            rendezvous: self.tags.rendezvous,
            stream: Stream::default(),
            last_transports: Vec::new(),
        });
        if !raw.is_null() {
            self.endpoints[id].sender = self.mailbox.senders.introduce(raw);
            self.by_handle.insert(raw as usize, id);
        }
        id
    }

    /// An endpoint that the user has not closed, though it may have failed.
    #[inline(always)]
    pub(super) fn usable(&mut self, id: Id) -> Result<&mut Endpoint> {
        let endpoint = self
            .endpoints
            .get_mut(id)
            .filter(|endpoint| matches!(endpoint.stage, Stage::Open));
        endpoint.ok_or_else(|| Error::state("the endpoint is closed"))
    }

    pub(super) fn connected(&mut self, id: Id) -> Result<ucp_ep_h> {
        let endpoint = self.usable(id)?;
        endpoint.failure.clone().map_or(Ok(endpoint.raw), Err)
    }

    /// The number by which `event::MESSAGE` names this endpoint as a sender.
    pub fn sender(&self, id: Id) -> u64 {
        self.endpoints.get(id).map_or(0, |endpoint| endpoint.sender)
    }

    /// UCX's description of the endpoint's lanes and protocols.
    pub fn endpoint_info(&mut self, id: Id) -> Result<String> {
        let raw = self.connected(id)?;
        // UCX crashes if it describes lanes that the listener has yet to answer for.
        if self.endpoints[id].dialed && !self.endpoints[id].established {
            self.await_connection(id, Weak::new());
            self.settle();
            if !self.endpoints[id].established {
                return Ok("the endpoint is connecting or busy; ask again after a flush".into());
            }
        }
        // SAFETY: the endpoint is alive.
        Ok(printed(|stream| unsafe {
            (self.api.ucp_ep_print_info)(raw, stream)
        }))
    }

    pub fn transports(&mut self, id: Id) -> Result<Vec<String>> {
        let library = self.context.library;
        let endpoint = self.usable(id)?;
        Ok(if endpoint.raw.is_null() {
            endpoint.last_transports.clone()
        } else {
            transports(library, endpoint.raw)
        })
    }
}

/// The distinct transports of the data lanes of an endpoint that has not been closed.
pub(super) fn transports(library: &Library, raw: ucp_ep_h) -> Vec<String> {
    if !library.is_at_least(14) {
        // SAFETY: the endpoint is alive.
        return transports_in(
            &printed(|stream| unsafe { (api().ucp_ep_print_info)(raw, stream) }),
            "lane[",
        );
    }
    let mut lanes = [[std::ptr::null(); 2]; 64];
    let mut attributes = EndpointAttributes::zeroed();
    attributes.base.field_mask = FIELD_TRANSPORTS;
    (attributes.lanes, attributes.count, attributes.stride) =
        (lanes.as_mut_ptr(), lanes.len() as _, size_of_val(&lanes[0]));
    // SAFETY: the endpoint is alive, and there is room for as many lanes as `count` says.
    unsafe { (api().ucp_ep_query)(raw, &mut attributes) };
    let mut names = Vec::new();
    for lane in lanes
        .iter()
        .filter(|lane| lane.iter().all(|name| !name.is_null()))
    {
        // SAFETY: both are C strings that live as long as the context.
        let names_of_lane = unsafe { lane.map(|name| CStr::from_ptr(name)) };
        let [name, device] = names_of_lane.map(|name| name.to_string_lossy().into_owned());
        // The connection manager's lane has no device.
        if device != "<unknown>" && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}
