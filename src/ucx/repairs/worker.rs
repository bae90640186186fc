//! The places where a worker would use an endpoint or a lane that is gone.

use super::tcp_puts::Requests;
use super::{DELETE_ENDPOINT, FAIL_LATER, FAIL_REQUEST, LEAVE_KEEPALIVE, REPLAY, UCP, UNMATCH};
use crate::ucx::status;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use ucx1_sys::ucp_ep_h;

const MUTEX_MODE: u32 = 2;
const NO_CONFIGURATION: u16 = u16::MAX;

/// The start of `ucp_worker_t`, with the recursive lock that keeps UCX's own thread out of it.
#[repr(C)]
pub struct Worker {
    _flags: u64,
    lock: libc::pthread_spinlock_t,
    depth: i32,
    owner: AtomicUsize,
    _rest_of_mutex: [u8; 24],
    mode: u32,
    _before: [u8; 1460],
    /// Those that a peer knows by an id.
    pub requests: Requests,
    _after: [u8; 88],
    /// Where the round of keep-alives goes on.
    keepalive: *mut Link,
}

const _: () = assert!(std::mem::offset_of!(Worker, requests) == 0x5e8);
const _: () = assert!(std::mem::offset_of!(Worker, keepalive) == 0x668);

/// `ucs_list_link_t`.
#[repr(C)]
pub struct Link {
    _previous: *mut Link,
    pub next: *mut Link,
}

/// `ucp_ep_t`.
#[repr(C)]
pub struct Endpoint {
    pub worker: *mut Worker,
    configuration: u16,
    _between: [u8; 4],
    references: u8,
    message_lane: u8,
    lanes: [usize; 5],
    extension: *mut Extension,
}

/// The start of `ucp_ep_ext_t`.
#[repr(C)]
struct Extension {
    _before: [usize; 2],
    link: Link,
}

/// UCX moves a paused round of keep-alives past an endpoint that goes, but only if that one has
/// keep-alives itself. One made through a listener has none.
pub unsafe extern "C" fn leave_keepalive(endpoint: *mut Endpoint) {
    // SAFETY: UCX passes a live endpoint with its worker locked, and the build has been recognized.
    unsafe {
        LEAVE_KEEPALIVE.function::<unsafe extern "C" fn(_)>()(endpoint);
        let (worker, link) = ((*endpoint).worker, &raw mut (*(*endpoint).extension).link);
        if (*worker).keepalive == link {
            (*worker).keepalive = (*link).next;
        }
    }
}

/// `ucs_queue_head_t`. Each element starts with a pointer to the next.
#[repr(C)]
pub struct Queue {
    first: *mut usize,
    last: *mut usize,
}

/// UCX sends an endpoint's waiting requests once it has made the lanes, and also if it has failed to.
pub unsafe extern "C" fn replay(endpoint: *mut Endpoint, queue: *mut Queue) {
    // SAFETY: UCX passes a live endpoint and a queue of its own, and the build has been recognized.
    // An element lies one word into its request, and is left before that is failed.
    unsafe {
        if (*endpoint).lanes.get(usize::from((*endpoint).message_lane)) != Some(&0) {
            return REPLAY.function::<unsafe extern "C" fn(_, _)>()(endpoint, queue);
        }
        let fail = FAIL_REQUEST.function::<unsafe extern "C" fn(*mut usize, isize)>();
        while (*queue).last != queue.cast() {
            let element = (*queue).first;
            if element == (*queue).last {
                (*queue).last = queue.cast();
            } else {
                (*queue).first = *element as _;
            }
            fail(element.sub(1), status::CONNECTION_RESET.into());
        }
    }
}

/// UCX makes an endpoint for a peer that connects by address. If it then finds no way back, it fails
/// the endpoint through a configuration that it never got. Nothing refers to that endpoint yet.
pub unsafe extern "C" fn fail_later(endpoint: *mut Endpoint, lanes: u64, status: c_int) {
    // SAFETY: UCX passes a live endpoint with its worker locked, and makes no further use of one
    // without a configuration. The build has been recognized.
    unsafe {
        if (*endpoint).configuration != NO_CONFIGURATION {
            return FAIL_LATER.function::<unsafe extern "C" fn(_, _, _)>()(endpoint, lanes, status);
        }
        UNMATCH.function::<unsafe extern "C" fn(_, _)>()((*endpoint).worker, endpoint);
        DELETE_ENDPOINT.function::<unsafe extern "C" fn(_)>()(endpoint);
    }
}

/// False if an endpoint is known to be alive.
///
/// # Safety
/// The endpoint's worker must be alive, and have made no endpoint since this one was last known to be.
pub unsafe fn may_be_destroyed(raw: ucp_ep_h) -> bool {
    // SAFETY: in the known build, a freed endpoint stays in its worker's pool with no references.
    UCP.load(Relaxed) == 0 || unsafe { (*raw.cast::<Endpoint>()).references } == 0
}

/// Keeps UCX from freeing an endpoint that is being closed. A flush may have a step scheduled for
/// the worker's next progress, which the close does not withdraw.
pub struct Grace(*mut Endpoint);

impl Grace {
    /// # Safety
    /// The endpoint must be alive. The result must be dropped before its worker, from outside UCX.
    pub unsafe fn new(raw: ucp_ep_h) -> Option<Self> {
        let endpoint = raw.cast::<Endpoint>();
        (UCP.load(Relaxed) != 0).then(|| {
            // SAFETY: the caller vouches for the endpoint, and the build has been recognized.
            unsafe { locked((*endpoint).worker, || (*endpoint).references += 1) };
            Self(endpoint)
        })
    }

    /// Whether anything else holds the endpoint.
    pub fn is_shared(&self) -> bool {
        // SAFETY: this keeps the endpoint alive. UCX's own thread may change the byte meanwhile.
        unsafe { (&raw const (*self.0).references).read_volatile() > 1 }
    }
}

impl Drop for Grace {
    fn drop(&mut self) {
        // SAFETY: this holds a reference, which the function gives up.
        unsafe {
            let release = DELETE_ENDPOINT.function::<unsafe extern "C" fn(_)>();
            locked((*self.0).worker, || release(self.0));
        }
    }
}

/// # Safety
/// The worker must be a live one of the known build, whose lock this thread does not hold.
pub unsafe fn locked(worker: *mut Worker, body: impl FnOnce()) {
    // SAFETY: these are the steps of `UCS_ASYNC_BLOCK` and `UCS_ASYNC_UNBLOCK`.
    unsafe {
        let lock = &raw mut (*worker).lock;
        if (*worker).mode == MUTEX_MODE {
            libc::pthread_mutex_lock(lock.cast());
            body();
            libc::pthread_mutex_unlock(lock.cast());
            return;
        }
        libc::pthread_spin_lock(lock);
        (*worker)
            .owner
            .store(libc::pthread_self() as usize, Relaxed);
        (*worker).depth = 1;
        body();
        (*worker).depth = 0;
        (*worker).owner.store(usize::MAX, Relaxed);
        libc::pthread_spin_unlock(lock);
    }
}
