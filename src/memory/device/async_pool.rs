//! A CUDA memory pool as a resource, with figures that leave Pinion's caches out.

use super::cached::{Cached, Store};
use crate::cuda::{self, Device, HandleType, MemoryPool, PoolAttribute, Stream, holds};
use crate::memory::block::{Block, UNIT};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub type AsyncPool = Cached<PoolStore>;

/// The handles that an `AsyncPool` owns, so that none gets two owners.
static OWNED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

pub struct PoolStore {
    pool: MemoryPool,
    threshold: AtomicUsize,
    maximum: usize,
}

pub struct Properties {
    /// Reserved at once. It is no cap, and goes at the next wait if it is over the threshold.
    pub initial_size: usize,
    pub release_threshold: usize,
    /// 0 leaves it to the system.
    pub maximum_size: usize,
    pub handle_type: HandleType,
}

impl AsyncPool {
    pub fn create(device: &'static Device, properties: &Properties) -> Result<Arc<Self>> {
        let &Properties {
            initial_size,
            release_threshold,
            maximum_size,
            handle_type,
        } = properties;
        if maximum_size != 0 && initial_size > maximum_size {
            let message =
                format!("the initial size {initial_size} is over the maximum {maximum_size}");
            return Err(Error::argument(message));
        }
        let pool = MemoryPool::new(device, handle_type, maximum_size)?;
        pool.set(PoolAttribute::ReleaseThreshold, release_threshold as u64)?;
        if handle_type == HandleType::Fabric {
            pool.grant_peer_access()?;
        }
        if initial_size > 0 {
            let stream = Stream::new(device, true)?;
            let address = pool.allocate(initial_size, &stream).map_err(|cause| {
                let message = format!("{cause}, priming a pool with {initial_size} bytes");
                Error::with_code(cause.kind(), cause.code(), message)
            })?;
            cuda::memory::free_async(address, &stream)?;
        }
        Self::own(pool, maximum_size)
    }

    pub fn own(pool: MemoryPool, maximum: usize) -> Result<Arc<Self>> {
        // An imported pool has no attributes, and allocates nothing.
        let threshold = pool.get(PoolAttribute::ReleaseThreshold).unwrap_or(0);
        let threshold = AtomicUsize::new(threshold as usize);
        OWNED.lock().push(pool.raw());
        Cached::new(PoolStore {
            pool,
            threshold,
            maximum,
        })
    }

    /// Takes over a pool that native code created on `device`.
    ///
    /// # Safety
    /// `raw` must be 0, a handle that Pinion owns, or a live pool that nothing else will destroy.
    pub unsafe fn adopt(device: &'static Device, raw: usize) -> Result<Arc<Self>> {
        if raw < 4096 || raw >> 56 != 0 || !raw.is_multiple_of(align_of::<usize>()) {
            return Err(Error::argument(format!(
                "{raw:#x} is not a memory pool's handle"
            )));
        }
        if OWNED.lock().contains(&raw) {
            return Err(Error::argument(format!(
                "the memory pool {raw:#x} already has an owner"
            )));
        }
        // SAFETY: the caller vouches for it.
        Self::own(unsafe { MemoryPool::adopt(device, raw) }, 0)
    }

    pub fn pool(&self) -> &MemoryPool {
        &self.store().pool
    }

    pub fn trim_to(&self, keep: usize) -> Result<()> {
        if self.pool().get(PoolAttribute::ReservedMemCurrent)? as usize <= keep {
            return Ok(());
        }
        holds::release_finished();
        self.flush_idle_streams();
        self.pool().trim_to(keep)
    }

    pub fn attribute(&self, attribute: PoolAttribute) -> Result<u64> {
        // Native code can draw on the same pool through its handle.
        let foreign = || {
            let total = self.pool().get(PoolAttribute::UsedMemCurrent)?;
            Ok::<_, Error>(total.saturating_sub(self.drawn() as u64))
        };
        match attribute {
            PoolAttribute::UsedMemCurrent => Ok(self.gauge.used() as u64 + foreign()?),
            PoolAttribute::UsedMemHigh => Ok(self.gauge.peak() as u64 + foreign()?),
            _ => self.pool().get(attribute),
        }
    }

    pub fn set_attribute(&self, attribute: PoolAttribute, value: u64) -> Result<()> {
        use PoolAttribute::*;
        match attribute {
            ReservedMemCurrent | UsedMemCurrent => {
                Err(Error::argument(format!("{attribute:?} is read-only")))
            }
            ReservedMemHigh | UsedMemHigh if value != 0 => Err(Error::argument(format!(
                "{attribute:?} can only be reset, by setting it to 0"
            ))),
            UsedMemHigh => {
                self.gauge.restart_peak();
                self.pool().set(attribute, 0)
            }
            ReservedMemHigh => self.pool().set(attribute, 0),
            ReleaseThreshold => {
                self.store().threshold.store(value as usize, Relaxed);
                self.flush(false);
                self.pool().set(attribute, value)
            }
            _ => self.pool().set(attribute, u64::from(value != 0)),
        }
    }
}

impl Store for PoolStore {
    fn device(&self) -> &'static Device {
        self.pool.device()
    }

    fn take(&self, units: u32, stream: &Arc<Stream>) -> Result<Block> {
        Ok(Block {
            address: self.pool.allocate(units as usize * UNIT, stream)?,
            units,
            node: 0,
        })
    }

    fn give(&self, blocks: &[Block], stream: &Stream) -> Result<()> {
        blocks
            .iter()
            .map(|block| cuda::memory::free_async(block.address, stream))
            .fold(Ok(()), Result::and)
    }

    fn reserved(&self) -> Option<usize> {
        self.pool
            .get(PoolAttribute::ReservedMemCurrent)
            .ok()
            .map(|bytes| bytes as usize)
    }

    fn limit(&self) -> Option<usize> {
        (self.maximum != 0).then_some(self.maximum)
    }

    #[inline]
    fn cache_below(&self) -> usize {
        self.threshold.load(Relaxed)
    }

    /// What a live block wastes cannot be taken back, so a maximum would be reached early.
    fn tolerates_slack(&self) -> bool {
        self.maximum == 0
    }

    fn is_overgrown(&self) -> bool {
        self.reserved()
            .is_some_and(|reserved| reserved > self.cache_below())
    }

    fn shrink(&self) {
        let _ = self
            .device()
            .synchronize()
            .and_then(|()| self.pool.trim_to(0));
    }
}

impl Drop for PoolStore {
    fn drop(&mut self) {
        OWNED.lock().retain(|&raw| raw != self.pool.raw());
    }
}
