//! The entry points of UCX that Pinion calls.

use super::status::Status;
use crate::library::entry_points;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use ucx1_sys::*;

/// A request, an immediate status, or null for immediate success.
pub type Pointer = *mut c_void;
pub type LogHandler = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    c_int,
    *const c_void,
    *const c_char,
    *mut c_void,
) -> c_int;

/// `ucp_request_param_t`, with the field that UCX added after 1.12.
#[repr(C)]
pub struct RequestParam {
    pub base: ucp_request_param_t,
    pub memh: ucp_mem_h,
}

/// `UCP_OP_ATTR_FIELD_MEMH`.
pub const FIELD_MEMH: u32 = 1 << 8;

/// `ucp_ep_attr_t`, with the list of transports that UCX added after 1.12.
#[repr(C)]
pub struct EndpointAttributes {
    pub base: ucp_ep_attr_t,
    /// The transport's and the device's name of each.
    pub lanes: *mut [*const c_char; 2],
    pub count: c_uint,
    pub stride: usize,
}

/// `UCP_EP_ATTR_FIELD_TRANSPORTS`.
pub const FIELD_TRANSPORTS: u64 = 1 << 3;

entry_points! {
    pub struct Api {
        fn ucs_status_string(Status) -> *const c_char;
        fn ucs_log_push_handler(LogHandler);
        fn ucs_global_opts_set_value(*const c_char, *const c_char) -> Status;
        fn ucp_get_version(*mut c_uint, *mut c_uint, *mut c_uint);
        fn ucp_config_read(*const c_char, *const c_char, *mut *mut ucp_config_t) -> Status;
        fn ucp_config_modify(*mut ucp_config_t, *const c_char, *const c_char) -> Status;
        fn ucp_config_print(*const ucp_config_t, *mut libc::FILE, *const c_char, c_uint);
        fn ucp_config_release(*mut ucp_config_t);
        fn ucp_init_version(c_uint, c_uint, *const ucp_params_t, *const ucp_config_t, *mut ucp_context_h) -> Status;
        fn ucp_context_query(ucp_context_h, *mut ucp_context_attr_t) -> Status;
        fn ucp_context_print_info(ucp_context_h, *mut libc::FILE);
        fn ucp_cleanup(ucp_context_h);
        fn ucp_mem_map(ucp_context_h, *const ucp_mem_map_params_t, *mut ucp_mem_h) -> Status;
        fn ucp_mem_query(ucp_mem_h, *mut ucp_mem_attr_t) -> Status;
        fn ucp_mem_unmap(ucp_context_h, ucp_mem_h) -> Status;
        fn ucp_rkey_pack(ucp_context_h, ucp_mem_h, *mut *mut c_void, *mut usize) -> Status;
        fn ucp_rkey_buffer_release(*mut c_void);
        fn ucp_ep_rkey_unpack(ucp_ep_h, *const u8, *mut ucp_rkey_h) -> Status;
        fn ucp_rkey_ptr(ucp_rkey_h, u64, *mut *mut c_void) -> Status;
        fn ucp_rkey_destroy(ucp_rkey_h);
        fn ucp_worker_create(ucp_context_h, *const ucp_worker_params_t, *mut ucp_worker_h) -> Status;
        fn ucp_worker_query(ucp_worker_h, *mut ucp_worker_attr_t) -> Status;
        fn ucp_worker_release_address(ucp_worker_h, *mut ucp_address_t);
        fn ucp_worker_print_info(ucp_worker_h, *mut libc::FILE);
        fn ucp_worker_progress(ucp_worker_h) -> c_uint;
        fn ucp_worker_get_efd(ucp_worker_h, *mut c_int) -> Status;
        fn ucp_worker_arm(ucp_worker_h) -> Status;
        fn ucp_worker_set_am_recv_handler(ucp_worker_h, *const ucp_am_handler_param_t) -> Status;
        fn ucp_worker_destroy(ucp_worker_h);
        fn ucp_listener_create(ucp_worker_h, *const ucp_listener_params_t, *mut ucp_listener_h) -> Status;
        fn ucp_listener_query(ucp_listener_h, *mut ucp_listener_attr_t) -> Status;
        fn ucp_listener_reject(ucp_listener_h, ucp_conn_request_h) -> Status;
        fn ucp_listener_destroy(ucp_listener_h);
        fn ucp_conn_request_query(ucp_conn_request_h, *mut ucp_conn_request_attr_t) -> Status;
        fn ucp_ep_create(ucp_worker_h, *const ucp_ep_params_t, *mut ucp_ep_h) -> Status;
        fn ucp_ep_query(ucp_ep_h, *mut EndpointAttributes) -> Status;
        fn ucp_ep_print_info(ucp_ep_h, *mut libc::FILE);
        fn ucp_ep_flush_nbx(ucp_ep_h, *const RequestParam) -> Pointer;
        fn ucp_ep_close_nbx(ucp_ep_h, *const RequestParam) -> Pointer;
        fn ucp_tag_send_nbx(ucp_ep_h, usize, usize, u64, *const RequestParam) -> Pointer;
        fn ucp_tag_recv_nbx(ucp_worker_h, usize, usize, u64, u64, *const RequestParam) -> Pointer;
        fn ucp_tag_probe_nb(ucp_worker_h, u64, u64, c_int, *mut ucp_tag_recv_info_t) -> ucp_tag_message_h;
        fn ucp_tag_msg_recv_nbx(ucp_worker_h, usize, usize, ucp_tag_message_h, *const RequestParam) -> Pointer;
        fn ucp_stream_send_nbx(ucp_ep_h, usize, usize, *const RequestParam) -> Pointer;
        fn ucp_stream_recv_nbx(ucp_ep_h, *mut u8, usize, *mut usize, *const RequestParam) -> Pointer;
        fn ucp_stream_worker_poll(ucp_worker_h, *mut ucp_stream_poll_ep_t, usize, c_uint) -> isize;
        fn ucp_stream_recv_data_nb(ucp_ep_h, *mut usize) -> Pointer;
        fn ucp_stream_data_release(ucp_ep_h, *mut c_void);
        fn ucp_am_send_nbx(ucp_ep_h, c_uint, *const u8, usize, usize, usize, *const RequestParam) -> Pointer;
        fn ucp_am_recv_data_nbx(ucp_worker_h, *mut c_void, usize, usize, *const RequestParam) -> Pointer;
        fn ucp_am_data_release(ucp_worker_h, *mut c_void);
        fn ucp_put_nbx(ucp_ep_h, usize, usize, u64, ucp_rkey_h, *const RequestParam) -> Pointer;
        fn ucp_get_nbx(ucp_ep_h, usize, usize, u64, ucp_rkey_h, *const RequestParam) -> Pointer;
        fn ucp_request_cancel(ucp_worker_h, *mut c_void);
        fn ucp_request_check_status(*mut c_void) -> Status;
        fn ucp_request_free(*mut c_void);
    }
}

pub static API: OnceLock<Api> = OnceLock::new();

/// For code that runs only once a [`Library`](super::Library) exists.
#[inline]
pub fn api() -> &'static Api {
    API.get().expect("UCX is not loaded")
}

/// UCX's parameter and attribute structs, which start out as zeros.
pub trait Zeroed: Sized {
    #[inline]
    fn zeroed() -> Self {
        // SAFETY: the types below hold only integers, pointers, optional functions, and enums that
        // have a zero value.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! zeroed {
    ($($type:ty),*) => { $(impl Zeroed for $type {})* };
}
zeroed!(
    RequestParam,
    EndpointAttributes,
    ucp_params_t,
    ucp_context_attr_t,
    ucp_mem_map_params_t,
    ucp_mem_attr_t,
    ucp_worker_params_t,
    ucp_worker_attr_t,
    ucp_listener_params_t,
    ucp_listener_attr_t,
    ucp_conn_request_attr_t,
    ucp_ep_params_t,
    ucp_tag_recv_info_t,
    ucp_stream_poll_ep_t
);

/// Joins the members of one of the bindings' bit-field types into a field mask.
macro_rules! fields {
    ($type:ident: $($field:ident)|+) => { u64::from($(ucx1_sys::$type::$field.0)|+) };
}
pub(super) use fields;

/// Collects what one of UCX's `print` functions writes.
pub fn printed(print: impl FnOnce(*mut libc::FILE)) -> String {
    let (mut text, mut length) = (std::ptr::null_mut(), 0);
    // SAFETY: closing the stream leaves a terminated string from `malloc` in `text`.
    unsafe {
        let stream = libc::open_memstream(&mut text, &mut length);
        if stream.is_null() {
            return String::new();
        }
        print(stream);
        libc::fclose(stream);
        let result = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        result
    }
}
