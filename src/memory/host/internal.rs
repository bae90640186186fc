//! Pinion's own pinned memory: for staging copies, for received messages and for the C API.
//!
//! It comes from the application's pool if that is shared, then from a small pool of Pinion's own,
//! which starts when it is first needed.

use super::pageable;
use super::pinned::PinnedPool;
use super::region::Placement;
use super::sizes::parse_size;
use crate::handle::Handle;
use crate::memory::buffer::{self, BUFFERS};
use crate::{Error, Result, cuda};
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

const SIZE_VARIABLE: &str = "LIBCUDF_PINNED_POOL_SIZE";
const LARGEST_DEFAULT: usize = 100 << 20;
const DEFAULT_WITHOUT_GPU: usize = 32 << 20;

static SHARED: RwLock<Option<Arc<PinnedPool>>> = RwLock::new(None);
static BY_ADDRESS: Mutex<BTreeMap<usize, Handle>> = Mutex::new(BTreeMap::new());
static OWN: OnceLock<Option<PinnedPool>> = OnceLock::new();
/// Whether the own pool's size is settled. Locked while that pool starts.
static SETTLED: Mutex<bool> = Mutex::new(false);

/// Lets Pinion draw on the application's pool.
pub fn share(pool: Arc<PinnedPool>) {
    *SETTLED.lock() = true;
    let _previous = SHARED.write().replace(pool);
}

pub fn unshare(pool: &Arc<PinnedPool>) {
    SHARED.write().take_if(|shared| Arc::ptr_eq(shared, pool));
}

/// Starts the own pool with this size; 0 means none. False if it is too late to choose.
pub fn configure(size: usize) -> Result<bool> {
    let mut settled = SETTLED.lock();
    if !*settled {
        let _ = OWN.set(start(Some(size))?);
    }
    Ok(!std::mem::replace(&mut *settled, true))
}

fn gpu_in_use() -> Result<Option<&'static cuda::Device>> {
    cuda::started().then(cuda::bind).transpose()
}

fn start(configured: Option<usize>) -> Result<Option<PinnedPool>> {
    let device = gpu_in_use()?;
    let from_environment = std::env::var(SIZE_VARIABLE)
        .ok()
        .filter(|text| !text.trim().is_empty());
    let size = match (from_environment, configured, device) {
        (Some(text), ..) => parse_size(SIZE_VARIABLE, &text)?,
        (_, Some(size), _) => size,
        (.., Some(device)) => (device.total_memory()? / 200).min(LARGEST_DEFAULT),
        _ => DEFAULT_WITHOUT_GPU,
    };
    (size > 0)
        .then(|| {
            PinnedPool::new(
                size,
                Placement {
                    device,
                    ..Placement::default()
                },
            )
        })
        .transpose()
}

fn own_pool() -> Option<&'static PinnedPool> {
    if OWN.get().is_none() {
        let mut settled = SETTLED.lock();
        *settled = true;
        OWN.get_or_init(|| {
            start(None)
                .inspect_err(|cause| tracing::warn!("no internal pinned pool: {cause}"))
                .ok()?
        });
    }
    let pool = OWN.get()?.as_ref()?;
    // The pool may have started before the process first used its GPU.
    if cuda::started() && !pool.region().is_cuda_pinned() {
        cuda::bind()
            .and_then(|device| pool.region().pin(device))
            .ok()?;
    }
    Some(pool)
}

fn from_pools(size: usize, fits: impl Fn(&PinnedPool) -> bool) -> Option<Handle> {
    let shared = SHARED.read().clone();
    shared
        .filter(|pool| fits(pool))
        .and_then(|pool| pool.try_allocate(size))
        .or_else(|| own_pool()?.try_allocate(size))
}

/// A pinned buffer that a GPU in use can reach, or `None` if no pool has room for one.
pub fn try_allocate(size: usize) -> Option<Handle> {
    from_pools(size, |pool| {
        !cuda::started() || pool.region().is_cuda_pinned()
    })
}

/// A buffer for a received message: pinned if there is room, else pageable.
pub fn allocate_message(size: usize) -> Result<Handle> {
    from_pools(size, |_| true).map_or_else(|| pageable::allocate(size), Ok)
}

/// Pinned memory for a caller that keeps only the address: from the pools if there is room, else
/// from a region of its own.
pub fn allocate_by_address(size: usize) -> Result<usize> {
    if size == 0 {
        return Ok(0);
    }
    let device = cuda::available().is_ok().then(cuda::bind).transpose()?;
    let alone = || {
        let pool = PinnedPool::new(
            size,
            Placement {
                device,
                ..Placement::default()
            },
        )?;
        Ok::<_, Error>(
            pool.try_allocate(size)
                .expect("a fresh pool has room for its own size"),
        )
    };
    let buffer = try_allocate(size).map_or_else(alone, Ok)?;
    let address = BUFFERS.get(buffer)?.address();
    BY_ADDRESS.lock().insert(address, buffer);
    Ok(address)
}

pub fn free_by_address(address: usize) -> Result<()> {
    let buffer = BY_ADDRESS.lock().remove(&address);
    match buffer {
        Some(buffer) => buffer::close(buffer),
        None if address == 0 => Ok(()),
        None => Err(Error::argument(format!(
            "{address:#x} is not a live pinned allocation"
        ))),
    }
}
