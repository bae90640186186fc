//! Device memory resources.
//!
//! A [`Resource`] is a chain of adaptors on a store of memory. It is used through a [`Lane`]: the
//! same chain, specialised for one stream, with that stream's cache of freed blocks at its end.
//! Threads on different streams so share almost nothing.

pub mod adaptors;
pub mod async_pool;
mod cached;
pub mod carved;
pub mod direct;
pub mod logging;
mod registry;
pub mod sharing;
mod ticket;
pub mod tracker;

pub use cached::{Cached, shed_excess};
pub use registry::{
    Lease, Opened, adopt, allocate, close, current, forget_retired_streams, live_buffers, lookup,
    open, set_current, tidy,
};

use super::block::Block;
use super::slow;
use crate::Result;
use crate::cuda::{Device, Stream};
use std::any::Any;
use std::sync::Arc;
use tracker::Notices;

/// A source of device memory. Any thread may use it; it lives while any of its lanes does.
pub trait Resource: Any + Send + Sync {
    fn device(&self) -> &'static Device;

    fn lane(self: Arc<Self>, stream: &Arc<Stream>) -> Arc<dyn Lane>;

    fn figures(&self) -> Figures;

    /// Its owner has closed it; only buffers that are still out will use it again.
    fn close(&self) {}
}

/// A resource as one stream uses it. Any thread may use it.
pub trait Lane: Send + Sync {
    /// The block may be used in stream order. `size` is not 0.
    fn allocate(&self, size: usize) -> Result<Block>;

    /// The first half of a free, when the user closes: counts it, and notes what handlers must hear.
    fn uncharge(&self, address: usize, size: usize, notices: &mut Notices);

    /// The second half, when no copy or transfer needs the block. It runs no user code.
    fn release(&self, block: Block, size: usize);

    /// Frees what a live block has beyond `size`, if that is possible, and returns its units.
    fn trim(&self, block: Block, _size: usize) -> u32 {
        block.units
    }

    /// Both halves of a free, and then the handlers. The caller must hold no lock.
    fn free(&self, block: Block, size: usize) -> Result<()> {
        let mut notices = Notices::default();
        self.uncharge(block.address, size, &mut notices);
        self.release(block, size);
        slow::run_pending();
        notices.deliver()
    }
}

/// What an out-of-memory error reports.
#[derive(Clone, Copy)]
pub struct Figures {
    pub used: usize,
    pub reserved: usize,
    pub limit: usize,
}
