//! The memory behind a pinned pool, and how it is brought up quickly.

use super::mapping::{HUGE_PAGE, Mapping, advise, page_size};
use super::sizes::number_after;
use crate::cuda::{self, Device};
use crate::memory::slow;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// What one thread touches at a time.
const STRIPE: usize = 8 * HUGE_PAGE;
const MAX_NUMA_NODES: usize = 1024;

/// How to bring a region up.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// The GPU to register with. With none, the memory is only pre-faulted and locked.
    pub device: Option<&'static Device>,
    /// Threads that touch the pages; 0 for all cores. 1 with a GPU has the driver allocate.
    pub threads: usize,
    /// The preferred NUMA node; by default the GPU's.
    pub numa_node: Option<u32>,
}

/// One resident range of host memory. Any thread may use it; after its last owner, it goes
/// as one of the [`slow`] frees.
pub struct Region {
    id: u64,
    address: usize,
    size: usize,
    /// `None` if the driver allocated it.
    mapping: Option<Mapping>,
    pinned_with: OnceLock<&'static Device>,
    on_release: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Region {
    pub fn new(size: usize, placement: Placement) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        check_memory_suffices(size)?;
        let Placement {
            device,
            threads,
            numa_node,
        } = placement;
        let driver = device.filter(|_| threads == 1 && numa_node.is_none());
        let (address, mapping) = match driver {
            Some(device) => (cuda::memory::allocate_host(device, size.max(1))?, None),
            None => fault_in(size, placement).map(|mapping| (mapping.address(), Some(mapping)))?,
        };
        let region = Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            address,
            size,
            mapping,
            pinned_with: driver.map_or_else(OnceLock::new, OnceLock::from),
            on_release: Mutex::default(),
        };
        match device {
            Some(device) => region.pin(device)?,
            // SAFETY: the range is mapped, and locking changes no data.
            None if unsafe { libc::mlock(address as _, size) } != 0 => {
                tracing::debug!(
                    "{size} bytes are not locked: {}",
                    io::Error::last_os_error()
                );
            }
            None => {}
        }
        Ok(region)
    }

    /// Registers the memory with CUDA, unless it already is. It is one registration, because a
    /// copy that spans two fails.
    pub fn pin(&self, device: &'static Device) -> Result<()> {
        let _one_at_a_time = self.on_release.lock();
        if !self.is_cuda_pinned() {
            let size = self.size.max(1).next_multiple_of(page_size());
            // SAFETY: the mapping outlives the registration, which `drop` undoes first.
            unsafe { cuda::memory::register(device, self.address, size) }?;
            let _ = self.pinned_with.set(device);
        }
        Ok(())
    }

    /// Unique in the process, unlike the address.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn address(&self) -> usize {
        self.address
    }

    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.size
    }

    pub fn is_cuda_pinned(&self) -> bool {
        self.pinned_with.get().is_some()
    }

    /// Whether its addresses become invalid when it goes, unlike those of a [`Mapping`].
    pub fn is_driver_allocated(&self) -> bool {
        self.mapping.is_none()
    }

    /// Runs `action` just before the memory goes, under no lock.
    pub fn on_release(&self, action: impl FnOnce() + Send + 'static) {
        self.on_release.lock().push(Box::new(action));
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let (actions, mapping) = (
            std::mem::take(self.on_release.get_mut()),
            self.mapping.take(),
        );
        let (device, address) = (self.pinned_with.take(), self.address);
        // Unpinning waits for the device, and the last owner may be under a lock.
        slow::later(move || {
            actions.into_iter().for_each(|action| action());
            match (device, &mapping) {
                (None, _) => Ok(()),
                (Some(device), Some(_)) => cuda::memory::unregister(device, address),
                // SAFETY: every buffer, copy and Java window on the memory held the region.
                (Some(device), None) => unsafe { cuda::memory::free_host(device, address) },
            }
        });
    }
}

/// Touching more than there is would get the process killed instead of refused.
fn check_memory_suffices(size: usize) -> Result<()> {
    let read = |path: &str, label| number_after(&std::fs::read_to_string(path).ok()?, label);
    let limits = [
        read("/proc/meminfo", "MemAvailable:").map(|kib| kib << 10),
        read("/sys/fs/cgroup/memory.max", ""),
        read("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""),
    ];
    match limits.into_iter().flatten().min() {
        Some(available) if size > available => Err(Error::out_of_memory(format!(
            "a pinned pool of {size} bytes needs more than the {available} available to this process"
        ))),
        _ => Ok(()),
    }
}

fn fault_in(size: usize, placement: Placement) -> Result<Mapping> {
    let mapping = Mapping::anonymous(size)?;
    let address = mapping.address();
    // SAFETY: neither advice discards data. Without the first, a fork would move pinned pages.
    unsafe {
        advise(address, mapping.size(), libc::MADV_DONTFORK).map_err(Error::out_of_memory)?;
        if let Err(cause) = advise(address, size / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) {
            tracing::info!("no huge pages, so pinning is slower: {cause}");
        }
    }
    if let Some(node) = placement.numa_node {
        prefer_node(&mapping, node).map_err(|cause| {
            Error::argument(format!("cannot place memory on NUMA node {node}: {cause}"))
        })?;
    } else if let Some(node) = placement.device.and_then(Device::numa_node) {
        // Containers often forbid this, and the pool works all the same.
        let _ = prefer_node(&mapping, node);
    }

    let (next, page) = (AtomicUsize::new(0), page_size());
    let touch = || {
        let stripes = std::iter::repeat_with(|| next.fetch_add(STRIPE, Relaxed));
        for start in stripes.take_while(|&start| start < size) {
            for offset in (start..size.min(start + STRIPE)).step_by(page) {
                // SAFETY: the offset is inside the mapping, which nothing else uses yet.
                unsafe { ((address + offset) as *mut u8).write_volatile(0) };
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let wanted = if placement.threads == 0 {
        cores
    } else {
        placement.threads.min(cores)
    };
    std::thread::scope(|scope| {
        for _ in 1..wanted.min(size.div_ceil(STRIPE)) {
            // If a thread cannot start, the others do its share.
            let _ = std::thread::Builder::new()
                .name("pinion-touch".into())
                .spawn_scoped(scope, touch);
        }
        touch();
    });
    Ok(mapping)
}

fn prefer_node(mapping: &Mapping, node: u32) -> io::Result<()> {
    let mut mask = [0u64; MAX_NUMA_NODES / 64];
    *mask
        .get_mut(node as usize / 64)
        .ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % 64);
    let (address, size, bits) = (mapping.address(), mapping.size(), MAX_NUMA_NODES + 1);
    let mode = libc::MPOL_PREFERRED as usize;
    // SAFETY: the range is ours, and the kernel reads `bits - 1` bits of the mask.
    match unsafe {
        libc::syscall(
            libc::SYS_mbind,
            address,
            size,
            mode,
            mask.as_ptr(),
            bits,
            0usize,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
