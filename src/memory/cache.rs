//! Whole freed blocks, kept for one thread or stream to use again.

use super::block::Block;

/// Each power of two is split into `1 << SPLIT` bins.
const SPLIT: u32 = 4;
const BINS: usize = (33 - SPLIT as usize) << SPLIT;
/// A request looks this many bins up, so a block is under 1.32 times its request.
const REACH: usize = 4;
const MAX_BLOCKS: usize = 8192;
const END: u32 = u32::MAX;

/// Not thread safe: its owner locks it. Dropping it does not free the blocks.
pub struct BlockCache {
    /// Linked lists, newest first: one for each bin, and one of unused entries.
    entries: Vec<(Block, u32)>,
    first: [u32; BINS],
    unused: u32,
    occupied: [u8; BINS / 8 + 2],
    bytes: usize,
}

#[inline]
fn bin_of(units: u32) -> usize {
    let shift = (units | 1 << SPLIT).ilog2() - SPLIT;
    ((shift << SPLIT) + (units >> shift)) as usize
}

impl Default for BlockCache {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            first: [END; BINS],
            unused: END,
            occupied: [0; _],
            bytes: 0,
        }
    }
}

impl BlockCache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes a block of at least `units`, and not much more.
    #[inline]
    pub fn take(&mut self, units: u32) -> Option<Block> {
        let own = bin_of(units);
        let own_fits = self
            .entries
            .get(self.first[own] as usize)
            .is_some_and(|e| e.0.units >= units);
        let near = u16::from_le_bytes([self.occupied[own / 8], self.occupied[own / 8 + 1]]);
        let reach = REACH.min(units as usize / 4);
        let candidates = (near >> (own % 8)) & ((2 << reach) - 2) | u16::from(own_fits);
        if candidates == 0 {
            return None;
        }
        let bin = own + candidates.trailing_zeros() as usize;
        let index = self.first[bin];
        let (block, next) = &mut self.entries[index as usize];
        self.first[bin] = std::mem::replace(next, self.unused);
        self.unused = index;
        self.occupied[bin / 8] &= !(u8::from(self.first[bin] == END) << (bin % 8));
        self.bytes -= block.bytes();
        Some(*block)
    }

    #[inline]
    pub fn put(&mut self, block: Block) {
        let bin = bin_of(block.units);
        let entry = (block, self.first[bin]);
        self.first[bin] = match self.entries.get_mut(self.unused as usize) {
            Some(unused) => std::mem::replace(&mut self.unused, std::mem::replace(unused, entry).1),
            None => {
                self.entries.push(entry);
                self.entries.len() as u32 - 1
            }
        };
        self.occupied[bin / 8] |= 1 << (bin % 8);
        self.bytes += block.bytes();
    }

    /// Whether it holds more than `limit` bytes, or too many blocks. Owners then empty it whole,
    /// which also clears out sizes that are no longer asked for.
    #[inline]
    pub fn exceeds(&self, limit: usize) -> bool {
        self.bytes > limit || self.entries.len() > MAX_BLOCKS
    }

    pub fn drain(&mut self) -> Vec<Block> {
        let mut blocks = Vec::new();
        if self.bytes > 0 {
            for mut index in self.first {
                while let Some(&(block, next)) = self.entries.get(index as usize) {
                    blocks.push(block);
                    index = next;
                }
            }
            self.entries.clear();
            *self = Self {
                entries: std::mem::take(&mut self.entries),
                ..Self::default()
            };
        }
        blocks
    }
}
