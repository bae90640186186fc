//! The TCP connections that carry an endpoint's data.

use super::worker::Worker;
use super::{TCP_DESTROY, TCP_FAIL, TCP_OPTIONS};
use crate::ucx::status::{self, Status};
use rustix::net::sockopt;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::time::Duration;

const LANE: u16 = 1;
const DOOMED: u16 = 0x80;
const TO_ENDPOINT: u16 = 0x100;
const CONNECTING: u8 = 1;
/// A spare bit, since UCX clears the one above just before it frees a doomed connection.
const WAS_DOOMED: u16 = 0x8000;

/// The start of `uct_tcp_ep_t`.
#[repr(C)]
pub struct Connection {
    pub interface: *const Interface,
    _retries: u8,
    state: u8,
    _events: u16,
    pub flags: u16,
    _between: [u64; 8],
    /// How far its buffer of frames is filled, and how far UCX has acted on that.
    pub received: usize,
    pub consumed: usize,
}

/// The start of `uct_base_iface_t`.
#[repr(C)]
pub struct Interface {
    _base: [u8; 0x4c0],
    /// The argument of its error handler.
    pub owner: *const Worker,
}

/// UCX turns on TCP's keep-alives only at the end that connects, so the other never notices a cut
/// link while it waits. These are UCX's default times, which the end that connects then replaces.
pub unsafe extern "C" fn set_options(
    interface: usize,
    descriptor: c_int,
    nonblocking: c_int,
) -> Status {
    // SAFETY: UCX passes an open socket, and `apply` has recognized the build.
    unsafe {
        let socket = BorrowedFd::borrow_raw(descriptor);
        let enabled = sockopt::set_tcp_keepidle(socket, Duration::from_secs(10))
            .and(sockopt::set_tcp_keepintvl(socket, Duration::from_secs(2)))
            .and(sockopt::set_socket_keepalive(socket, true));
        if let Err(error) = enabled {
            tracing::debug!("a connection has no keep-alives: {error}");
        }
        TCP_OPTIONS.function::<unsafe extern "C" fn(usize, c_int, c_int) -> Status>()(
            interface,
            descriptor,
            nonblocking,
        )
    }
}

/// UCX marks a TCP connection as a lane only once it has begun to connect. If it fails within that
/// call, UCX takes it for one of its own and frees it later, while the endpoint goes on using it.
/// Here it fails as a lane instead, and is freed with its endpoint.
pub unsafe extern "C" fn destroy_connection(connection: *mut Connection) {
    // SAFETY: UCX passes a live connection from inside its worker, and `apply` has recognized the build.
    unsafe {
        let Connection { state, flags, .. } = *connection;
        // One that was refused outright never gets the mark.
        let is_lane = flags & LANE != 0 || (flags & TO_ENDPOINT != 0 && state == CONNECTING);
        if !is_lane || flags & (DOOMED | WAS_DOOMED) != WAS_DOOMED {
            return TCP_DESTROY.function::<unsafe extern "C" fn(_)>()(connection);
        }
        (*connection).flags = flags & !WAS_DOOMED | LANE;
        fail_connection(connection, status::CONNECTION_RESET.into());
    }
}

pub unsafe extern "C" fn fail_connection(connection: *mut Connection, status: c_int) {
    // SAFETY: as in `destroy_connection`.
    unsafe {
        if (*connection).flags & LANE == 0 {
            (*connection).flags |= WAS_DOOMED;
        }
        TCP_FAIL.function::<unsafe extern "C" fn(*mut Connection, c_int)>()(connection, status);
    }
}
