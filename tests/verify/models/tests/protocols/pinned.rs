//! `thread_caches.rs`, alone and inside the pinned pool.

use models::handle::Handle;
use models::memory::block::{Block, UNIT};
use models::memory::buffer::{BUFFERS, Owner};
use models::memory::host::pinned::{self, POOLS, PinnedPool};
use models::memory::host::region::Placement;
use models::memory::host::thread_caches::ThreadCaches;
use std::model::{Guarded, explore, race};
use std::sync::Arc;
use std::time::Duration;

const POOL: usize = 64 * UNIT;

#[test]
fn a_cache_is_never_emptied_while_its_thread_uses_it() {
    explore(|| {
        let (caches, blocks) = (ThreadCaches::new(POOL), Guarded::default());
        caches.try_start();
        let put = || {
            caches.with_own(|cache, _| {
                cache.put(Block {
                    units: 1,
                    ..Block::EMPTY
                });
                blocks.set(blocks.get() + 1);
                Some(())
            });
        };
        let take = |taken: Vec<Block>| {
            assert_eq!(taken.len(), blocks.get());
            blocks.set(0);
        };
        let restart = || {
            caches.stop(take, |_| assert_eq!(blocks.get(), 0));
            caches.try_start();
        };
        race([&|| (put(), put()).0, &restart]);
        caches.stop(take, |_| assert_eq!(blocks.get(), 0));
    });
}

fn close(buffer: Handle) {
    let buffer = BUFFERS.remove(buffer).unwrap();
    let Owner::Pinned(lease) = buffer.owner() else {
        panic!("not pinned")
    };
    assert_eq!(lease.region().len(), POOL);
}

/// A pool whose caches start after this many more frees, if it never has over two buffers out.
fn pool_near_caching(frees: usize) -> Arc<PinnedPool> {
    let pool = PinnedPool::new(POOL, Placement).unwrap();
    let allocate = |()| pool.try_allocate(UNIT).unwrap();
    [(); 2].map(allocate).into_iter().for_each(close);
    (2 + frees..13).for_each(|_| close(allocate(())));
    Arc::new(pool)
}

#[test]
fn a_closed_pool_goes_with_its_last_buffer() {
    fn close_in_use(frees: usize) {
        let pool = pool_near_caching(frees);
        let (region, handle) = (Arc::downgrade(pool.region()), POOLS.insert(pool));
        let allocate = || pinned::try_allocate(handle, UNIT).ok().flatten();
        let churn = || std::iter::from_fn(allocate).take(2).for_each(close);
        race([&churn, &|| POOLS.remove(handle).unwrap().close()]);
        assert_eq!((allocate(), region.strong_count()), (None, 0));
    }
    explore(|| close_in_use(0));
    explore(|| close_in_use(1));
}

#[test]
fn a_waiter_gets_the_whole_pool_once_the_last_buffer_is_closed() {
    fn wait_for_all(frees: usize) {
        let pool = pool_near_caching(frees);
        let small = [(); 2].map(|()| pool.try_allocate(UNIT).unwrap());
        let wait = |_| pool.allocate_or_wait(POOL, Duration::MAX);
        let take_all = || close((0..3).find_map(wait).unwrap());
        race([&|| small.into_iter().for_each(close), &take_all]);
    }
    explore(|| wait_for_all(0));
    explore(|| wait_for_all(1));
}

#[test]
fn trimming_a_block_while_it_is_closed_loses_nothing() {
    explore(|| {
        let pool = pool_near_caching(0);
        close(pool.try_allocate(17 * UNIT).unwrap());
        let oversized = pool.try_allocate(16 * UNIT).unwrap();
        let next = BUFFERS.remove(pool.try_allocate(UNIT).unwrap()).unwrap();
        assert_eq!(next.address() - pool.region().address(), 17 * UNIT);
        drop(next);
        race([&|| close(oversized), &|| _ = pool.statistics()]);
        let statistics = pool.statistics();
        assert_eq!((statistics.used, statistics.largest_free), (0, POOL));
    });
}
