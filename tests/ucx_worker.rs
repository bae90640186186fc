//! Two native workers on a real UCX, with no JVM.

use pinion::memory::{self, Span};
use pinion::transport::{Driver, Event, Key};
use pinion::ucx::{
    Context, Id, Library, Limits, Options, Payload, Settings, Worker, event, feature, status,
};
use std::path::Path;
use std::time::{Duration, Instant};

struct Pair {
    workers: [Worker; 2],
    endpoints: [Id; 2],
    events: [Vec<(Event, Vec<u8>)>; 2],
}

impl Pair {
    fn new() -> Self {
        let home =
            std::env::var_os("PINION_TEST_UCX_HOME").expect("./dev test sets PINION_TEST_UCX_HOME");
        let library = Library::find(Some(Path::new(&home))).unwrap().unwrap();
        let context = Context::new(library, &Settings::default(), feature::DEFAULT).unwrap();
        let limits = Limits {
            message_bytes: 1 << 30,
            unclaimed_bytes: 1 << 30,
        };
        let mut workers = [(); 2].map(|()| {
            Worker::new(
                &context,
                Options {
                    limits,
                    delayed_submission: false,
                },
            )
            .unwrap()
        });
        let addresses = [workers[1].address().unwrap(), workers[0].address().unwrap()];
        let endpoints = [0, 1].map(|side| {
            workers[side]
                .connect_to_worker(&addresses[side], true)
                .unwrap()
        });
        Self {
            workers,
            endpoints,
            events: Default::default(),
        }
    }

    fn next(&mut self, side: usize, wanted: impl Fn(&Event) -> bool) -> Event {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            for (worker, events) in self.workers.iter_mut().zip(&mut self.events) {
                worker.poll();
                events.extend(worker.events().take());
            }
            if let Some(index) = self.events[side]
                .iter()
                .position(|(event, _)| wanted(event))
            {
                return self.events[side].remove(index).0;
            }
            assert!(Instant::now() < deadline, "the event never came");
        }
    }

    fn end_of(&mut self, side: usize, key: Key) -> Event {
        self.next(side, |event| {
            event.key == key && event.kind <= Event::FAILED
        })
    }
}

fn contents(span: &Span) -> &[u8] {
    // SAFETY: the span holds this host memory, and its transfer has ended.
    unsafe { std::slice::from_raw_parts(span.address() as *const u8, span.len()) }
}

#[test]
fn a_receive_holds_its_closed_buffer_and_reports_what_came() {
    let mut pair = Pair::new();
    for length in [8, 1 << 20] {
        let buffer = memory::allocate_message(length + 1).unwrap();
        let span = Span::new(buffer, 0, length + 1).unwrap();
        let payload = Payload::destination(span.clone()).unwrap();
        let key = pair.workers[1]
            .tag_recv(None, payload, 0x10, 0xf0)
            .unwrap()
            .unwrap();
        memory::buffer::close(buffer).unwrap();
        pair.workers[0]
            .tag_send(pair.endpoints[0], Payload::bytes(vec![5; length]), 0x1f)
            .unwrap();
        assert_eq!(
            pair.end_of(1, key),
            Event {
                kind: Event::DONE,
                key,
                values: [length as u64, 0x1f, 0]
            }
        );
        assert!(contents(&span)[..length].iter().all(|byte| *byte == 5));
    }
}

#[test]
fn thousands_of_unclaimed_messages_are_counted_and_keep_their_order() {
    let mut pair = Pair::new();
    for index in 0..10_000 {
        pair.workers[0]
            .tag_send(
                pair.endpoints[0],
                Payload::bytes(vec![0; index % 50]),
                (index % 3) as u64,
            )
            .unwrap();
    }
    pair.workers[0].close_endpoint(pair.endpoints[0], Duration::from_secs(30));
    pair.next(0, |event| event.kind == event::CLOSED);
    assert!(pair.workers[1].unclaimed_bytes() > 4096 * 1024);
    let of_tag_one = (1..10_000).step_by(3).map(|index| (index, u64::MAX));
    let the_rest = (0..10_000)
        .filter(|index| index % 3 != 1)
        .map(|index| (index, 0));
    for (index, mask) in of_tag_one.chain(the_rest) {
        let key = pair.workers[1]
            .tag_recv(None, Payload::bytes(vec![0; 50]), 1, mask)
            .unwrap()
            .unwrap();
        assert_eq!(pair.end_of(1, key).values[..2], [index % 50, index % 3]);
    }
    assert_eq!(pair.workers[1].unclaimed_bytes(), 0);
}

#[test]
fn a_worker_that_has_shut_down_has_ended_its_requests_and_refuses_more() {
    let Pair {
        workers: [mut worker, _peer],
        endpoints: [endpoint, _],
        ..
    } = Pair::new();
    worker
        .tag_recv(None, Payload::bytes(vec![0]), 1, 0)
        .unwrap();
    worker
        .stream_recv(endpoint, Payload::bytes(vec![0]))
        .unwrap();
    worker.tag_multi_recv(endpoint, 2).unwrap();
    worker
        .tag_send(endpoint, Payload::bytes(vec![0; 1 << 20]), 3)
        .unwrap();
    worker.shut_down();
    let events = worker.events().take();
    let failures = events
        .iter()
        .filter(|(event, _)| event.kind == Event::FAILED);
    assert_eq!(
        failures
            .map(|(event, _)| event.values[1] as i8)
            .collect::<Vec<_>>(),
        [status::CANCELED; 4]
    );
    assert!(!worker.poll());
    assert!(worker.address().is_err() && worker.tag_recv(None, Payload::EMPTY, 0, 0).is_err());
}
