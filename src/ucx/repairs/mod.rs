//! Repairs the faults with which the jar's UCX would crash or hang when a peer dies or something
//! closes. No setting and no call avoids them, so some of its function pointers are replaced.
//!
//! That takes UCX's private layouts, and so it is done to one build alone, which is recognized by
//! where its functions and the pointers to them lie. A new build needs new offsets, or none:
//! `RepairsTest`, `SuddenCloseTest` and the soak tests show which.

mod copies;
mod fragments;
mod listener;
mod queue;
mod rma;
mod tcp;
mod tcp_puts;
mod worker;

pub use fragments::{Fragments, last_copy};
pub use listener::destroy_listener;
pub use rma::{disown, guard, unguard};
pub use worker::{Grace, may_be_destroyed};

use super::status::{self, Status};
use crate::transport::loading;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// Where UCX's libraries are loaded, or 0 if they are not the known build.
static UCS: AtomicUsize = AtomicUsize::new(0);
static UCT: AtomicUsize = AtomicUsize::new(0);
static UCP: AtomicUsize = AtomicUsize::new(0);

/// A function or variable of the known build: its library, and its offset there.
#[derive(Clone, Copy)]
struct Place(&'static AtomicUsize, usize);

const END_GROUP: Place = Place(&UCS, 0x276d0);
const PURGE_GROUP: Place = Place(&UCS, 0x277a0);
const READ_SOCKET: Place = Place(&UCS, 0x4ab40);
const MM_FLUSH: Place = Place(&UCT, 0x1cbf0);
const MM_PROGRESS: Place = Place(&UCT, 0x1a6e0);
const MM_SEND: Place = Place(&UCT, 0x1c890);
const MM_CHECK: Place = Place(&UCT, 0x1cc60);
const CLOSE_SOCKET: Place = Place(&UCT, 0x2a060);
const SOCKET_WRITABLE: Place = Place(&UCT, 0x2a5e0);
const TCP_OPTIONS: Place = Place(&UCT, 0x26a50);
const TCP_DESTROY: Place = Place(&UCT, 0x217d0);
const READ_CONNECTION: Place = Place(&UCT, 0x22f40);
const TCP_SEND: Place = Place(&UCT, 0x242b0);
const TCP_FAIL: Place = Place(&UCT, 0x21bb0);
const FAST_FORWARD: Place = Place(&UCP, 0x4eb80);
const SERVE_PUT: Place = Place(&UCP, 0x81090);
const SERVE_GET: Place = Place(&UCP, 0x807d0);
const PUT_ANSWER: Place = Place(&UCP, 0x802f0);
const GET_ANSWER: Place = Place(&UCP, 0x80560);
const LEAVE_KEEPALIVE: Place = Place(&UCP, 0x5aa10);
const DELETE_ENDPOINT: Place = Place(&UCP, 0x3c530);
const UNMATCH: Place = Place(&UCP, 0xc3020);
const FAIL_LATER: Place = Place(&UCP, 0x3ccf0);
const REPLAY: Place = Place(&UCP, 0xcd8d0);
const FAIL_REQUEST: Place = Place(&UCP, 0x39770);
const INVALIDATE: Place = Place(&UCP, 0x4d560);
const SEND_WIREUP: Place = Place(&UCP, 0xcceb0);
const NO_TRANSPORTS: Place = Place(&UCP, 0xd75c0);
const WIREUP_CHECK: Place = Place(&UCP, 0xcabb0);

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
        (uct + 0x3b400, uct + MM_SEND.1, rma::send_over_memory as _),
        (
            uct + 0x3a420,
            uct + TCP_DESTROY.1,
            tcp::destroy_connection as _,
        ),
        (uct + 0x3a998, uct + TCP_FAIL.1, tcp::fail_connection as _),
        (uct + 0x3d0e0, uct + TCP_SEND.1, rma::send_over_tcp as _),
        (
            uct + 0x3a5b8,
            uct + SOCKET_WRITABLE.1,
            listener::writable as _,
        ),
        (uct + 0x3a270, ucs + END_GROUP.1, copies::drop_queued as _),
        (
            uct + 0x3a550,
            ucs + READ_SOCKET.1,
            tcp_puts::read_socket as _,
        ),
        (uct + 0x3a850, uct + TCP_OPTIONS.1, tcp::set_options as _),
        (
            ucp + 0x10_2350,
            ucp + FAST_FORWARD.1,
            rma::fast_forward as _,
        ),
        (
            ucp + 0x10_24e8,
            ucp + LEAVE_KEEPALIVE.1,
            worker::leave_keepalive as _,
        ),
        (ucp + 0x10_20c8, ucp + REPLAY.1, worker::replay as _),
        (ucp + 0x10_1330, ucp + FAIL_LATER.1, worker::fail_later as _),
        (ucp + 0x10_2640, ucp + INVALIDATE.1, invalidate as _),
        (ucp + 0x10_72e8, ucp + SERVE_PUT.1, rma::serve_put as _),
        (ucp + 0x10_88a0, ucp + WIREUP_CHECK.1, check_wireup as _),
    ];
    // One for each state in which a connection carries data, in a page that is read-only.
    let reader = tcp_puts::read_connection as *const ();
    let readers = [0x39be8, 0x39c18, 0x39c30, 0x39c48];
    let readers = readers.map(|at| (uct + at, uct + READ_CONNECTION.1, reader));
    let replacements = [
        replacements.as_slice(),
        &readers,
        &fragments::replacements(ucp),
    ]
    .concat();
    // SAFETY: the page has constants alone, which stay readable.
    let protect = |rights| unsafe { libc::mprotect((uct + 0x39000) as _, 0x1000, rights) == 0 };
    // SAFETY: libraries with that much code in the same places have aligned data at these.
    let pointer = |at: usize| unsafe { &*(at as *const AtomicUsize) };
    let known = replacements
        .iter()
        .all(|(at, original, _)| pointer(*at).load(Relaxed) == *original);
    if !known || !protect(libc::PROT_READ | libc::PROT_WRITE) {
        return false;
    }
    UCS.store(ucs, Relaxed);
    UCT.store(uct, Relaxed);
    UCP.store(ucp, Relaxed);
    for (at, _, replacement) in replacements {
        pointer(at).store(replacement as _, Release);
    }
    protect(libc::PROT_READ);
    true
}

/// UCX ends an aborted send only once its registration has been revoked, which waits for all other
/// sends from that memory, and then goes on with the request even if its worker is gone. This build
/// has no transport that could revoke anything, so the send ends at once.
extern "C" fn invalidate(_request: *mut c_void, _status: c_int) -> c_int {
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
