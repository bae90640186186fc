//! The sub-allocator: two-level segregated fit over address ranges that it never touches.
//!
//! Allocating and freeing take constant time, and freed neighbours merge at once. All bookkeeping
//! is outside the ranges, so they can be filled to the last byte, and can be device memory.

use super::block::{Block, UNIT, size_class};
use std::ops::Range;

/// Each power of two is split into `1 << SPLIT` size classes, so a class spans at most 1.6%.
const SPLIT: u32 = 6;
const LEVELS: usize = 33 - SPLIT as usize;
const CLASSES: usize = LEVELS << SPLIT;

/// Node 0 is no range. It takes the writes meant for a missing neighbour, which saves branches.
const NONE: u32 = 0;
/// In `previous_free`: the range is allocated.
const IN_USE: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Node {
    address: usize,
    units: u32,
    below: u32,
    above: u32,
    previous_free: u32,
    next_free: u32,
}

const NO_NODE: Node = Node {
    address: 0,
    units: 0,
    below: NONE,
    above: NONE,
    previous_free: IN_USE,
    next_free: NONE,
};

/// Not thread safe: its owner locks it.
pub struct Heap {
    nodes: Vec<Node>,
    /// The first unused node; the rest follow through `next_free`.
    spare: u32,
    levels: u32,
    classes: [u64; LEVELS],
    first_free: Box<[u32; CLASSES]>,
    /// No free range of a class is larger than this, which spares a hopeless search.
    size_bound: Box<[u32; CLASSES]>,
    free_units: usize,
}

#[inline]
fn class_of(units: u32) -> usize {
    size_class(units, SPLIT)
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            nodes: vec![NO_NODE],
            spare: NONE,
            levels: 0,
            classes: [0; LEVELS],
            first_free: Box::new([NONE; CLASSES]),
            size_bound: Box::new([0; CLASSES]),
            free_units: 0,
        }
    }
}

impl Heap {
    /// Adds a free range. It never merges with ranges that were added separately.
    pub fn add(&mut self, address: usize, units: u32) {
        if units > 0 {
            let node = self.new_node(Node {
                address,
                units,
                ..NO_NODE
            });
            self.link(node, units);
            self.free_units += units as usize;
        }
    }

    pub fn free_bytes(&self) -> usize {
        self.free_units * UNIT
    }

    /// The most ranges, free and allocated, that it has had at once.
    pub fn ranges(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn largest_free_bytes(&self) -> usize {
        let Some(level) = self.levels.checked_ilog2() else {
            return 0;
        };
        let class = (level << SPLIT) + self.classes[level as usize].ilog2();
        let sizes = self
            .free_list(class as usize)
            .map(|node| self.node(node).units);
        sizes.max().unwrap_or(0) as usize * UNIT
    }

    /// Fails only if no free range is large enough. `units` must not be 0.
    #[inline]
    pub fn allocate(&mut self, units: u32) -> Option<Block> {
        let class = class_of(units);
        let mut index = self.first_free[class];
        if self.node(index).units < units {
            index = match self.class_above(class) {
                Some(larger) => self.first_free[larger],
                None => self.search(class, units)?,
            };
        }
        let found = *self.node(index);
        self.unlink(&found);
        self.node_mut(index).previous_free = IN_USE;
        self.free_units -= units as usize;
        if found.units > units {
            let rest = self.split(index, units);
            self.link(rest, found.units - units);
        }
        Some(Block {
            address: found.address,
            units,
            node: index,
        })
    }

    /// Takes back a block of this heap, and returns the free range that it is now part of.
    #[inline]
    pub fn free(&mut self, block: Block) -> Range<usize> {
        let mut index = block.node;
        let mut node = *self.node(index);
        assert!(
            node.previous_free == IN_USE && index != NONE,
            "a block was freed twice"
        );
        self.free_units += node.units as usize;
        let above = *self.node(node.above);
        if above.previous_free != IN_USE {
            self.unlink(&above);
            self.retire(node.above);
            (node.units, node.above) = (node.units + above.units, above.above);
        }
        let below = *self.node(node.below);
        if below.previous_free != IN_USE {
            self.unlink(&below);
            self.retire(index);
            index = node.below;
            node = Node {
                units: below.units + node.units,
                above: node.above,
                ..below
            };
        }
        *self.node_mut(index) = node;
        self.node_mut(node.above).below = index;
        self.link(index, node.units);
        node.address..node.address + node.units as usize * UNIT
    }

    /// Cuts an allocated block down to `units`, and returns the rest, if any, as another.
    pub fn split_off(&mut self, node: u32, units: u32) -> Option<Block> {
        let node = (self.node(node).units > units).then(|| self.split(node, units))?;
        let Node { address, units, .. } = *self.node(node);
        Some(Block {
            address,
            units,
            node,
        })
    }

    /// Cuts a node down to `units`, and returns an allocated node for the rest.
    #[inline]
    fn split(&mut self, index: u32, units: u32) -> u32 {
        let whole = *self.node(index);
        let rest = self.new_node(Node {
            address: whole.address + units as usize * UNIT,
            units: whole.units - units,
            below: index,
            above: whole.above,
            ..NO_NODE
        });
        self.node_mut(whole.above).below = rest;
        let node = self.node_mut(index);
        (node.units, node.above) = (units, rest);
        rest
    }

    #[inline]
    fn class_above(&self, class: usize) -> Option<usize> {
        let level = class >> SPLIT;
        let same_level = self.classes[level] & (!1 << (class % (1 << SPLIT)));
        let (level, classes) = if same_level != 0 {
            (level, same_level)
        } else {
            let level = (self.levels & (!1 << level)).trailing_zeros() as usize;
            (level, *self.classes.get(level)?)
        };
        Some((level << SPLIT) + classes.trailing_zeros() as usize)
    }

    /// The last resort: a range in the request's own class that is not first in its list.
    #[cold]
    fn search(&mut self, class: usize, units: u32) -> Option<u32> {
        if self.size_bound[class] < units {
            return None;
        }
        let found = self
            .free_list(class)
            .find(|&node| self.node(node).units >= units);
        if found.is_none() {
            let sizes = self.free_list(class).map(|node| self.node(node).units);
            self.size_bound[class] = sizes.max().unwrap_or(0);
        }
        found
    }

    fn free_list(&self, class: usize) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(self.first_free[class]), |&node| {
            Some(self.node(node).next_free)
        })
        .take_while(|&node| node != NONE)
    }

    #[inline]
    fn link(&mut self, index: u32, units: u32) {
        let class = class_of(units);
        let first = std::mem::replace(&mut self.first_free[class], index);
        let node = self.node_mut(index);
        (node.previous_free, node.next_free) = (NONE, first);
        self.node_mut(first).previous_free = index;
        self.node_mut(NONE).previous_free = IN_USE;
        self.size_bound[class] = self.size_bound[class].max(units);
        self.classes[class >> SPLIT] |= 1 << (class % (1 << SPLIT));
        self.levels |= 1 << (class >> SPLIT);
    }

    #[inline]
    fn unlink(&mut self, node: &Node) {
        let (previous, next) = (node.previous_free, node.next_free);
        self.node_mut(next).previous_free = previous;
        self.node_mut(previous).next_free = next;
        self.node_mut(NONE).previous_free = IN_USE;
        let class = class_of(node.units);
        let first = &mut self.first_free[class];
        *first = std::hint::select_unpredictable(previous == NONE, next, *first);
        let classes = &mut self.classes[class >> SPLIT];
        *classes &= !(u64::from(*first == NONE) << (class % (1 << SPLIT)));
        self.levels &= !(u32::from(*classes == 0) << (class >> SPLIT));
    }

    #[inline]
    fn new_node(&mut self, node: Node) -> u32 {
        let index = self.spare;
        if index == NONE {
            self.nodes.push(node);
            return u32::try_from(self.nodes.len() - 1).expect("under 2^32 ranges");
        }
        self.spare = std::mem::replace(self.node_mut(index), node).next_free;
        index
    }

    #[inline]
    fn retire(&mut self, index: u32) {
        let spare = std::mem::replace(&mut self.spare, index);
        let node = self.node_mut(index);
        (node.previous_free, node.next_free) = (NONE, spare);
    }

    #[inline]
    fn node(&self, index: u32) -> &Node {
        &self.nodes[index as usize]
    }

    #[inline]
    fn node_mut(&mut self, index: u32) -> &mut Node {
        &mut self.nodes[index as usize]
    }
}
