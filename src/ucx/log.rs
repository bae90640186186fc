//! Sends UCX's own messages to `tracing`.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

unsafe extern "C" {
    // On x86-64 and AArch64 alike, a `va_list` argument is passed as a pointer.
    fn vsnprintf(
        text: *mut c_char,
        size: usize,
        format: *const c_char,
        arguments: *mut c_void,
    ) -> c_int;
}

const FATAL: c_int = 0;
const STOP: c_int = 0;
const CONTINUE: c_int = 1;

/// # Safety
/// The arguments must be those of a `ucs_log_func_t`.
pub unsafe extern "C" fn forward(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: c_int,
    _component: *const c_void,
    format: *const c_char,
    arguments: *mut c_void,
) -> c_int {
    if level == FATAL {
        // The process is about to abort, so only UCX's own printing would be seen.
        return CONTINUE;
    }
    let mut text = [0; 2048];
    // SAFETY: the format and its arguments belong together, and the result is terminated.
    let text = unsafe {
        vsnprintf(text.as_mut_ptr(), text.len(), format, arguments);
        CStr::from_ptr(text.as_ptr()).to_string_lossy()
    };
    if let Some(folder) = text.strip_prefix("could not stat shared memory device ") {
        // UCX says so for every context and worker, and carries on.
        static NAMED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        if NAMED.lock().insert(folder.to_owned()) {
            tracing::warn!(
                "UCX cannot use the shared-memory folder {folder}, and does without its posix \
                 transport; UCX_POSIX_DIR names another"
            );
        }
        return STOP;
    }
    match level {
        1 => tracing::error!("UCX: {text}"),
        2 => tracing::warn!("UCX: {text}"),
        3 | 4 | 13 => tracing::info!("UCX: {text}"),
        5 => tracing::debug!("UCX: {text}"),
        _ => tracing::trace!("UCX: {text}"),
    }
    STOP
}
