//! Opens the one libfabric of this process, and turns its error numbers into errors.

use super::shield::without_new_handlers;
use super::sys::*;
use crate::library::entry_points;
use crate::transport::loading;
use crate::{Error, Kind, Result};
use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

/// The API that Pinion asks for, which is also the oldest library that it runs on.
pub const API_VERSION: u32 = 1 << 16 | 9;

/// What libfabric and its dependencies read as they start.
const VARIABLES: &[(&str, &str)] = &[
    // Without these, the PSM libraries install crash handlers over the JVM's.
    ("IPATH_NO_BACKTRACE", "1"),
    ("HFI_NO_BACKTRACE", "1"),
    // A cached registration keeps its key valid after it is closed, and ignores the access bits.
    ("FI_MR_CACHE_MAX_COUNT", "0"),
];

entry_points! {
    pub struct Api {
        fn fi_version() -> u32;
        fn fi_getinfo(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> i32;
        fn fi_dupinfo(*const fi_info) -> *mut fi_info;
        fn fi_freeinfo(*mut fi_info);
        fn fi_fabric(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> i32;
        fn fi_strerror(i32) -> *const c_char;
    }
}

static API: OnceLock<Api> = OnceLock::new();

/// Opens the file at `path`, or else the system's libfabric, unless one is open. Returns its
/// version.
pub fn load(path: Option<&str>) -> Result<String> {
    if API.get().is_none() {
        let name = path.unwrap_or("libfabric.so.1");
        let opened = without_new_handlers(|| open(name)).map_err(|cause| {
            let advice = "Install libfabric 1.9 or later (libfabric1 on Debian and Ubuntu, \
                libfabric on Red Hat), or set -Dpinion.fabric.library to its file";
            error(
                FI_ENOSYS,
                format!("cannot load libfabric: {cause}. {advice}"),
            )
        })?;
        API.get_or_init(|| opened);
    }
    Ok(version(api()).1)
}

fn open(name: &str) -> Result<Api, String> {
    // SAFETY: libfabric's constructors are sound, and the guard keeps the signal handlers.
    let library = unsafe { loading::open(name.as_ref(), VARIABLES) }?;
    // SAFETY: the declarations follow fabric.h, and the library is never unloaded.
    let api =
        unsafe { Api::resolve(&library) }.map_err(|lacked| format!("{name} lacks {lacked}"))?;
    let (number, text) = version(&api);
    if number < API_VERSION {
        return Err(format!("{name} is version {text}"));
    }
    // The first query reads the settings, and loads the providers that are libraries of their own.
    loading::guarded(VARIABLES, || {
        let mut list = null_mut();
        // SAFETY: every argument may be null, and so may the list that is freed.
        unsafe {
            (api.fi_getinfo)(
                API_VERSION,
                null(),
                null(),
                FI_PROV_ATTR_ONLY,
                null(),
                &mut list,
            );
            (api.fi_freeinfo)(list);
        }
    });
    Ok(api)
}

fn version(api: &Api) -> (u32, String) {
    // SAFETY: the call has no preconditions.
    let number = unsafe { (api.fi_version)() };
    (number, format!("{}.{}", number >> 16, number & 0xffff))
}

pub fn api() -> &'static Api {
    API.get().expect("libfabric is loaded before its first use")
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}

pub fn error(code: u32, message: impl Into<String>) -> Error {
    Error::with_code(Kind::Fabric, code as i32, message)
}

/// libfabric's words for an error number.
pub fn describe(code: u32) -> String {
    // SAFETY: the call returns a C string for any number.
    unsafe { string((api().fi_strerror)(code as i32)) }
}

/// Takes the result of a call: a negative one is an error number.
pub fn check(result: i32, action: impl Display) -> Result<()> {
    match result.unsigned_abs() {
        code if result < 0 => Err(error(code, format!("{action}: {}", describe(code)))),
        _ => Ok(()),
    }
}
