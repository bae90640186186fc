//! UCX's statuses, as integers: a newer UCX may return values that the bindings' enum lacks.

use super::api::api;
use crate::{Error, Kind, Result};
use std::ffi::{CStr, c_void};
use std::fmt::Display;
use ucx1_sys::ucs_status_t::*;

pub type Status = i8;

pub const OK: Status = UCS_OK as Status;
pub const IN_PROGRESS: Status = UCS_INPROGRESS as Status;
pub const INVALID_PARAM: Status = UCS_ERR_INVALID_PARAM as Status;
pub const INVALID_ADDRESS: Status = UCS_ERR_INVALID_ADDR as Status;
pub const TRUNCATED: Status = UCS_ERR_MESSAGE_TRUNCATED as Status;
pub const BUSY: Status = UCS_ERR_BUSY as Status;
pub const CANCELED: Status = UCS_ERR_CANCELED as Status;
pub const SHARED_MEMORY: Status = UCS_ERR_SHMEM_SEGMENT as Status;
pub const TIMED_OUT: Status = UCS_ERR_TIMED_OUT as Status;
pub const EXCEEDS_LIMIT: Status = UCS_ERR_EXCEEDS_LIMIT as Status;
pub const UNSUPPORTED: Status = UCS_ERR_UNSUPPORTED as Status;
pub const CONNECTION_RESET: Status = UCS_ERR_CONNECTION_RESET as Status;
pub const NOT_CONNECTED: Status = UCS_ERR_NOT_CONNECTED as Status;

/// An error with a status and Pinion's own text.
#[cold]
pub fn error(status: Status, message: impl Into<String>) -> Error {
    Error::with_code(Kind::Ucx, status.into(), message)
}

/// An error that says what was being done, and then what UCX calls the status.
#[cold]
pub(super) fn failure(status: Status, action: impl Display) -> Error {
    // SAFETY: UCX returns a static string for any value.
    let text = unsafe { CStr::from_ptr((api().ucs_status_string)(status)) };
    let hint = match status {
        SHARED_MEMORY => " (the peer's worker is closed, unless the log gives another cause)",
        _ => "",
    };
    error(
        status,
        format!("{action}: {}{hint}", text.to_string_lossy()),
    )
}

pub(super) fn check(status: Status, action: impl Display) -> Result<()> {
    if status == OK {
        Ok(())
    } else {
        Err(failure(status, action))
    }
}

/// What a non-blocking call returned.
pub(super) enum Posted {
    Ended(Status),
    Pending(*mut c_void),
}

impl From<*mut c_void> for Posted {
    #[inline]
    fn from(pointer: *mut c_void) -> Self {
        match pointer as isize {
            status if (UCS_ERR_LAST as isize..=0).contains(&status) => {
                Self::Ended(status as Status)
            }
            _ => Self::Pending(pointer),
        }
    }
}
