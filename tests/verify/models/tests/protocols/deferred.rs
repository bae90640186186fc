//! `raw_use.rs` and `slow.rs`, which look at a counter before they take their lock.

use models::memory::buffer::{BUFFERS, Buffer, Owner};
use models::memory::raw_use::{RawUse, hold_if_used};
use models::memory::slow;
use std::model::{explore, race};
use std::sync::Arc;

#[test]
fn work_by_address_holds_a_closed_buffer_while_other_work_comes_and_goes() {
    explore(|| {
        let alive = Arc::new(());
        let buffer = BUFFERS.insert(Buffer::new(100, 10, Owner::Counted(alive.clone())));
        let close_during_work = || {
            let work = RawUse::by_transport(105..200);
            hold_if_used(&BUFFERS.remove(buffer).unwrap());
            assert_eq!(Arc::strong_count(&alive), 2);
            drop(work);
        };
        let other = || drop(RawUse::by_transport(0..101));
        race([&close_during_work, &other, &other]);
        assert_eq!(Arc::strong_count(&alive), 1);
    });
}

#[test]
fn no_deferred_free_is_left_behind() {
    explore(|| {
        let alive = Arc::new(());
        let close = || {
            let memory = alive.clone();
            slow::later(move || Arc::try_unwrap(memory).or(Ok(())));
            slow::run_pending();
        };
        race([&close, &close, &slow::run_pending]);
        assert_eq!(Arc::strong_count(&alive), 1);
    });
}
