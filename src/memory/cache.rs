//! Whole freed blocks, kept for one thread or stream to use again.

use super::block::{Block, size_class};

/// Each power of two is split into `1 << SPLIT` bins.
const SPLIT: u32 = 4;
const BINS: usize = (33 - SPLIT as usize) << SPLIT;
/// How many bins up a request looks: for a block of under 1.32, 4.25 or 1.07 times its size.
pub const NEAR: usize = 4;
pub const FAR: usize = 32;
pub const SAME: usize = 0;
/// A fixed pool places blocks exactly until it has seen this much churn.
pub const FREES_BEFORE_CACHING: usize = 4096;
const SEARCH_DEPTH: usize = 16;
const MAX_BLOCKS: usize = 8192;
const END: u32 = u32::MAX;

/// Not thread safe: its owner locks it. Dropping it does not free the blocks.
pub struct BlockCache {
    /// Linked lists, newest first: one for each bin, and one of unused entries.
    entries: Vec<(Block, u32)>,
    first: [u32; BINS],
    unused: u32,
    occupied: [u64; BINS / 64 + 2],
    last_evicted: usize,
    blocks: usize,
    bytes: usize,
}

#[inline]
fn bin_of(units: u32) -> usize {
    size_class(units, SPLIT)
}

impl Default for BlockCache {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            first: [END; BINS],
            unused: END,
            occupied: [0; _],
            last_evicted: 0,
            blocks: 0,
            bytes: 0,
        }
    }
}

impl BlockCache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes a block of at least `units` from the lowest bin within `reach`.
    #[inline(always)]
    pub fn take(&mut self, units: u32, reach: usize) -> Option<Block> {
        let own = bin_of(units);
        let own_fits = self
            .entries
            .get(self.first[own] as usize)
            .is_some_and(|e| e.0.units >= units);
        let words =
            u128::from(self.occupied[own / 64 + 1]) << 64 | u128::from(self.occupied[own / 64]);
        // The smallest bins are one unit apart, so each is a large step.
        let reach = reach.min((units as usize * reach) >> SPLIT);
        let candidates = (words >> (own % 64)) as u64 & ((2 << reach) - 2) | u64::from(own_fits);
        (candidates != 0).then(|| self.pop(own + candidates.trailing_zeros() as usize))
    }

    /// The last look before a miss: an older block in the request's own bin, of which `take` sees
    /// only the newest. With `exact`, only the same size will do.
    #[cold]
    pub fn search(&mut self, units: u32, exact: bool) -> Option<Block> {
        let bin = bin_of(units);
        let mut index = self.first[bin];
        for _ in 0..SEARCH_DEPTH {
            let &(block, next) = self.entries.get(index as usize)?;
            if block.units == units || block.units > units && !exact {
                let newest = self.first[bin] as usize;
                self.entries[index as usize].0 =
                    std::mem::replace(&mut self.entries[newest].0, block);
                return Some(self.pop(bin));
            }
            index = next;
        }
        None
    }

    /// Takes any block. The bins take turns, so sizes that are no longer asked for go too.
    pub fn evict(&mut self) -> Option<Block> {
        let mut bins = (self.last_evicted + 1..BINS).chain(0..=self.last_evicted);
        self.last_evicted = bins.find(|&bin| self.first[bin] != END)?;
        Some(self.pop(self.last_evicted))
    }

    #[inline(always)]
    fn pop(&mut self, bin: usize) -> Block {
        let index = self.first[bin];
        let (block, next) = &mut self.entries[index as usize];
        self.first[bin] = std::mem::replace(next, self.unused);
        self.unused = index;
        self.occupied[bin / 64] &= !(u64::from(self.first[bin] == END) << (bin % 64));
        self.bytes -= block.bytes();
        self.blocks -= 1;
        *block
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
        self.occupied[bin / 64] |= 1 << (bin % 64);
        self.blocks += 1;
        self.bytes += block.bytes();
    }

    /// Whether it holds more than `limit` bytes, or too many blocks.
    #[inline]
    pub fn exceeds(&self, limit: usize) -> bool {
        self.bytes > limit || self.blocks > MAX_BLOCKS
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
