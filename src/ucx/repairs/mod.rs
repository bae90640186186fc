//! Repairs the faults with which the jar's UCX would crash or hang when a peer dies or something
//! closes. No setting and no call avoids them, so some of its function pointers are replaced.
//!
//! That takes UCX's private layouts, and so it is done to one build alone, which is recognized by
//! where its functions and the pointers to them lie. A new build needs new offsets, or none:
//! `RepairsTest` and the soak tests show which.

mod copies;
mod listener;
mod queue;
mod worker;

pub use listener::destroy_listener;
pub use worker::{Grace, may_be_destroyed};

use super::status::{self, Status};
use crate::transport::loading;
use rustix::net::sockopt;
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

/// Where UCX's libraries are loaded, or 0 if they are not the known build.
static UCS: AtomicUsize = AtomicUsize::new(0);
static UCT: AtomicUsize = AtomicUsize::new(0);
static UCP: AtomicUsize = AtomicUsize::new(0);

/// A function or variable of the known build: its library, and its offset there.
#[derive(Clone, Copy)]
struct Place(&'static AtomicUsize, usize);

const END_GROUP: Place = Place(&UCS, 0x276d0);
const PURGE_GROUP: Place = Place(&UCS, 0x277a0);
const MM_FLUSH: Place = Place(&UCT, 0x1cbf0);
const MM_PROGRESS: Place = Place(&UCT, 0x1a6e0);
const MM_CHECK: Place = Place(&UCT, 0x1cc60);
const CLOSE_SOCKET: Place = Place(&UCT, 0x2a060);
const SOCKET_WRITABLE: Place = Place(&UCT, 0x2a5e0);
const TCP_OPTIONS: Place = Place(&UCT, 0x26a50);
const TCP_DESTROY: Place = Place(&UCT, 0x217d0);
const TCP_SEND: Place = Place(&UCT, 0x242b0);
const TCP_FAIL: Place = Place(&UCT, 0x21bb0);
const FAST_FORWARD: Place = Place(&UCP, 0x4eb80);
const PUT_ANSWER: Place = Place(&UCP, 0x802f0);
const GET_ANSWER: Place = Place(&UCP, 0x80560);
const LEAVE_KEEPALIVE: Place = Place(&UCP, 0x5aa10);
const DELETE_ENDPOINT: Place = Place(&UCP, 0x3c530);
const REPLAY: Place = Place(&UCP, 0xcd8d0);
const FAIL_REQUEST: Place = Place(&UCP, 0x39770);
const INVALIDATE: Place = Place(&UCP, 0x4d560);
const WIREUP_CHECK: Place = Place(&UCP, 0xcabb0);

const REQUEST_RELEASED: u32 = 2;
const NO_RESOURCE: isize = -2;
const GET_ANSWER_ID: u8 = 19;
const GET_ANSWER_HEADER: usize = 16;
const PUT_ANSWER_ID: u8 = 22;
const TCP_LANE: u16 = 1;
const TCP_DOOMED: u16 = 0x80;
const TCP_TO_ENDPOINT: u16 = 0x100;
const TCP_CONNECTING: u8 = 1;
/// A spare bit, since UCX clears the one above just before it frees a doomed connection.
const TCP_WAS_DOOMED: u16 = 0x8000;

type LaneFunction<T> = unsafe extern "C" fn(*mut T, c_uint, *mut c_void) -> Status;

impl Place {
    #[inline(always)]
    fn address(self) -> usize {
        self.0.load(Relaxed) + self.1
    }

    /// # Safety
    /// The build must be the known one, and `F` a pointer to the type of the function here.
    #[inline(always)]
    unsafe fn function<F>(self) -> F {
        // SAFETY: the caller vouches for it.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}

/// The start of `ucp_request_t`.
#[repr(C)]
struct Request {
    _status: u32,
    flags: u32,
    _between: [u64; 4],
    datatype: u64,
    length: usize,
    _state: [u64; 22],
    progress: usize,
}

/// The start of `uct_tcp_ep_t`.
#[repr(C)]
struct Connection {
    _interface: usize,
    _retries: u8,
    state: u8,
    _events: u16,
    flags: u16,
}

/// The start of `ucp_wireup_ep_t`, which stands in for a lane until the peer has answered.
#[repr(C)]
struct Wireup {
    _base: [usize; 3],
    /// A `uct_ep_t`, which starts with its interface, which starts with its functions.
    lane: *mut *const [usize; 29],
}

/// Returns whether `library` is the build that can be repaired. Workers made before keep the faults.
///
/// # Safety
/// `library` must be libucp, and stay loaded.
pub unsafe fn apply(library: &libloading::Library) -> bool {
    let base = |name: &str, Place(_, offset)| {
        // SAFETY: only the function's address is taken.
        let address = *unsafe { library.get::<usize>(name) }.ok()?;
        loading::base_of(address).filter(|base| address - base == offset)
    };
    let (Some(ucs), Some(uct), Some(_), Some(ucp)) = (
        base("ucs_arbiter_group_purge", PURGE_GROUP),
        base("uct_mm_ep_flush", MM_FLUSH),
        base("uct_tcp_sockcm_close_ep", CLOSE_SOCKET),
        base("ucp_request_send_state_ff", FAST_FORWARD),
    ) else {
        return false;
    };
    let replacements = [
        (uct + 0x3b490, uct + MM_FLUSH.1, queue::flush as *const ()),
        (uct + 0x3b510, uct + MM_PROGRESS.1, queue::progress as _),
        (uct + 0x3a420, uct + TCP_DESTROY.1, destroy_connection as _),
        (uct + 0x3a998, uct + TCP_FAIL.1, fail_connection as _),
        (uct + 0x3d0e0, uct + TCP_SEND.1, send_over_tcp as _),
        (
            uct + 0x3a5b8,
            uct + SOCKET_WRITABLE.1,
            listener::writable as _,
        ),
        (uct + 0x3a270, ucs + END_GROUP.1, copies::drop_queued as _),
        (uct + 0x3a850, uct + TCP_OPTIONS.1, set_options as _),
        (ucp + 0x10_2350, ucp + FAST_FORWARD.1, fast_forward as _),
        (
            ucp + 0x10_24e8,
            ucp + LEAVE_KEEPALIVE.1,
            worker::leave_keepalive as _,
        ),
        (ucp + 0x10_20c8, ucp + REPLAY.1, worker::replay as _),
        (ucp + 0x10_2640, ucp + INVALIDATE.1, invalidate as _),
        (ucp + 0x10_88a0, ucp + WIREUP_CHECK.1, check_wireup as _),
    ];
    // SAFETY: libraries with that much code in the same places have aligned, writable data at these.
    let pointer = |at: usize| unsafe { &*(at as *const AtomicUsize) };
    let known = replacements
        .iter()
        .all(|(at, original, _)| pointer(*at).load(Relaxed) == *original);
    if !known {
        return false;
    }
    UCS.store(ucs, Relaxed);
    UCT.store(uct, Relaxed);
    UCP.store(ucp, Relaxed);
    for (at, _, replacement) in replacements {
        pointer(at).store(replacement as _, Release);
    }
    true
}

/// UCX turns on TCP's keep-alives only at the end that connects, so the other never notices a cut
/// link while it waits. These are UCX's default times, which the end that connects then replaces.
unsafe extern "C" fn set_options(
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
unsafe extern "C" fn destroy_connection(connection: *mut Connection) {
    // SAFETY: UCX passes a live connection from inside its worker, and `apply` has recognized the build.
    unsafe {
        let Connection { state, flags, .. } = *connection;
        // One that was refused outright never gets the mark.
        let is_lane =
            flags & TCP_LANE != 0 || (flags & TCP_TO_ENDPOINT != 0 && state == TCP_CONNECTING);
        if !is_lane || flags & (TCP_DOOMED | TCP_WAS_DOOMED) != TCP_WAS_DOOMED {
            return TCP_DESTROY.function::<unsafe extern "C" fn(_)>()(connection);
        }
        (*connection).flags = flags & !TCP_WAS_DOOMED | TCP_LANE;
        fail_connection(connection, status::CONNECTION_RESET.into());
    }
}

unsafe extern "C" fn fail_connection(connection: *mut Connection, status: c_int) {
    // SAFETY: as in `destroy_connection`.
    unsafe {
        if (*connection).flags & TCP_LANE == 0 {
            (*connection).flags |= TCP_WAS_DOOMED;
        }
        TCP_FAIL.function::<unsafe extern "C" fn(*mut Connection, c_int)>()(connection, status);
    }
}

/// UCX aborts if the connection fails as it answers a put or a get. The failure reaches the endpoint
/// by another way, so the answer passes for sent in full.
unsafe extern "C" fn send_over_tcp(
    connection: *mut Connection,
    id: u8,
    pack: usize,
    request: *mut Request,
    flags: c_uint,
) -> isize {
    // SAFETY: these are UCX's own arguments, and for an answer the fourth is its request.
    unsafe {
        let send = TCP_SEND
            .function::<unsafe extern "C" fn(_, u8, usize, *mut Request, c_uint) -> isize>();
        match (send(connection, id, pack, request, flags), id) {
            (sent @ (0.. | NO_RESOURCE), _) => sent,
            (_, PUT_ANSWER_ID) => 0,
            (_, GET_ANSWER_ID) => (GET_ANSWER_HEADER + (*request).length) as isize,
            (error, _) => error,
        }
    }
}

/// UCX leaves the data type of its answers to puts and gets unset. When it drops one that waits for
/// a dead peer, it may take that for a gather list and free a wild pointer; and it leaks the rest.
unsafe extern "C" fn fast_forward(request: *mut Request, status: c_int) {
    // SAFETY: UCX passes a request that is this thread's, and `apply` has recognized the build.
    unsafe {
        if [PUT_ANSWER.address(), GET_ANSWER.address()].contains(&(*request).progress) {
            (*request).datatype = ucx1_sys::ucp_dt_make_contig(1);
            (*request).flags |= REQUEST_RELEASED;
        }
        FAST_FORWARD.function::<unsafe extern "C" fn(*mut Request, c_int)>()(request, status);
    }
}

/// UCX ends an aborted send only once its registration has been revoked, which waits for all other
/// sends from that memory, and then goes on with the request even if its worker is gone. This build
/// has no transport that could revoke anything, so the send ends at once.
extern "C" fn invalidate(_request: *mut Request, _status: c_int) -> c_int {
    0
}

/// UCX's keep-alive passes over a shared-memory lane whose peer has yet to answer, and so never
/// misses one that dies first.
unsafe extern "C" fn check_wireup(wireup: *mut Wireup, flags: c_uint, done: *mut c_void) -> Status {
    // SAFETY: UCX passes a live stand-in from inside its worker, whose lane is null or alive, and
    // `apply` has recognized the build.
    unsafe {
        let lane = (*wireup).lane;
        if !lane.is_null() && (**lane).last() == Some(&MM_CHECK.address()) {
            MM_CHECK.function::<LaneFunction<_>>()(lane, flags, done);
            return status::OK;
        }
        WIREUP_CHECK.function::<LaneFunction<_>>()(wireup, flags, done)
    }
}
