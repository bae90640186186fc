//! Host memory across threads, with no JVM.

#[allow(dead_code)]
mod common;

use pinion::handle::Handle;
use pinion::memory::host::pinned::{self, POOLS, PinnedPool};
use pinion::memory::host::{pageable, region::Placement};
use pinion::memory::{self, Span, buffer, copy};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

const ROUNDS: usize = 6000;
/// Held by the tests that carry out deferred frees, which are the whole process's.
static TIDYING: Mutex<()> = Mutex::new(());

/// Fills buffers and closes them, and checks some time later that their spans still have the value.
fn churn(value: u8, mut allocate: impl FnMut(usize, usize) -> Option<Handle>) -> VecDeque<Span> {
    let mut live = VecDeque::<Span>::new();
    for round in 0..ROUNDS {
        let size = 1 + round * 7919 % 6000;
        let Some(buffer) = allocate(round, size) else {
            break;
        };
        live.push_back(Span::new(buffer, 0, size).unwrap());
        buffer::close(buffer).unwrap();
        copy::fill_on_host(&live[live.len() - 1], value).unwrap();
        if live.len() > 20 {
            let span = live.pop_front().unwrap();
            assert!(common::contents(&span) == vec![value; span.len()]);
        }
    }
    live
}

fn on_threads(work: impl Fn(u8) -> VecDeque<Span> + Sync) -> [VecDeque<Span>; 3] {
    let work = &work;
    std::thread::scope(|scope| {
        let threads = [1, 2, 3].map(|value| scope.spawn(move || work(value)));
        threads.map(|thread| thread.join().unwrap())
    })
}

#[test]
fn a_pool_that_is_closed_in_use_goes_with_its_last_buffer() {
    let _alone = TIDYING.lock();
    let pool = Arc::new(PinnedPool::new(8 << 20, Placement::default()).unwrap());
    let (region, pool) = (Arc::downgrade(pool.region()), POOLS.insert(pool));
    let held = on_threads(|value| {
        churn(value, |round, size| {
            match (value, round) {
                (1, 5000) => _ = POOLS.get(pool).unwrap().statistics(),
                (1, 5900) => POOLS.remove(pool).unwrap().close(),
                _ => memory::tidy(),
            }
            pinned::try_allocate(pool, size).ok()?
        })
    });
    assert_eq!(region.strong_count(), 1);
    drop(held);
    assert_eq!(region.strong_count(), 0);
}

#[test]
fn only_a_close_or_the_tidying_waits_for_a_pool_to_go() {
    let last_buffer = || {
        let pool = PinnedPool::new(4096, Placement::default()).unwrap();
        let (sender, released) = mpsc::channel();
        pool.region().on_release(move || sender.send(()).unwrap());
        (pool.try_allocate(1).unwrap(), released)
    };
    let _alone = TIDYING.lock();
    let (buffer, released) = last_buffer();
    buffer::close(buffer).unwrap();
    assert!(released.try_recv().is_ok());

    // A copy or a transfer lets go of its span under a lock.
    let (buffer, released) = last_buffer();
    let span = Span::new(buffer, 0, 1).unwrap();
    buffer::close(buffer).unwrap();
    drop(span);
    assert!(released.try_recv().is_err());
    let is_released = |_| {
        memory::tidy();
        released.recv_timeout(Duration::from_millis(20)).is_ok()
    };
    assert!((0..500).any(is_released));
}

#[test]
fn pageable_memory_comes_back_from_other_threads() {
    drop(on_threads(|value| {
        churn(value, |_, size| Some(pageable::allocate(size).unwrap()))
    }));
    assert_eq!(pageable::usage()[0], 0);
}
