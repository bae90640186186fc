//! Properties of the sub-allocator, the block cache, the gauge and the quota.

use pinion::memory::block::{Block, UNIT};
use pinion::memory::buffer;
use pinion::memory::cache::{BlockCache, FAR, NEAR, SAME};
use pinion::memory::gauge::Gauge;
use pinion::memory::heap::Heap;
use pinion::memory::host::pinned::PinnedPool;
use pinion::memory::host::region::Placement;
use pinion::memory::host::sizes::parse_size;
use pinion::memory::quota::Quota;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};
use std::collections::BTreeMap;

const BASE: usize = 1 << 32;

/// Exact best fit, the slow way: free ranges by their first unit.
struct BestFit(BTreeMap<usize, usize>);

impl BestFit {
    fn allocate(&mut self, units: usize) -> Option<usize> {
        let (&start, _) = self
            .0
            .iter()
            .filter(|(_, size)| **size >= units)
            .min_by_key(|(_, size)| **size)?;
        self.claim(start, units);
        Some(start)
    }

    /// Panics unless the range is free.
    fn claim(&mut self, start: usize, units: usize) {
        let size = self.0.remove(&start).expect("a block starts a free range");
        if size.checked_sub(units).expect("a block fits its range") > 0 {
            self.0.insert(start + units, size - units);
        }
    }

    fn free(&mut self, start: usize, units: usize) {
        let units = units + self.0.remove(&(start + units)).unwrap_or(0);
        match self.0.range_mut(..start).next_back() {
            Some((below, size)) if below + *size == start => *size += units,
            _ => _ = self.0.insert(start, units),
        }
    }

    fn largest(&self) -> usize {
        self.0.values().copied().max().unwrap_or(0)
    }
}

fn heap_of(units: u32) -> (Heap, BestFit) {
    let mut heap = Heap::default();
    heap.add(BASE, units);
    (heap, BestFit(BTreeMap::from([(0, units as usize)])))
}

fn first_unit(block: Block) -> usize {
    (block.address - BASE) / UNIT
}

fn any_size() -> impl Strategy<Value = u32> {
    prop_oneof![1..8u32, 1..300u32, 1000..1016u32, 1..20_000u32]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_heap_agrees_with_a_model(
        total in 1..100_000u32,
        steps in prop::collection::vec((0..6u8, any_size(), any::<prop::sample::Index>()), 1..400),
    ) {
        let (mut heap, mut model) = heap_of(total);
        let mut live = Vec::<Block>::new();
        for (action, units, which) in steps {
            if action < 3 || live.is_empty() {
                let block = heap.allocate(units);
                prop_assert_eq!(block.is_some(), model.largest() >= units as usize);
                block.inspect(|&block| model.claim(first_unit(block), units as usize));
                live.extend(block);
            } else if action < 5 {
                let block = live.swap_remove(which.index(live.len()));
                let merged = heap.free(block);
                model.free(first_unit(block), block.units as usize);
                prop_assert_eq!(model.0[&((merged.start - BASE) / UNIT)] * UNIT, merged.len());
            } else if let block = which.get_mut(&mut live) && block.units > units {
                let rest = heap.split_off(block.node, units).unwrap();
                heap.free(rest);
                model.free(first_unit(*block) + units as usize, (block.units - units) as usize);
                block.units = units;
            }
            prop_assert_eq!(heap.largest_free_bytes(), model.largest() * UNIT);
            prop_assert_eq!(heap.free_bytes(), model.0.values().sum::<usize>() * UNIT);
        }
        live.into_iter().for_each(|block| _ = heap.free(block));
        prop_assert_eq!(heap.allocate(total).map(|block| block.address), Some(BASE));
        prop_assert_eq!(heap.allocate(1), None);
    }

    #[test]
    fn the_cache_loses_nothing_and_wastes_little(
        (reach, most) in prop::sample::select(vec![(SAME, 1.07), (NEAR, 1.32), (FAR, 4.25)]),
        steps in prop::collection::vec((any::<bool>(), prop_oneof![any_size(), 1..=u32::MAX]), 1..400),
    ) {
        let (mut cache, mut inside) = (BlockCache::default(), Vec::new());
        for (address, (put, units)) in steps.into_iter().enumerate() {
            if put {
                inside.push(Block { address, units, node: 0 });
                cache.put(inside[inside.len() - 1]);
                let again = cache.take(units, SAME);
                prop_assert_eq!(again.as_ref(), inside.last());
                cache.put(again.unwrap());
            } else if let Some(block) = cache.take(units, reach).or_else(|| cache.search(units, false)) {
                prop_assert!(block.units >= units && f64::from(block.units) < most * f64::from(units));
                inside.remove(inside.iter().position(|&known| known == block).unwrap());
            }
            prop_assert_eq!(cache.bytes(), inside.iter().map(Block::bytes).sum::<usize>());
        }
        let mut drained: Vec<_> = (0..3).filter_map(|_| cache.evict()).collect();
        drained.extend(cache.drain());
        drained.sort_by_key(|block| block.address);
        prop_assert_eq!((drained, cache.bytes()), (inside, 0));
    }
}

#[test]
fn a_bounded_cache_rarely_misses_on_large_blocks() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[0; 32]);
    let (mut cache, mut live, mut drawn) = (BlockCache::default(), [None; 16], 0);
    let mut misses = 0;
    for round in 0..200_000 {
        let slot = &mut live[random.next_u32() as usize % 16];
        slot.take().inspect(|&block| cache.put(block));
        while drawn > 4 << 30 {
            drawn -= cache.evict().unwrap().bytes();
        }
        let units =
            2f64.powf(12.0 + 8.0 * f64::from(random.next_u32()) / f64::from(u32::MAX)) as u32;
        *slot = cache
            .take(units, FAR)
            .or_else(|| cache.search(units, false))
            .or_else(|| {
                drawn += units as usize * UNIT;
                misses += u32::from(round >= 100_000);
                Some(Block {
                    units,
                    ..Block::EMPTY
                })
            });
    }
    assert!(
        misses < 50,
        "{misses} of 100,000 requests of 1 to 256 MiB missed"
    );
}

#[test]
fn the_largest_heap_works() {
    let (mut heap, _) = heap_of(u32::MAX);
    let block = heap.allocate(u32::MAX - 1).unwrap();
    assert_eq!((heap.allocate(2), heap.largest_free_bytes()), (None, UNIT));
    heap.free(block);
    assert!(heap.allocate(u32::MAX).is_some());
}

/// Use at the first refusal, under churn whose number of live blocks slowly rises.
fn use_at_refusal<B: Copy>(
    seed: u8,
    mut step: impl FnMut(Option<(B, u32)>, u32) -> Option<B>,
) -> f64 {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut live = Vec::<(B, u32)>::new();
    loop {
        let units = 2f64.powf(12.0 * f64::from(random.next_u32()) / f64::from(u32::MAX)) as u32;
        let replace = !live.is_empty() && !random.next_u32().is_multiple_of(20);
        let victim = replace.then(|| live.swap_remove(random.next_u32() as usize % live.len()));
        let Some(block) = step(victim, units) else {
            return live.iter().map(|&(_, units)| f64::from(units)).sum::<f64>()
                / f64::from(1 << 20);
        };
        live.push((block, units));
    }
}

#[test]
fn fragmentation_is_within_three_points_of_best_fit() {
    // One run's first refusal varies by two points either way, with any placement rule.
    let gaps = (0..12).map(|seed| {
        let pool = PinnedPool::new(UNIT << 20, Placement::default()).unwrap();
        let (_, mut model) = heap_of(1 << 20);
        let ours = use_at_refusal(seed, |victim, units| {
            victim.inspect(|&(buffer, _)| buffer::close(buffer).unwrap());
            pool.try_allocate(units as usize * UNIT)
        });
        let best = use_at_refusal(seed, |victim, units| {
            victim.inspect(|&(start, units)| model.free(start, units as usize));
            model.allocate(units as usize)
        });
        best - ours
    });
    let gap = gaps.sum::<f64>() / 12.0;
    assert!(gap < 0.03, "{gap}");
}

#[test]
fn counts_are_exact_with_more_threads_than_seats() {
    const THREADS: usize = 150;
    let (gauge, quota) = (Gauge::default(), Quota::new(THREADS * 1000));
    let all_here = std::sync::Barrier::new(THREADS);
    let count = |thread| {
        for round in 0..2000 {
            let bytes = (round * 37 + thread) % 1000;
            gauge.add(bytes);
            assert!(quota.charge(bytes));
            if round == 0 {
                all_here.wait();
            }
            gauge.subtract(bytes);
            quota.refund(bytes);
        }
        gauge.add(1000);
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|thread| _ = scope.spawn(move || count(thread)))
    });
    assert_eq!((gauge.used(), gauge.peak()), (150_000, 150_000));
    assert!(!quota.charge(150_001) && quota.charge(150_000) && !quota.charge(1));
    gauge.subtract(50_000);
    assert_eq!(gauge.restart_peak(), (150_000, 100_000));
    std::thread::scope(|scope| _ = scope.spawn(|| gauge.subtract(700)));
    gauge.add(1000);
    gauge.subtract(1000);
    assert_eq!(gauge.peak(), 100_300);
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for text in ["8589934592", "8g", "8G", " 8 GiB\r\n", "8gb", "8192 MiB"] {
        assert_eq!(parse_size("SIZE", text).unwrap(), 8 << 30, "{text:?}");
    }
    assert!(
        parse_size("SIZE", "lots")
            .unwrap_err()
            .to_string()
            .contains("\"lots\" is no size")
    );
}
