//! The puts and gets that a worker serves itself, for want of RDMA hardware.
//!
//! UCX copies to and from whatever address a peer names. Here, as hardware would, a worker refuses
//! memory that is not registered, and fails the endpoint.

use super::worker::{Endpoint, locked};
use super::{
    FAST_FORWARD, GET_ANSWER, MM_SEND, NO_TRANSPORTS, PUT_ANSWER, Place, SEND_WIREUP, SERVE_GET,
    SERVE_PUT, TCP_SEND,
};
use crate::ucx::status::Status;
use crate::ucx::{Context, MemoryHandle};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use ucx1_sys::{ucp_ep_h, ucp_worker_h};

const REQUEST_RELEASED: u32 = 2;
const NO_RESOURCE: isize = -2;
const GET_ANSWER_ID: u8 = 19;
const GET_ANSWER_HEADER: usize = 16;
const PUT_ANSWER_ID: u8 = 22;
const ENDPOINT_REMOVED: u8 = 5;

/// Pinion's workers, by address. Other users of the library have registrations of their own.
static GUARDS: Mutex<BTreeMap<usize, Guard>> = Mutex::new(BTreeMap::new());

type Report = unsafe fn(*mut c_void, ucp_ep_h);
type Handler<T> = unsafe extern "C" fn(usize, *const T, usize, c_uint) -> Status;
type Send = unsafe extern "C" fn(usize, u8, usize, *mut Request, c_uint) -> isize;

struct Guard {
    report: Report,
    argument: usize,
    lists_requests: bool,
    /// The endpoint of the last warning: each fragment of a put is refused by itself.
    warned_of: usize,
}

/// The start of `ucp_request_t`.
#[repr(C)]
pub struct Request {
    _status: u32,
    flags: u32,
    _ids: [u64; 2],
    endpoint: *mut Endpoint,
    buffer: usize,
    datatype: u64,
    /// What is left to send.
    length: usize,
    _before: [u64; 6],
    sent: usize,
    _after: [u64; 15],
    progress: usize,
}

const _: () = assert!(std::mem::offset_of!(Request, progress) == 0xe8);

/// `ucp_put_hdr_t`, which the data follows.
#[repr(C, packed)]
pub struct Put {
    address: usize,
    endpoint: u64,
    _memory_type: u32,
}

/// `ucp_get_req_hdr_t`.
#[repr(C, packed)]
struct Get {
    address: usize,
    length: usize,
    endpoint: u64,
    request: u64,
    memory_type: u32,
}

/// Has a worker serve [`MemoryHandle`]s alone, until [`unguard`].
///
/// # Safety
/// Until then, `report` must be sound to call with `argument` from inside the worker.
pub unsafe fn guard(
    worker: ucp_worker_h,
    context: &Context,
    report: Report,
    argument: *mut c_void,
) {
    let has = |key: &str, wanted| context.config.get(key).is_some_and(|value| value == wanted);
    let guard = Guard {
        report,
        argument: argument as usize,
        lists_requests: has("PROTO_INDIRECT_ID", "on") && has("PROTO_ENABLE", "y"),
        warned_of: 0,
    };
    GUARDS.lock().insert(worker as usize, guard);
}

pub fn unguard(worker: ucp_worker_h) {
    GUARDS.lock().remove(&(worker as usize));
}

/// Makes the peer's UCX fail its endpoint. One that connected by address would not see a close.
///
/// # Safety
/// A guard must have reported the endpoint, which must be alive. This thread must have its worker,
/// from outside UCX.
pub unsafe fn disown(raw: ucp_ep_h) {
    // SAFETY: only the known build has guards, and the caller vouches for the rest.
    unsafe {
        let send = SEND_WIREUP.function::<unsafe extern "C" fn(_, u8, usize, usize, u64, u64)>();
        locked((*raw.cast::<Endpoint>()).worker, || {
            send(raw, ENDPOINT_REMOVED, NO_TRANSPORTS.address(), 0, 0, 0)
        });
    }
}

/// Whether a worker is guarded, and has all its rendezvous in its table.
pub fn lists_its_requests(worker: usize) -> bool {
    GUARDS
        .lock()
        .get(&worker)
        .is_some_and(|it| it.lists_requests)
}

pub unsafe extern "C" fn serve_put(
    worker: usize,
    put: *const Put,
    length: usize,
    flags: c_uint,
) -> Status {
    // SAFETY: these are UCX's own arguments, and the build has been recognized.
    unsafe {
        let bytes = length.saturating_sub(size_of::<Put>());
        let held = MemoryHandle::covering((*put).address, bytes);
        if held.is_some() || bytes == 0 || !GUARDS.lock().contains_key(&worker) {
            return SERVE_PUT.function::<Handler<Put>>()(worker, put, length, flags);
        }
        // UCX finds the endpoint for a get of what no handle covers, whose answer is then refused.
        let get = Get {
            address: 0,
            length: 1,
            endpoint: (*put).endpoint,
            request: 0,
            memory_type: 0,
        };
        SERVE_GET.function::<Handler<Get>>()(worker, &get, size_of::<Get>(), 0)
    }
}

pub unsafe extern "C" fn send_over_memory(
    lane: usize,
    id: u8,
    pack: usize,
    request: *mut Request,
    flags: c_uint,
) -> isize {
    // SAFETY: these are UCX's own arguments, and the build has been recognized.
    unsafe {
        match id {
            GET_ANSWER_ID => answer_get(MM_SEND, lane, pack, request),
            _ => MM_SEND.function::<Send>()(lane, id, pack, request, flags),
        }
    }
}

/// UCX aborts if the connection fails as it answers a put. The failure reaches the endpoint by
/// another way, so the answer passes for sent.
pub unsafe extern "C" fn send_over_tcp(
    lane: usize,
    id: u8,
    pack: usize,
    request: *mut Request,
    flags: c_uint,
) -> isize {
    // SAFETY: as in `send_over_memory`.
    unsafe {
        if id == GET_ANSWER_ID {
            return answer_get(TCP_SEND, lane, pack, request);
        }
        match TCP_SEND.function::<Send>()(lane, id, pack, request, flags) {
            sent if id == PUT_ANSWER_ID && sent != NO_RESOURCE => sent.max(0),
            sent => sent,
        }
    }
}

/// Sends the next fragment. UCX aborts on an error here too, so an answer that is refused, or whose
/// connection has failed, passes for sent in full.
///
/// # Safety
/// `send` must be the lane's function, and the rest what UCX passes it for the answer to a get.
#[inline(never)]
unsafe fn answer_get(send: Place, lane: usize, pack: usize, request: *mut Request) -> isize {
    // SAFETY: the caller vouches for it, and `held` keeps the memory for the copy.
    unsafe {
        let Request {
            endpoint,
            buffer,
            length,
            sent,
            ..
        } = *request;
        let whole = (GET_ANSWER_HEADER + length) as isize;
        let held = MemoryHandle::covering(buffer.wrapping_add(sent), length);
        if held.is_none() && length != 0 && refuse(endpoint) {
            return whole;
        }
        match send.function::<Send>()(lane, GET_ANSWER_ID, pack, request, 0) {
            packed @ (0.. | NO_RESOURCE) => packed,
            _ => whole,
        }
    }
}

/// Reports an endpoint and returns true, if its worker is Pinion's.
///
/// # Safety
/// The endpoint must be alive, and this thread inside its worker.
#[cold]
unsafe fn refuse(endpoint: *mut Endpoint) -> bool {
    let mut guards = GUARDS.lock();
    // SAFETY: the caller vouches for the endpoint.
    let Some(guard) = guards.get_mut(&(unsafe { (*endpoint).worker } as usize)) else {
        return false;
    };
    if std::mem::replace(&mut guard.warned_of, endpoint as usize) != endpoint as usize {
        tracing::warn!("refused a peer's put or get: it names memory whose handle is closed");
    }
    // SAFETY: the caller of `guard` vouches for it.
    unsafe { (guard.report)(guard.argument as _, endpoint.cast()) };
    true
}

/// UCX leaves the data type of its answers to puts and gets unset. When it drops one that waits for
/// a dead peer, it may take that for a gather list and free a wild pointer; and it leaks the rest.
pub unsafe extern "C" fn fast_forward(request: *mut Request, status: c_int) {
    // SAFETY: UCX passes a request that is this thread's, and the build has been recognized.
    unsafe {
        if [PUT_ANSWER.address(), GET_ANSWER.address()].contains(&(*request).progress) {
            (*request).datatype = ucx1_sys::ucp_dt_make_contig(1);
            (*request).flags |= REQUEST_RELEASED;
        }
        FAST_FORWARD.function::<unsafe extern "C" fn(*mut Request, c_int)>()(request, status);
    }
}
