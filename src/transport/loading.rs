//! Opens libraries whose constructors would take over the JVM's signal handlers.

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// The signals that a JVM handles, and those that a crash reporter would want.
const SIGNALS: [c_int; 11] = {
    use libc::*;
    [
        SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGHUP, SIGINT, SIGTERM, SIGQUIT, SIGABRT, SIGPIPE,
        SIGUSR2,
    ]
};

static LOADING: Mutex<()> = Mutex::new(());
/// Keeps the copies of the environment reachable, so that a leak checker can pass.
static COPIES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// The library of this name, if the process has it already.
pub fn already_open(name: &str) -> Option<libloading::Library> {
    // SAFETY: with `RTLD_NOLOAD`, no code of the library runs.
    unsafe { Library::open(Some(name), RTLD_NOW | libc::RTLD_NOLOAD) }
        .ok()
        .map(Into::into)
}

/// Opens a library for the life of the process, [`guarded`] by `variables`. The error is the
/// dynamic loader's text.
///
/// # Safety
/// The library's constructors must be sound to run.
pub unsafe fn open(
    name: &OsStr,
    variables: &[(&str, &str)],
) -> Result<libloading::Library, String> {
    // SAFETY: the caller vouches for the constructors.
    unsafe { open_with(RTLD_NOW, name, variables) }
}

/// Like [`open`], for a library that calls functions of one that is opened after it.
///
/// # Safety
/// The library's constructors must be sound to run without those functions.
pub unsafe fn open_lazily(
    name: &OsStr,
    variables: &[(&str, &str)],
) -> Result<libloading::Library, String> {
    // SAFETY: the caller vouches for the constructors.
    unsafe { open_with(RTLD_LAZY, name, variables) }
}

unsafe fn open_with(
    binding: c_int,
    name: &OsStr,
    variables: &[(&str, &str)],
) -> Result<libloading::Library, String> {
    // SAFETY: the caller vouches for the constructors, and destructors wait for the process's end.
    let open = || unsafe { Library::open(Some(name), binding | RTLD_LOCAL | libc::RTLD_NODELETE) };
    guarded(variables, open).map(Into::into).map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })
}

/// Runs `load` with `variables` in the environment, to tell a library to install no handlers.
/// Any that it installs all the same are undone as soon as it returns.
pub fn guarded<T>(variables: &[(&str, &str)], load: impl FnOnce() -> T) -> T {
    let _one_at_a_time = LOADING.lock();
    let before = SIGNALS.map(action);
    let result = with_environment(variables, load);
    for (signal, before) in SIGNALS.into_iter().zip(before) {
        if action(signal).sa_sigaction != before.sa_sigaction {
            // SAFETY: this was the signal's action a moment ago.
            unsafe { libc::sigaction(signal, &before, std::ptr::null_mut()) };
            tracing::warn!(
                "a library replaced the handler of signal {signal} as it loaded; it has been put back"
            );
        }
    }
    result
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and a null new action only reads the current one.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action
    }
}

/// `setenv` may free the array that another thread's `getenv` is reading. This swaps in a copy
/// instead, and never frees it.
fn with_environment<T>(variables: &[(&str, &str)], body: impl FnOnce() -> T) -> T {
    if variables.is_empty() {
        return body();
    }
    // SAFETY: `environ` is an aligned pointer that lives as long as the process.
    let environment = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let original = environment.load(SeqCst);
    let added = variables
        .iter()
        .filter_map(|(name, value)| CString::new(format!("{name}={value}")).ok());
    let mut copy: Vec<_> = added.map(CString::into_raw).collect();
    let mut next = original;
    // SAFETY: the environment is null, or a null-terminated array of C strings.
    unsafe {
        while !next.is_null() && !(*next).is_null() {
            let name = CStr::from_ptr(*next)
                .to_bytes()
                .split(|byte| *byte == b'=')
                .next();
            if !variables
                .iter()
                .any(|(added, _)| name == Some(added.as_bytes()))
            {
                copy.push(*next);
            }
            next = next.add(1);
        }
    }
    copy.push(std::ptr::null_mut());
    let copy = copy.leak().as_mut_ptr();
    COPIES.lock().push(copy as usize);
    environment.store(copy, SeqCst);
    let result = body();
    // If someone has added a variable since, their array stays.
    let _ = environment.compare_exchange(copy, original, SeqCst, SeqCst);
    result
}

fn locate(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: zeros are a valid `Dl_info`, and any address may be asked about.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
    }
}

/// The file that holds the code at `address`.
pub fn path_of(address: usize) -> Option<String> {
    // SAFETY: the loader's name for a file is a C string.
    let name = unsafe { CStr::from_ptr(locate(address)?.dli_fname) };
    Some(name.to_string_lossy().into_owned())
}

/// Where the file that holds the code at `address` is loaded.
pub fn base_of(address: usize) -> Option<usize> {
    Some(locate(address)?.dli_fbase as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_and_handlers_last_only_for_the_load() {
        let before = action(libc::SIGUSR2).sa_sigaction;
        let seen = guarded(&[("PINION_LOADING_TEST", "yes")], || {
            // SAFETY: nothing in this process sends or handles the signal.
            unsafe { libc::signal(libc::SIGUSR2, libc::SIG_IGN) };
            (
                std::env::var("PINION_LOADING_TEST"),
                std::env::var_os("PATH"),
            )
        });
        assert_eq!(seen, (Ok("yes".into()), std::env::var_os("PATH")));
        assert!(std::env::var_os("PINION_LOADING_TEST").is_none());
        assert_eq!(action(libc::SIGUSR2).sa_sigaction, before);
    }
}
