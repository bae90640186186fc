//! The driver's stream-ordered memory pools.

use super::driver::{INVALID_VALUE, NOT_PERMITTED, call};
use super::{Attribute, Device, Stream, driver_version};
use crate::{Error, Kind, Result};
use cudarc::driver::sys::{
    self, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationType,
    CUmemLocation, CUmemLocationType, CUmemPoolProps, CUmemoryPool,
};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The size of the driver's description of a shared allocation.
pub const SHARED_POINTER_BYTES: usize = 64;

const IMEX_CHANNELS: &str = "/dev/nvidia-caps-imex-channels";

/// How a pool can be shared, with the driver's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleType {
    None = 0,
    PosixFileDescriptor = 1,
    Win32 = 2,
    Win32Kmt = 4,
    Fabric = 8,
}

impl HandleType {
    pub const ALL: [Self; 5] = [
        Self::None,
        Self::PosixFileDescriptor,
        Self::Win32,
        Self::Win32Kmt,
        Self::Fabric,
    ];
}

/// The attributes of a pool, with the driver's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolAttribute {
    ReuseFollowEventDependencies = 1,
    ReuseAllowOpportunistic,
    ReuseAllowInternalDependencies,
    ReleaseThreshold,
    ReservedMemCurrent,
    ReservedMemHigh,
    UsedMemCurrent,
    UsedMemHigh,
}

impl PoolAttribute {
    pub const ALL: [Self; 8] = [
        Self::ReuseFollowEventDependencies,
        Self::ReuseAllowOpportunistic,
        Self::ReuseAllowInternalDependencies,
        Self::ReleaseThreshold,
        Self::ReservedMemCurrent,
        Self::ReservedMemHigh,
        Self::UsedMemCurrent,
        Self::UsedMemHigh,
    ];
}

/// Owns a pool. Any thread may use it; the driver defers its end until all is freed.
pub struct MemoryPool {
    raw: usize,
    device: &'static Device,
    /// After refusing a pool's fabric export, driver 580 crashes when the pool next releases memory.
    frozen: AtomicBool,
}

fn location(device: &Device) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        id: device.ordinal(),
    }
}

fn has_imex_channel() -> bool {
    let mut channels = std::fs::read_dir(IMEX_CHANNELS)
        .into_iter()
        .flatten()
        .flatten();
    channels.any(|channel| std::fs::File::open(channel.path()).is_ok())
}

fn check_support(device: &Device, handle: HandleType, maximum: usize) -> Result<()> {
    let has = |attribute, mask: i32| device.attribute(attribute).is_ok_and(|v| v & mask != 0);
    let gpu = device.ordinal();
    let problem = if !has(Attribute::Pools, !0) {
        format!(
            "GPU {gpu} or its driver does not support CUDA memory pools; use \
             RmmAllocationMode.POOL or ARENA, which need none"
        )
    } else if !(handle == HandleType::None
        || has(Attribute::PoolHandles, handle as i32)
        || handle == HandleType::Fabric && has(Attribute::Fabric, !0))
    {
        format!("GPU {gpu} or its driver does not support pools with the handle type {handle:?}")
    } else if maximum != 0 && driver_version()? < 12020 {
        "a maximum pool size needs a driver for CUDA 12.2 or later".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::new(Kind::Resource, problem))
}

impl MemoryPool {
    /// A `maximum` of 0 leaves the size to the system.
    pub fn new(device: &'static Device, handle: HandleType, maximum: usize) -> Result<Self> {
        check_support(device, handle, maximum)?;
        // UCX tries to export any fabric pool that it sends from, and a refusal is fatal: see `frozen`.
        let unusable = handle == HandleType::Fabric && !has_imex_channel();
        let handle = if unusable { HandleType::None } else { handle };
        let decompresses = device
            .attribute(Attribute::Decompression)
            .is_ok_and(|mask| mask != 0);
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType(handle as _),
            location: location(device),
            win32SecurityAttributes: std::ptr::null_mut(),
            maxSize: maximum,
            usage: u16::from(decompresses) * sys::CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS as u16,
            reserved: [0; _],
        };
        let mut raw = std::ptr::null_mut();
        device
            // SAFETY: both outlive the call. Fields that a driver predates are zero, as it requires.
            .run(|| unsafe { call!(cuMemPoolCreate(&mut raw, &properties)) })
            .map_err(|cause| {
                let message =
                    format!("cannot create a pool with the handle type {handle:?}: {cause}");
                Error::new(Kind::Resource, message)
            })?;
        Ok(Self::with(device, raw as usize))
    }

    /// Takes over a pool of `device`.
    ///
    /// # Safety
    /// `raw` must be a live pool that nothing else will destroy.
    pub unsafe fn adopt(device: &'static Device, raw: usize) -> Self {
        Self::with(device, raw)
    }

    fn with(device: &'static Device, raw: usize) -> Self {
        Self {
            raw,
            device,
            frozen: AtomicBool::new(false),
        }
    }

    pub fn raw(&self) -> usize {
        self.raw
    }

    pub fn device(&self) -> &'static Device {
        self.device
    }

    fn handle(&self) -> CUmemoryPool {
        self.raw as CUmemoryPool
    }

    pub fn allocate(&self, size: usize, stream: &Stream) -> Result<usize> {
        let mut address = 0;
        // SAFETY: pool and stream are alive, and `address` outlives the call.
        stream.enqueue(|stream| unsafe {
            call!(cuMemAllocFromPoolAsync(
                &mut address,
                size,
                self.handle(),
                stream
            ))
        })?;
        Ok(address)
    }

    pub fn trim_to(&self, keep: usize) -> Result<()> {
        if self.frozen.load(Relaxed) {
            return Ok(());
        }
        self.device
            // SAFETY: the pool is alive.
            .run(|| unsafe { call!(cuMemPoolTrimTo(self.handle(), keep)) })
    }

    pub fn get(&self, attribute: PoolAttribute) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the pool is alive. A 32-bit attribute fills the low half of `value`.
        self.device.run(|| unsafe {
            call!(cuMemPoolGetAttribute(
                self.handle(),
                attribute as i32,
                &mut value
            ))
        })?;
        Ok(value)
    }

    pub fn set(&self, attribute: PoolAttribute, value: u64) -> Result<()> {
        if attribute == PoolAttribute::ReleaseThreshold && self.frozen.load(Relaxed) {
            return Ok(());
        }
        // SAFETY: the pool is alive. A 32-bit attribute is read from the low half of `value`.
        self.device.run(|| unsafe {
            call!(cuMemPoolSetAttribute(
                self.handle(),
                attribute as i32,
                &value
            ))
        })
    }

    fn grant_access(&self, device: &Device) -> Result<()> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc {
            location: location(device),
            flags,
        };
        self.device
            // SAFETY: the pool is alive, and `access` outlives the call.
            .run(|| unsafe { call!(cuMemPoolSetAccess(self.handle(), &access, 1)) })
    }

    /// Lets every GPU that can reach this one read and write the pool's memory.
    pub fn grant_peer_access(&self) -> Result<()> {
        for peer in Device::all()? {
            if !std::ptr::eq(peer, self.device) && peer.can_access(self.device)? {
                self.grant_access(peer)?;
            }
        }
        Ok(())
    }

    fn export<T>(&self, handle: HandleType, mut exported: T) -> Result<T> {
        let place = (&raw mut exported).cast();
        // SAFETY: the pool is alive, and each caller's `T` is the type for its kind of handle.
        let result = self.device.run(|| unsafe {
            call!(cuMemPoolExportToShareableHandle(
                place,
                self.handle(),
                handle as i32,
                0
            ))
        });
        result.map(|()| exported).map_err(|cause| {
            let advice = match cause.code() {
                INVALID_VALUE => "; it must have been created with that handle type",
                _ => "",
            };
            let message = format!("cannot export the pool as {handle:?}: {cause}{advice}");
            Error::with_code(Kind::Cuda, cause.code(), message)
        })
    }

    pub fn export_descriptor(&self) -> Result<OwnedFd> {
        let descriptor = self.export(HandleType::PosixFileDescriptor, -1)?;
        // SAFETY: the driver has just opened it for us.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }

    pub fn export_fabric_handle(&self) -> Result<[u8; 64]> {
        if !has_imex_channel() {
            let message = format!(
                "cannot export the pool as Fabric: that needs an IMEX channel under {IMEX_CHANNELS} \
                 that this user may open; on one host, PosixFileDescriptor needs none"
            );
            return Err(Error::with_code(Kind::Cuda, NOT_PERMITTED, message));
        }
        self.export(HandleType::Fabric, [0; 64])
            .inspect_err(|cause| {
                if cause.code() != INVALID_VALUE {
                    let _ = self.set(PoolAttribute::ReleaseThreshold, u64::MAX);
                    self.frozen.store(true, Relaxed);
                    tracing::warn!("a pool whose export was refused keeps its memory from now on");
                }
            })
    }

    /// # Safety
    /// `value` must be what the driver expects for `handle`.
    unsafe fn import(device: &'static Device, handle: HandleType, value: usize) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: `raw` outlives the call, and the caller vouches for `value`.
        device.run(|| unsafe {
            call!(cuMemPoolImportFromShareableHandle(
                &mut raw,
                value,
                handle as i32,
                0
            ))
        })?;
        let pool = Self::with(device, raw as usize);
        pool.grant_access(device)?;
        Ok(pool)
    }

    pub fn import_descriptor(device: &'static Device, descriptor: BorrowedFd) -> Result<Self> {
        let value = descriptor.as_raw_fd() as usize;
        // SAFETY: a descriptor is passed by value.
        unsafe { Self::import(device, HandleType::PosixFileDescriptor, value) }
    }

    pub fn import_fabric_handle(device: &'static Device, handle: &[u8; 64]) -> Result<Self> {
        // SAFETY: a fabric handle is passed as a pointer to its 64 bytes.
        unsafe { Self::import(device, HandleType::Fabric, handle.as_ptr() as usize) }
    }

    pub fn export_pointer(&self, address: usize) -> Result<[u8; SHARED_POINTER_BYTES]> {
        let mut data = [0; SHARED_POINTER_BYTES];
        self.device
            // SAFETY: `data` has the size of `CUmemPoolPtrExportData`; the driver checks the address.
            .run(|| unsafe { call!(cuMemPoolExportPointer(&mut data, address)) })?;
        Ok(data)
    }

    pub fn import_pointer(&self, data: &[u8; SHARED_POINTER_BYTES]) -> Result<usize> {
        let mut address = 0;
        self.device
            // SAFETY: the pool is alive, and the arguments outlive the call.
            .run(|| unsafe { call!(cuMemPoolImportPointer(&mut address, self.handle(), data)) })?;
        Ok(address)
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        if *self.frozen.get_mut() {
            return;
        }
        // SAFETY: this is the only owner. The driver refuses to destroy a device's default pool.
        let _ = self
            .device
            .run(|| unsafe { call!(cuMemPoolDestroy(self.handle())) });
    }
}
