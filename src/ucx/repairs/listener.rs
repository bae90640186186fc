//! The sockets that a listener has accepted, until their requests are answered.

use super::worker::{Link, Worker, locked};
use super::{CLOSE_SOCKET, SOCKET_WRITABLE, UCT};
use crate::transport::loading;
use crate::ucx::api::api;
use crate::ucx::status::{self, Status};
use std::sync::atomic::Ordering::Relaxed;
use ucx1_sys::ucp_listener_h;

const ON_SERVER: u32 = 1;
const ACCEPTED: u32 = 4;
const REJECTED: u32 = 0x1_0000;

/// The start of `ucp_listener_t`. Its parts are `uct_listener_t`s, which start with their manager.
#[repr(C)]
struct Listener {
    worker: *mut Worker,
    parts: *const *const *mut Manager,
    _address: [u8; 128],
    count: u8,
}

/// `uct_tcp_sockcm_t`, or only the start of another kind of `uct_cm_t`.
#[repr(C)]
struct Manager {
    functions: usize,
    _between: [u8; 1336],
    /// The sockets whose requests have yet to come.
    silent: Link,
}

/// The start of `uct_tcp_sockcm_ep_t`.
#[repr(C)]
pub struct Socket {
    _base: [u8; 52],
    state: u32,
    listener: *const *mut Manager,
    link: Link,
}

/// An event for a closed socket can reach a new one with the same descriptor. UCX then takes its
/// empty answer for sent, and hands the request that follows to a callback that was never set.
pub unsafe extern "C" fn writable(socket: *mut Socket) -> Status {
    // SAFETY: UCX passes a live socket with its worker locked, and the build has been recognized.
    unsafe {
        if (*socket).state & (ON_SERVER | ACCEPTED | REJECTED) == ON_SERVER {
            return status::OK;
        }
        SOCKET_WRITABLE.function::<unsafe extern "C" fn(_) -> Status>()(socket)
    }
}

/// UCX would keep the sockets, and call through freed memory if a request then came on one.
///
/// # Safety
/// The listener must be alive, with every request answered, and this thread must have its worker,
/// from outside UCX.
pub unsafe fn destroy_listener(raw: ucp_listener_h) {
    let uct = UCT.load(Relaxed);
    // SAFETY: the caller vouches for the listener, and the layouts are used on the known build only.
    unsafe {
        if uct == 0 {
            return (api().ucp_listener_destroy)(raw);
        }
        let listener = raw.cast::<Listener>().read();
        locked(listener.worker, || {
            for part in std::slice::from_raw_parts(listener.parts, listener.count.into()) {
                // The other managers are in modules of their own.
                if loading::base_of((***part).functions) == Some(uct) {
                    close_silent_sockets(*part);
                }
            }
            (api().ucp_listener_destroy)(raw);
        });
    }
}

/// # Safety
/// The listener must be a live TCP one of the known build, and its worker locked.
unsafe fn close_silent_sockets(listener: *const *mut Manager) {
    // SAFETY: the caller vouches for the list, and each link is left before its socket is freed.
    unsafe {
        let head = &raw mut (**listener).silent;
        let mut link = (*head).next;
        while link != head {
            let socket = link
                .byte_sub(std::mem::offset_of!(Socket, link))
                .cast::<Socket>();
            link = (*link).next;
            if (*socket).listener == listener {
                CLOSE_SOCKET.function::<unsafe extern "C" fn(*mut Socket)>()(socket);
            }
        }
    }
}
