//! The driver's entry points and error codes.
//!
//! cudarc finds the library and gives the types. The functions are declared here with integer
//! results, because its status enum is closed and its own lookups panic.

use crate::library::entry_points;
use crate::{Error, Kind, Result};
use cudarc::driver::sys::{
    self, CUcontext, CUevent, CUfunction, CUmemAccessDesc, CUmemPoolProps, CUmemoryPool, CUmodule,
    CUstream,
};
use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

entry_points! {
    pub(super) struct Driver {
        fn cuInit(u32) -> i32;
        fn cuDriverGetVersion(*mut i32) -> i32;
        fn cuGetErrorString(i32, *mut *const c_char) -> i32;
        fn cuDeviceGetCount(*mut i32) -> i32;
    }
    optional {
        fn cuDeviceGetAttribute(*mut i32, i32, i32) -> i32;
        fn cuDeviceGetName(*mut c_char, i32, i32) -> i32;
        fn cuDeviceGetUuid_v2(*mut [u8; 16], i32) -> i32;
        fn cuDeviceGetPCIBusId(*mut c_char, i32, i32) -> i32;
        fn cuDeviceTotalMem_v2(*mut usize, i32) -> i32;
        fn cuDeviceCanAccessPeer(*mut i32, i32, i32) -> i32;
        fn cuDevicePrimaryCtxRetain(*mut CUcontext, i32) -> i32;
        fn cuCtxGetCurrent(*mut CUcontext) -> i32;
        fn cuCtxSetCurrent(CUcontext) -> i32;
        fn cuCtxPushCurrent_v2(CUcontext) -> i32;
        fn cuCtxPopCurrent_v2(*mut CUcontext) -> i32;
        fn cuCtxGetDevice(*mut i32) -> i32;
        fn cuCtxSynchronize() -> i32;
        fn cuProfilerStart() -> i32;
        fn cuProfilerStop() -> i32;
        fn cuStreamCreate(*mut CUstream, u32) -> i32;
        fn cuStreamDestroy_v2(CUstream) -> i32;
        fn cuStreamGetId(CUstream, *mut u64) -> i32;
        fn cuStreamQuery(CUstream) -> i32;
        fn cuStreamSynchronize(CUstream) -> i32;
        fn cuStreamWaitEvent(CUstream, CUevent, u32) -> i32;
        fn cuEventCreate(*mut CUevent, u32) -> i32;
        fn cuEventDestroy_v2(CUevent) -> i32;
        fn cuEventRecord(CUevent, CUstream) -> i32;
        fn cuEventQuery(CUevent) -> i32;
        fn cuEventSynchronize(CUevent) -> i32;
        fn cuMemGetInfo_v2(*mut usize, *mut usize) -> i32;
        fn cuMemAlloc_v2(*mut usize, usize) -> i32;
        fn cuMemAllocManaged(*mut usize, usize, u32) -> i32;
        fn cuMemFree_v2(usize) -> i32;
        fn cuMemHostAlloc(*mut usize, usize, u32) -> i32;
        fn cuMemFreeHost(usize) -> i32;
        fn cuMemHostRegister_v2(usize, usize, u32) -> i32;
        fn cuMemHostUnregister(usize) -> i32;
        fn cuMemcpyAsync(usize, usize, usize, CUstream) -> i32;
        fn cuMemsetD8Async(usize, u8, usize, CUstream) -> i32;
        fn cuPointerGetAttributes(u32, *const i32, *const *mut c_void, usize) -> i32;
        fn cuMemPoolCreate(*mut CUmemoryPool, *const CUmemPoolProps) -> i32;
        fn cuMemPoolDestroy(CUmemoryPool) -> i32;
        fn cuMemPoolTrimTo(CUmemoryPool, usize) -> i32;
        fn cuMemPoolGetAttribute(CUmemoryPool, i32, *mut u64) -> i32;
        fn cuMemPoolSetAttribute(CUmemoryPool, i32, *const u64) -> i32;
        fn cuMemPoolSetAccess(CUmemoryPool, *const CUmemAccessDesc, usize) -> i32;
        fn cuMemAllocFromPoolAsync(*mut usize, usize, CUmemoryPool, CUstream) -> i32;
        fn cuMemFreeAsync(usize, CUstream) -> i32;
        fn cuMemPoolExportToShareableHandle(*mut c_void, CUmemoryPool, i32, u64) -> i32;
        fn cuMemPoolImportFromShareableHandle(*mut CUmemoryPool, usize, i32, u64) -> i32;
        fn cuMemPoolExportPointer(*mut [u8; 64], usize) -> i32;
        fn cuMemPoolImportPointer(*mut usize, CUmemoryPool, *const [u8; 64]) -> i32;
        fn cuModuleLoadData(*mut CUmodule, *const c_char) -> i32;
        fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char) -> i32;
        fn cuLaunchKernel(
            CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream,
            *const *const c_void, *const *const c_void,
        ) -> i32;
    }
}

/// The CUDA version whose declarations these are.
pub const API_VERSION: i32 = sys::CUDA_VERSION as i32;

pub(super) const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const INSUFFICIENT_DRIVER: i32 = 35;
const NEEDS_NEWER_DRIVER: i32 = 36;
const NO_DEVICE: i32 = 100;
pub(super) const INVALID_DEVICE: i32 = 101;
const NOT_READY: i32 = 600;
pub(super) const NOT_PERMITTED: i32 = 800;
/// Codes after which the driver documents that every further call on the context fails.
const STICKY: [i32; 12] = [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719];

static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(open);

fn open() -> Result<Driver> {
    let unusable = |code, why| Error::with_code(Kind::Cuda, code, format!("No usable GPU: {why}"));
    // SAFETY: the driver's library is safe to open, cudarc keeps it open for good, and the
    // declarations above follow cuda.h.
    let driver = unsafe {
        if !sys::is_culib_present() {
            let why = "the NVIDIA driver (libcuda.so.1) is not installed";
            return Err(unusable(INSUFFICIENT_DRIVER, why.to_owned()));
        }
        Driver::resolve(sys::culib())
            .map_err(|name| unusable(INSUFFICIENT_DRIVER, format!("the driver lacks {name}")))?
    };
    let mut count = 0;
    // SAFETY: the flags must be 0, and `count` outlives the call.
    let code = unsafe {
        match (driver.cuInit)(0) {
            0 => (driver.cuDeviceGetCount)(&mut count),
            code => code,
        }
    };
    match (code, count) {
        (0, 1..) => Ok(driver),
        (0, _) => Err(unusable(NO_DEVICE, driver.describe(NO_DEVICE))),
        _ => Err(unusable(code, driver.describe(code))),
    }
}

#[inline]
pub(super) fn driver() -> Result<&'static Driver> {
    DRIVER.as_ref().map_err(Error::clone)
}

/// Succeeds if the driver loads and has a GPU; otherwise says what is missing.
pub fn available() -> Result<()> {
    driver().map(drop)
}

impl Driver {
    fn describe(&self, code: i32) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores a static C string, or null for a code that it does not know.
        let text = unsafe {
            (self.cuGetErrorString)(code, &mut text);
            if text.is_null() {
                c"unknown error"
            } else {
                CStr::from_ptr(text)
            }
        };
        format!("{} (CUDA error {code})", text.to_string_lossy())
    }

    #[cold]
    pub(super) fn failure(&self, function: &str, code: i32) -> Error {
        let message = format!("{function} failed: {}", self.describe(code));
        match code {
            OUT_OF_MEMORY => Error::out_of_memory(message),
            _ if STICKY.contains(&code) => Error::with_code(Kind::CudaFatal, code, message),
            _ => Error::with_code(Kind::Cuda, code, message),
        }
    }
}

#[cold]
pub(super) fn missing(function: &str) -> Error {
    let message = format!("the NVIDIA driver is too old for this feature: it lacks {function}");
    Error::with_code(Kind::Cuda, NEEDS_NEWER_DRIVER, message)
}

/// Calls a driver function and checks its status. Needs an `unsafe` block around it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::driver().and_then(|driver| {
            let name = stringify!($function);
            let function = driver.$function.ok_or_else(|| $crate::cuda::driver::missing(name))?;
            match function($($argument),*) {
                0 => Ok(()),
                code => Err(driver.failure(name, code)),
            }
        })
    };
}
pub(super) use call;

/// Calls a query that answers "not ready" while work is pending; gives whether it is done.
macro_rules! query {
    ($function:ident($argument:expr)) => {
        $crate::cuda::driver::driver().and_then(|driver| {
            let name = stringify!($function);
            let function = driver
                .$function
                .ok_or_else(|| $crate::cuda::driver::missing(name))?;
            driver.readiness(name, function($argument))
        })
    };
}
pub(super) use query;

impl Driver {
    pub(super) fn readiness(&self, function: &str, code: i32) -> Result<bool> {
        match code {
            0 | NOT_READY => Ok(code == 0),
            _ => Err(self.failure(function, code)),
        }
    }
}

/// The newest CUDA version that the driver supports, as 1000 x major + 10 x minor.
pub fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: `version` outlives the call.
    unsafe { (driver()?.cuDriverGetVersion)(&mut version) };
    Ok(version)
}

/// Starts or stops collection by an attached profiler.
pub fn profile(on: bool) -> Result<()> {
    super::bind()?;
    // SAFETY: neither call has arguments.
    unsafe {
        if on {
            call!(cuProfilerStart())
        } else {
            call!(cuProfilerStop())
        }
    }
}
