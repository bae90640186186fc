//! `gauge.rs`, `quota.rs` and the seats of `threads.rs`.

use models::memory::gauge::Gauge;
use models::memory::quota::Quota;
use models::memory::threads::own_seat;
use std::Mutex;
use std::model::{Guarded, Relay, explore, race, race_with};

#[test]
fn a_seat_has_one_thread_at_a_time() {
    explore(|| {
        let visits: [Guarded; 4] = Default::default();
        let visit = || visits[own_seat()].set(visits[own_seat()].get() + 1);
        race([&visit, &visit, &visit]);
        assert_eq!(visits.iter().map(Guarded::get).sum::<usize>(), 3);
    });
}

#[test]
fn a_total_is_exact_and_its_peak_can_be_restarted() {
    explore(|| {
        let gauge = Gauge::default();
        gauge.add(4);
        let move_on = || {
            gauge.subtract(4);
            gauge.add(2);
        };
        race([&move_on, &|| gauge.add(1), &|| _ = gauge.restart_peak()]);
        assert_eq!(gauge.used(), 3);
        assert!((3..=7).contains(&gauge.peak()));
        assert_eq!(gauge.restart_peak().1, 3);
    });
}

#[test]
fn a_peak_is_exact_when_calls_do_not_overlap() {
    explore(|| {
        let (gauge, exact) = (Gauge::default(), Mutex::new((0, 0)));
        let borrow = |bytes| {
            let mut counts = exact.lock();
            gauge.add(bytes);
            *counts = (counts.0 + bytes, counts.1.max(counts.0 + bytes));
            drop(counts);
            let mut counts = exact.lock();
            gauge.subtract(bytes);
            counts.0 -= bytes;
        };
        race([&|| borrow(1), &|| borrow(2), &|| borrow(4)]);
        assert_eq!((gauge.used(), gauge.peak()), *exact.lock());
    });
}

#[test]
fn a_quota_grants_all_of_its_limit_and_no_more() {
    explore(|| {
        let quota = Quota::new(10);
        let charge = || quota.charge(4);
        let granted = race([&charge, &charge, &charge]);
        assert_eq!(granted.iter().filter(|granted| **granted).count(), 2);
        assert!(!quota.charge(3) && quota.charge(2));
    });
}

#[test]
fn a_quota_refuses_nothing_while_there_is_room_at_every_moment() {
    explore(|| {
        let (quota, relay) = (Quota::new(3), Relay::new(6));
        let step = |number, body: &dyn Fn()| relay.step(number, body);
        let (sit, refund) = (|| _ = own_seat(), || quota.refund(1));
        let charge = || assert!(quota.charge(1));
        // Twice, a unit comes back to a purse that the asker has passed, and one ahead is spent.
        assert!(quota.charge(2));
        let asker = || (step(0, &sit), charge()).0;
        let near = || (step(1, &sit), step(4, &refund)).0;
        let far = || (step(2, &refund), step(5, &charge)).0;
        race_with(|| step(3, &charge), [&asker, &near, &far]);
    });
}
