//! Plain driver allocations, host registration, copies, and what the driver knows of a pointer.

use super::driver::call;
use super::{Device, Stream};
use crate::Result;
use cudarc::driver::sys::{self, CUmemAttach_flags, CUmemorytype, CUpointer_attribute};
use std::ffi::c_void;
use std::ops::Range;

pub fn allocate(device: &Device, size: usize, managed: bool) -> Result<usize> {
    let mut address = 0;
    let global = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
    // SAFETY: `address` outlives the call.
    device.run(|| unsafe {
        if managed {
            call!(cuMemAllocManaged(&mut address, size, global))
        } else {
            call!(cuMemAlloc_v2(&mut address, size))
        }
    })?;
    Ok(address)
}

/// Frees device memory. The driver refuses an address that it did not hand out.
pub fn free(device: &Device, address: usize) -> Result<()> {
    // SAFETY: the driver checks the address, and no host access depends on it.
    device.run(|| unsafe { call!(cuMemFree_v2(address)) })
}

/// Frees a pool's memory after the work queued on `stream`.
pub fn free_async(address: usize, stream: &Stream) -> Result<()> {
    // SAFETY: as for `free`.
    stream.enqueue(|stream| unsafe { call!(cuMemFreeAsync(address, stream)) })
}

pub fn allocate_host(device: &Device, size: usize) -> Result<usize> {
    let mut address = 0;
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE;
    // SAFETY: `address` outlives the call.
    device.run(|| unsafe { call!(cuMemHostAlloc(&mut address, size, flags)) })?;
    Ok(address)
}

/// # Safety
/// Nothing may touch the memory afterwards.
pub unsafe fn free_host(device: &Device, address: usize) -> Result<()> {
    // SAFETY: the caller vouches for it.
    device.run(|| unsafe { call!(cuMemFreeHost(address)) })
}

/// # Safety
/// The range must stay mapped until [`unregister`].
pub unsafe fn register(device: &Device, address: usize, size: usize) -> Result<()> {
    let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller vouches for it.
    device.run(|| unsafe { call!(cuMemHostRegister_v2(address, size, flags)) })
}

pub fn unregister(device: &Device, address: usize) -> Result<()> {
    // SAFETY: the driver checks the address.
    device.run(|| unsafe { call!(cuMemHostUnregister(address)) })
}

/// # Safety
/// Both ranges must be valid until the copy has run.
pub unsafe fn copy_async(to: usize, from: usize, size: usize, stream: &Stream) -> Result<()> {
    // SAFETY: the caller vouches for it.
    stream.enqueue(|stream| unsafe { call!(cuMemcpyAsync(to, from, size, stream)) })
}

/// # Safety
/// The range must be valid until the fill has run.
pub unsafe fn fill_async(address: usize, value: u8, size: usize, stream: &Stream) -> Result<()> {
    // SAFETY: the caller vouches for it.
    stream.enqueue(|stream| unsafe { call!(cuMemsetD8Async(address, value, size, stream)) })
}

/// An allocation or registration that the driver knows.
#[derive(Clone)]
pub struct Known {
    pub range: Range<usize>,
    pub on_device: bool,
    /// Whether a kernel in the asking context can use the same addresses.
    pub kernel_visible: bool,
    /// The handle of the pool that it came from, or 0.
    pub pool: usize,
    /// Whether another process can map it through CUDA's own handles.
    pub mappable: bool,
}

/// Looks an address up in the current context; `None` for pageable or unmapped memory.
pub fn identify(address: usize) -> Result<Option<Known>> {
    use CUpointer_attribute::*;
    let attributes = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    ]
    .map(|attribute| attribute as i32);
    let mut values = [0usize; 6];
    let places = values
        .each_mut()
        .map(|value| (&raw mut *value).cast::<c_void>());
    // SAFETY: each attribute is at most 8 bytes, and the driver only looks the address up.
    unsafe {
        call!(cuPointerGetAttributes(
            6,
            attributes.as_ptr(),
            places.as_ptr(),
            address
        ))
    }?;
    let [kind, device_address, start, size, pool, mappable] = values;
    Ok((kind != 0).then(|| Known {
        range: start..start + size,
        on_device: kind != CUmemorytype::CU_MEMORYTYPE_HOST as usize,
        kernel_visible: device_address == address,
        pool,
        mappable: mappable != 0,
    }))
}
