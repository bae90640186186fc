//! One driver allocation for each request.

use super::cached::{Cached, Store};
use crate::cuda::{self, Device, Stream};
use crate::handle::{Handle, Ref};
use crate::memory::block::{Block, UNIT};
use crate::memory::buffer::{BUFFERS, Buffer, Owner};
use crate::memory::slow;
use crate::memory::span::known_range;
use crate::{Error, Result};
use std::sync::Arc;

pub struct Direct {
    device: &'static Device,
    managed: bool,
}

pub fn new(device: &'static Device, managed: bool) -> Result<Arc<Cached<Direct>>> {
    Cached::new(Direct { device, managed })
}

impl Store for Direct {
    fn device(&self) -> &'static Device {
        self.device
    }

    fn take(&self, units: u32, _: &Arc<Stream>) -> Result<Block> {
        let address = cuda::memory::allocate(self.device, units as usize * UNIT, self.managed)?;
        Ok(Block {
            address,
            units,
            node: 0,
        })
    }

    /// The driver itself waits for the work that may use such memory.
    fn give(&self, blocks: &[Block], _: &Stream) -> Result<()> {
        for &Block { address, .. } in blocks {
            let device = self.device;
            slow::later(move || cuda::memory::free(device, address));
        }
        Ok(())
    }
}

/// A buffer of its own driver allocation, outside every resource.
pub fn allocate(size: usize, stream: Arc<Stream>) -> Result<Handle> {
    let address = if size == 0 {
        0
    } else {
        cuda::memory::allocate(stream.device(), size, false)?
    };
    Ok(own(address, size, stream, false))
}

/// Takes over a whole driver allocation.
pub fn take_over(address: usize, size: usize, stream: Arc<Stream>) -> Result<Handle> {
    let mut is_pooled = false;
    if address != 0 || size != 0 {
        let known = known_range(address, size)?;
        is_pooled = known.pool != 0;
        let ours = |buffer: Ref<Buffer>| {
            buffer.address() == address && matches!(buffer.owner(), Owner::Device(_))
        };
        if !known.on_device || known.range.start != address {
            return Err(Error::argument(format!(
                "{address:#x} is not the start of a device allocation"
            )));
        }
        if BUFFERS.open().any(ours) {
            return Err(Error::argument(format!(
                "another buffer already owns {address:#x}"
            )));
        }
    }
    Ok(own(address, size, stream, is_pooled))
}

fn own(address: usize, size: usize, stream: Arc<Stream>, is_pooled: bool) -> Handle {
    let device = stream.device();
    let free = move || {
        if address == 0 {
            Ok(())
        } else {
            // The driver's free waits for pending work, except on a pool's memory.
            let idle = if is_pooled {
                device.synchronize()
            } else {
                Ok(())
            };
            idle.and(cuda::memory::free(device, address))
        }
    };
    super::adopt(address, size, stream, free, false)
}
