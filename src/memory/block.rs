//! What allocators hand out.

use crate::{Error, Result};

/// Every block's size and address is a multiple of this.
pub const UNIT: usize = 256;
/// The largest block or pool: just under 1 TiB.
pub const MAX_BYTES: usize = u32::MAX as usize * UNIT;

/// A range of host or device memory. Plain data: whoever has it must give it back once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: usize,
    pub units: u32,
    /// The `Heap`'s name for it, if it came from one.
    pub node: u32,
}

impl Block {
    /// The answer to a request for 0 bytes.
    pub const EMPTY: Self = Self {
        address: 0,
        units: 0,
        node: 0,
    };

    #[inline]
    pub fn bytes(&self) -> usize {
        self.units as usize * UNIT
    }
}

/// The units that hold `bytes`, or an out-of-memory error past [`MAX_BYTES`].
#[inline]
pub fn units_for(bytes: usize) -> Result<u32> {
    u32::try_from(bytes.div_ceil(UNIT))
        .map_err(|_| Error::out_of_memory(format!("{bytes} bytes is over the limit of 1 TiB")))
}

/// The size class of `units`, where each power of two is split into `1 << split` classes.
#[inline]
pub fn size_class(units: u32, split: u32) -> usize {
    let shift = (units | 1 << split).ilog2() - split;
    ((shift << split) + (units >> shift)) as usize
}
