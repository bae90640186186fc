//! What adaptors have in common, and the limiting one.

use super::tracker::Notices;
use super::{Figures, Lane, Resource};
use crate::cuda::{Device, Stream, holds};
use crate::memory::block::Block;
use crate::memory::quota::Quota;
use crate::{Error, Result};
use std::sync::Arc;

/// One step of a chain. Each method gets the rest of the chain.
pub trait Adaptor: Send + Sync + 'static {
    fn allocate(&self, size: usize, stream: &Stream, inner: &dyn Lane) -> Result<Block>;

    /// The rest of the chain has already been told.
    fn uncharge(&self, _address: usize, _size: usize, _stream: &Stream, _: &mut Notices) {}

    /// The block has gone back. This runs no user code.
    fn release(&self, _size: usize) {}

    fn limit(&self) -> usize {
        usize::MAX
    }

    fn close(&self) {}
}

/// An adaptor on top of a resource.
pub struct Adapted<A> {
    pub adaptor: A,
    inner: Arc<dyn Resource>,
}

struct AdaptedLane<A> {
    resource: Arc<Adapted<A>>,
    stream: Arc<Stream>,
    inner: Arc<dyn Lane>,
}

impl<A: Adaptor> Adapted<A> {
    pub fn new(adaptor: A, inner: Arc<dyn Resource>) -> Arc<Self> {
        Arc::new(Self { adaptor, inner })
    }
}

impl<A: Adaptor> Resource for Adapted<A> {
    fn device(&self) -> &'static Device {
        self.inner.device()
    }

    fn lane(self: Arc<Self>, stream: &Arc<Stream>) -> Arc<dyn Lane> {
        let inner = self.inner.clone().lane(stream);
        Arc::new(AdaptedLane {
            resource: self,
            stream: stream.clone(),
            inner,
        })
    }

    fn figures(&self) -> Figures {
        let figures = self.inner.figures();
        Figures {
            limit: figures.limit.min(self.adaptor.limit()),
            ..figures
        }
    }

    fn close(&self) {
        self.adaptor.close();
    }
}

impl<A: Adaptor> Lane for AdaptedLane<A> {
    fn allocate(&self, size: usize) -> Result<Block> {
        self.resource
            .adaptor
            .allocate(size, &self.stream, &*self.inner)
    }

    fn uncharge(&self, address: usize, size: usize, notices: &mut Notices) {
        self.inner.uncharge(address, size, notices);
        self.resource
            .adaptor
            .uncharge(address, size, &self.stream, notices);
    }

    fn release(&self, block: Block, size: usize) {
        self.inner.release(block, size);
        self.resource.adaptor.release(size);
    }

    fn trim(&self, block: Block, size: usize) -> u32 {
        self.inner.trim(block, size)
    }
}

/// Refuses requests that would take the sum, each rounded up to the alignment, past a limit.
pub struct Limiter {
    quota: Quota,
    limit: usize,
    alignment: usize,
}

impl Limiter {
    pub fn new(limit: usize, alignment: usize) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(Error::argument(format!(
                "the alignment {alignment} is not a power of two"
            )));
        }
        Ok(Self {
            quota: Quota::new(limit),
            limit,
            alignment,
        })
    }

    fn charge_for(&self, size: usize) -> usize {
        size.saturating_add(self.alignment - 1) & !(self.alignment - 1)
    }
}

impl Adaptor for Limiter {
    fn allocate(&self, size: usize, stream: &Stream, inner: &dyn Lane) -> Result<Block> {
        let charge = self.charge_for(size);
        let granted = || self.quota.charge(charge);
        // Closed buffers count until their copies end, so those are worth waiting for.
        let after_holds = || {
            holds::release_finished();
            Ok::<_, Error>(
                granted()
                    || holds::any() && holds::release_all(stream.device()).map(|()| granted())?,
            )
        };
        if !granted() && !after_holds()? {
            return Err(Error::out_of_memory(
                "the request would pass the resource's limit",
            ));
        }
        inner
            .allocate(size)
            .inspect_err(|_| self.quota.refund(charge))
    }

    fn release(&self, size: usize) {
        self.quota.refund(self.charge_for(size));
    }

    fn limit(&self) -> usize {
        self.limit
    }
}
