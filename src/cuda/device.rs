//! GPUs, their primary contexts, and which of them a thread is bound to.

use super::driver::{INVALID_DEVICE, call, driver};
use super::stream::Shared;
use crate::{Error, Kind, Result};
use cudarc::driver::sys::{CUcontext, CUdevice_attribute};
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

/// One GPU. It lasts as long as the process, and so does its primary context once used.
pub struct Device {
    ordinal: i32,
    context: AtomicUsize,
    pub(super) streams: OnceLock<Shared>,
    pub(super) gather: OnceLock<usize>,
}

/// The device attributes that Pinion reads.
#[derive(Clone, Copy)]
pub enum Attribute {
    ComputeMode = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE as _,
    Major = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as _,
    Minor = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as _,
    Pools = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED as _,
    PoolHandles = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES as _,
    Fabric = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED as _,
    Decompression = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK as _,
}

static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();
/// The device that every thread must use, or -1.
static FIXED: AtomicI32 = AtomicI32::new(-1);
/// The device for threads that have chosen none: the first one that the process used, or -1.
static FIRST_USED: AtomicI32 = AtomicI32::new(-1);
static STARTED: AtomicBool = AtomicBool::new(false);

fn devices() -> Result<&'static [Device]> {
    let driver = driver()?;
    Ok(DEVICES.get_or_init(|| {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { (driver.cuDeviceGetCount)(&mut count) };
        let device = |ordinal| Device {
            ordinal,
            context: AtomicUsize::new(0),
            streams: OnceLock::new(),
            gather: OnceLock::new(),
        };
        (0..count).map(device).collect()
    }))
}

pub fn device_count() -> Result<usize> {
    Ok(devices()?.len())
}

/// Whether Pinion has used a context yet. A context costs time and device memory, so work that
/// may not need a GPU asks this first.
pub fn started() -> bool {
    STARTED.load(Relaxed)
}

/// The byte behind [`started`], for Java to read without a call.
pub fn started_flag() -> &'static AtomicBool {
    &STARTED
}

/// Gives the calling thread a context, and returns its device: the fixed one, else the one that
/// the thread already has, else the first that the process used, else device 0.
pub fn bind() -> Result<&'static Device> {
    let mut ordinal = FIXED.load(Relaxed);
    if ordinal < 0 && current_context()?.is_null() {
        ordinal = FIRST_USED.load(Relaxed).max(0);
    } else if ordinal < 0 {
        // SAFETY: `ordinal` outlives the call.
        unsafe { call!(cuCtxGetDevice(&mut ordinal)) }?;
    }
    let device = Device::get(ordinal)?;
    device.make_current()?;
    Ok(device)
}

/// Binds the calling thread to a device; refused while another one is fixed.
pub fn select_device(ordinal: i32) -> Result<&'static Device> {
    let fixed = FIXED.load(Relaxed);
    if fixed >= 0 && fixed != ordinal {
        let message = format!("cannot change to device {ordinal}: RMM is using device {fixed}");
        return Err(Error::new(Kind::Resource, message));
    }
    let device = Device::get(ordinal)?;
    device.make_current()?;
    Ok(device)
}

/// Makes every thread use one device from its next call on, or lifts that rule.
pub fn fix_device(device: Option<&Device>) {
    FIXED.store(device.map_or(-1, Device::ordinal), Relaxed);
}

/// Runs `body` without the thread's current context, and then puts that back.
pub fn without_context<T>(body: impl FnOnce() -> T) -> Result<T> {
    let had = super::available().and_then(|_| current_context());
    let Some(mut had) = had.ok().filter(|context| !context.is_null()) else {
        return Ok(body());
    };
    // SAFETY: `had` outlives the first call, and was this thread's context a moment before the last.
    unsafe {
        call!(cuCtxPopCurrent_v2(&mut had))?;
        let result = body();
        call!(cuCtxPushCurrent_v2(had)).map(|()| result)
    }
}

fn current_context() -> Result<CUcontext> {
    let mut context = std::ptr::null_mut();
    // SAFETY: `context` outlives the call.
    unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
    Ok(context)
}

impl Device {
    pub fn get(ordinal: i32) -> Result<&'static Self> {
        let devices = devices()?;
        devices.get(ordinal as usize).ok_or_else(|| {
            let message = format!(
                "there is no GPU {ordinal}: this process sees {}",
                devices.len()
            );
            Error::with_code(Kind::Cuda, INVALID_DEVICE, message)
        })
    }

    pub fn all() -> Result<&'static [Self]> {
        devices()
    }

    pub fn ordinal(&self) -> i32 {
        self.ordinal
    }

    /// Makes the primary context current, and returns the context that it replaced, if any.
    fn make_current(&self) -> Result<Option<CUcontext>> {
        let mut context = self.context.load(Acquire) as CUcontext;
        if context.is_null() {
            // SAFETY: `context` outlives the call. Racing threads retain the same context.
            unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, self.ordinal)) }?;
            let _ = FIRST_USED.compare_exchange(-1, self.ordinal, Relaxed, Relaxed);
            STARTED.store(true, Relaxed);
            self.context.store(context as usize, Release);
        }
        let previous = current_context()?;
        if previous == context {
            return Ok(None);
        }
        // SAFETY: the context is retained and never released.
        unsafe { call!(cuCtxSetCurrent(context)) }?;
        Ok((!previous.is_null()).then_some(previous))
    }

    /// Runs `body` in this device's context. A thread that had another context gets it back.
    pub fn run<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let previous = self.make_current()?;
        let result = body();
        if let Some(previous) = previous {
            // SAFETY: it was this thread's context a moment ago.
            unsafe { call!(cuCtxSetCurrent(previous)) }?;
        }
        result
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: `value` outlives the call; a driver that lacks the attribute returns an error.
        unsafe {
            call!(cuDeviceGetAttribute(
                &mut value,
                attribute as i32,
                self.ordinal
            ))
        }?;
        Ok(value)
    }

    pub fn name(&self) -> Result<String> {
        // SAFETY: `text` passes a buffer of that length.
        text(|buffer, length| unsafe { call!(cuDeviceGetName(buffer, length, self.ordinal)) })
    }

    pub fn uuid(&self) -> Result<[u8; 16]> {
        let mut uuid = [0; 16];
        // SAFETY: a `CUuuid` is 16 bytes.
        unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, self.ordinal)) }?;
        Ok(uuid)
    }

    /// The NUMA node next to this GPU, if the system reports one.
    pub fn numa_node(&self) -> Option<u32> {
        // SAFETY: `text` passes a buffer of that length.
        let bus = text(|buffer, n| unsafe { call!(cuDeviceGetPCIBusId(buffer, n, self.ordinal)) });
        let path = format!(
            "/sys/bus/pci/devices/{}/numa_node",
            bus.ok()?.to_lowercase()
        );
        std::fs::read_to_string(path).ok()?.trim().parse().ok()
    }

    pub fn total_memory(&self) -> Result<usize> {
        let mut total = 0;
        // SAFETY: `total` outlives the call.
        unsafe { call!(cuDeviceTotalMem_v2(&mut total, self.ordinal)) }?;
        Ok(total)
    }

    /// Free and total bytes.
    pub fn memory_info(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both outlive the call.
        self.run(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
        Ok((free, total))
    }

    pub fn can_access(&self, peer: &Self) -> Result<bool> {
        let mut can = 0;
        // SAFETY: `can` outlives the call.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can, self.ordinal, peer.ordinal)) }?;
        Ok(can != 0)
    }

    /// Waits for all work on the device.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        self.run(|| unsafe { call!(cuCtxSynchronize()) })
    }
}

fn text(fill: impl FnOnce(*mut c_char, i32) -> Result<()>) -> Result<String> {
    let mut buffer = [0u8; 256];
    fill(buffer.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&buffer)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned())
}
