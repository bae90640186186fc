//! `NativePinned`: pinned pools, the application's and Pinion's own.

use super::buffers::ANCHORS;
use super::native::{Method, natives};
use crate::handle::Handle;
use crate::memory::host::internal;
use crate::memory::host::pinned::{self, POOLS, PinnedPool, Statistics};
use crate::memory::host::region::Placement;
use crate::memory::slow;
use crate::{Error, Kind, Result, cuda};
use std::sync::Arc;
use std::time::Duration;

pub fn methods() -> Vec<Method> {
    natives![
        create,
        close,
        describe,
        statistics,
        try_allocate,
        allocate_or_wait,
        share,
        configure_own,
        allocate_own,
        free_own,
        anchor,
    ]
}

/// As in `PinnedPool.Builder`.
const NO_GPU: i32 = -2;

/// A negative `gpu` or `numa_node` leaves the choice to Pinion.
fn create(size: i64, gpu: i32, threads: i32, numa_node: i32) -> Result<Handle> {
    let negative = |_| {
        Error::new(
            Kind::InvalidArgument,
            format!("the pool size is negative: {size}"),
        )
    };
    let size = usize::try_from(size).map_err(negative)?;
    let device = match cuda::available() {
        Ok(()) if gpu == NO_GPU => None,
        Ok(()) if gpu >= 0 => Some(cuda::select_device(gpu)?),
        Ok(()) => Some(cuda::bind()?),
        Err(cause) => {
            tracing::info!("the pinned pool is plain host memory. {cause}");
            None
        }
    };
    let placement = Placement {
        device,
        threads: threads as usize,
        numa_node: numa_node.try_into().ok(),
    };
    // An earlier pool may still have the memory.
    slow::run_pending();
    Ok(POOLS.insert(Arc::new(PinnedPool::new(size, placement)?)))
}

fn close(pool: Handle) -> Result<()> {
    let pool = POOLS.remove(pool)?;
    internal::unshare(&pool);
    pool.close();
    drop(pool);
    cuda::holds::release_finished();
    slow::run_pending();
    Ok(())
}

/// Address, size, whether it is registered with CUDA, and whether the driver allocated it.
fn describe(pool: Handle) -> Result<Vec<i64>> {
    let pool = POOLS.get(pool)?;
    let region = pool.region();
    let flags = [region.is_cuda_pinned(), region.is_driver_allocated()].map(i64::from);
    Ok([[region.address() as i64, region.len() as i64], flags].concat())
}

fn statistics(pool: Handle) -> Result<Vec<i64>> {
    let Statistics {
        used,
        peak,
        largest_free,
    } = POOLS.get(pool)?.statistics();
    Ok(vec![used as i64, peak as i64, largest_free as i64])
}

/// 0 if there is no room, and -1 if the pool is closed.
fn try_allocate(pool: Handle, size: usize) -> Result<Handle> {
    Ok(pinned::try_allocate(pool, size).map_or(Handle(-1), |found| found.unwrap_or(Handle::NONE)))
}

fn allocate_or_wait(pool: Handle, size: usize, nanos: usize) -> Result<Handle> {
    let patience = Duration::from_nanos(nanos as u64);
    Ok(POOLS
        .get(pool)?
        .allocate_or_wait(size, patience)
        .unwrap_or(Handle::NONE))
}

fn share(pool: Handle) -> Result<()> {
    internal::share(Arc::clone(&*POOLS.get(pool)?));
    Ok(())
}

fn configure_own(size: usize) -> Result<bool> {
    internal::configure(size)
}

fn allocate_own(size: usize) -> Result<usize> {
    internal::allocate_by_address(size)
}

fn free_own(address: u64) -> Result<()> {
    internal::free_by_address(address as usize)
}

fn anchor(pool: Handle) -> Result<Handle> {
    Ok(ANCHORS.insert(POOLS.get(pool)?.region().clone()))
}
