//! Sends UCX's own messages to `tracing`.

use super::status;
use crate::Result;
use parking_lot::Mutex;
use std::cell::{Cell, RefCell};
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

thread_local! {
    /// Within [`checking_settings`], the first value that UCX has complained of.
    static INVALID: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
    static DESTROYING: Cell<bool> = const { Cell::new(false) };
}

/// UCX reads a transport's own settings only as it opens that transport. If one is invalid, it logs
/// that and goes on without the setting.
pub(super) fn checking_settings<T>(open: impl FnOnce() -> Result<T>) -> Result<T> {
    INVALID.set(Some(None));
    let opened = in_plain_locale(open);
    match INVALID.take().flatten() {
        Some(text) => Err(status::error(
            status::INVALID_PARAM,
            format!("UCX rejects a setting: {text}"),
        )),
        None => opened,
    }
}

/// The JVM adopts the user's locale, in which UCX might not read `0.5s`, or its own defaults.
fn in_plain_locale<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: for all of "C", the C library returns an object that needs no freeing. It binds this
    // thread alone, and a null one would change nothing.
    let before = unsafe {
        let plain = libc::newlocale(libc::LC_ALL_MASK, c"C".as_ptr(), std::ptr::null_mut());
        libc::uselocale(plain)
    };
    let result = body();
    // SAFETY: this was the thread's locale a moment ago.
    unsafe { libc::uselocale(before) };
    result
}

/// A worker that is destroyed with transfers under way, its own or its peers', warns of each object
/// that they hold. It frees those with their pools, so nothing is wrong.
pub(super) fn expecting_leftovers(destroy: impl FnOnce()) {
    DESTROYING.set(true);
    destroy();
    DESTROYING.set(false);
}

/// Whether a warning or an error is only the echo of a close, which the application hears of anyway.
fn is_routine(text: &str) -> bool {
    let is_leftover = text.contains("was not returned to mpool") || text.starts_with("ptr hash ");
    // Other causes than a segment that is gone, such as a limit, keep their own line.
    let peer_is_gone = text.starts_with("mm ep failed to connect to remote FIFO")
        || (text.starts_with("shmat(")
            && (text.ends_with("Invalid argument") || text.ends_with("Identifier removed")));
    peer_is_gone || (is_leftover && DESTROYING.get())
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
    if text.starts_with("Invalid value for ") {
        let note = |invalid: &RefCell<Option<Option<String>>>| {
            if let Some(first @ None) = &mut *invalid.borrow_mut() {
                *first = Some(text.to_string());
            }
        };
        // A thread that is ending has nobody to tell.
        let _ = INVALID.try_with(note);
    }
    match level {
        1 | 2 if is_routine(&text) => tracing::debug!("UCX: {text}"),
        1 => tracing::error!("UCX: {text}"),
        2 => tracing::warn!("UCX: {text}"),
        3 | 4 | 13 => tracing::info!("UCX: {text}"),
        5 => tracing::debug!("UCX: {text}"),
        _ => tracing::trace!("UCX: {text}"),
    }
    STOP
}
