//! The direct copies between processes that UCX makes without failure detection.

use super::PURGE_GROUP;
use std::ffi::c_int;

const REMOVE: c_int = 0;

/// The start of `uct_scopy_ep_t`.
#[repr(C)]
struct Lane {
    interface: *mut Interface,
    copies: usize,
}

/// The start of `uct_scopy_iface_t`.
#[repr(C)]
struct Interface {
    _base: [u8; 0x508],
    scheduler: usize,
}

/// UCX aborts if it destroys a lane that has copies queued. Here they are dropped, and the worker
/// fails their operations as it does any other that UCX never ends.
pub unsafe extern "C" fn drop_queued(copies: *mut usize) {
    extern "C" fn remove(
        _scheduler: usize,
        _group: usize,
        _copy: usize,
        _argument: usize,
    ) -> c_int {
        REMOVE
    }
    // SAFETY: in the known build, only a live lane's destructor comes here, from inside its worker.
    unsafe {
        let lane = copies
            .byte_sub(std::mem::offset_of!(Lane, copies))
            .cast::<Lane>();
        let purge = PURGE_GROUP
            .function::<unsafe extern "C" fn(*mut usize, *mut usize, *const (), usize)>();
        purge(
            &raw mut (*(*lane).interface).scheduler,
            copies,
            remove as _,
            0,
        );
    }
}
