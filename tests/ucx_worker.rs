//! Two native workers on a real UCX, with no JVM.

mod common;

use common::{PATIENCE, Sides, contents, filled, take};
use pinion::memory::{self, Span};
use pinion::transport::{Driver, Event, Key};
use pinion::ucx::wire::am::Header;
use pinion::ucx::wire::key::RemoteKey;
use pinion::ucx::{
    Context, Id, Library, Limits, MemoryHandle, Options, Payload, Settings, Worker, event, feature,
    status,
};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Sent at once, and by rendezvous.
const LENGTHS: [usize; 2] = [100, 200_000];

fn context(transports: &str) -> Arc<Context> {
    let home =
        std::env::var_os("PINION_TEST_UCX_HOME").expect("./dev test sets PINION_TEST_UCX_HOME");
    let library = Library::find(Some(Path::new(&home))).unwrap().unwrap();
    let settings = Settings {
        entries: vec![("TLS".into(), transports.into())],
        ..Settings::default()
    };
    Context::new(library, &settings, feature::DEFAULT).unwrap()
}

fn workers(context: &Arc<Context>) -> Sides<Worker> {
    let options = Options {
        limits: Limits {
            message_bytes: 1 << 30,
            unclaimed_bytes: 1 << 30,
        },
        delayed_submission: false,
    };
    Sides::new([(); 2].map(|()| Worker::new(context, options).unwrap()))
}

fn connected() -> (Sides<Worker>, [Id; 2]) {
    let mut pair = workers(&context("all"));
    let addresses = [1, 0].map(|side| pair.drivers[side].address().unwrap());
    let connect = |side: usize| pair.drivers[side].connect_to_worker(&addresses[side], true);
    let endpoints = [0, 1].map(connect).map(Result::unwrap);
    (pair, endpoints)
}

/// Side 0 calls side 1.
fn connect_by_listener(pair: &mut Sides<Worker>) -> [Id; 2] {
    let at = |port| ([127, 0, 0, 1], port).into();
    let (listener, port) = pair.drivers[1].listen(at(0)).unwrap();
    let client = pair.drivers[0].connect(at(port), true).unwrap();
    let request = pair.next(1, |event| event.kind == event::CONNECTION).values[1];
    let server = pair.drivers[1]
        .accept(Id::from_bits(request), true)
        .unwrap();
    pair.drivers[1].close_listener(listener);
    [client, server]
}

/// Starts a transfer of each kind from side 0 to side 1, and returns each side's keys.
fn start_each_kind(
    Sides { drivers, .. }: &mut Sides<Worker>,
    [from, to]: [Id; 2],
    length: usize,
    room: impl Fn(usize) -> Span,
    window: &MemoryHandle,
) -> [Vec<Option<Key>>; 2] {
    let [sender, receiver] = drivers;
    let data = || Payload::source(filled(7, length));
    let room = |index| Payload::destination(room(index)).unwrap();
    let key = sender.unpack_key(from, &window.key().unwrap()).unwrap();
    let header = Header {
        user: b"header",
        ..Header::default()
    };
    let sent = [
        sender.tag_send(from, data(), 1),
        sender.stream_send(from, data()),
        sender.am_send(from, data(), header),
        sender
            .tag_multi_send(from, vec![data(), data()], 2)
            .map(Some),
        sender.put(from, data(), key, 0),
        sender.get(from, room(0), key, length as u64),
        sender.flush(Some(from)),
    ];
    sender.close_key(key);
    let received = [
        receiver.tag_recv(Some(to), room(1), 1, u64::MAX),
        receiver.stream_recv(to, room(2)),
        receiver.tag_multi_recv(to, 2).map(Some),
    ];
    [
        sent.map(Result::unwrap).into(),
        received.map(Result::unwrap).into(),
    ]
}

#[test]
fn every_kind_of_transfer_arrives() {
    for (transports, length) in ["all", "tcp"]
        .into_iter()
        .flat_map(|t| LENGTHS.map(|l| (t, l)))
    {
        let context = context(transports);
        let mut pair = workers(&context);
        let endpoints = connect_by_listener(&mut pair);
        pair.drivers[1].offer_all_messages(true);
        let (target, rooms) = (filled(9, 2 * length), [0; 4].map(|_| filled(0, length)));
        let window = MemoryHandle::register(&context, target.clone()).unwrap();
        let keys = start_each_kind(&mut pair, endpoints, length, |i| rooms[i].clone(), &window);

        let offer = pair.next(1, |event| event.kind == event::OFFER).values[0];
        let room = Payload::destination(rooms[3].clone()).unwrap();
        let fetch = pair.drivers[1].am_fetch(Some(endpoints[1]), Id::from_bits(offer), room);
        pair.finish(1, fetch.unwrap());
        for (side, keys) in keys.into_iter().enumerate() {
            keys.into_iter().for_each(|key| pair.finish(side, key));
        }
        let frames = [0; 2].map(|_| take(pair.next(1, |e| e.kind == event::FRAME).values[0]));
        for arrived in frames.iter().chain(&rooms[1..]) {
            assert!(contents(arrived) == vec![7; length]);
        }
        assert!(contents(&rooms[0]) == vec![9; length]);
        assert!(contents(&target) == [vec![7; length], vec![9; length]].concat());
        pair.drivers[0].close_endpoint(endpoints[0], PATIENCE);
        pair.next(0, |event| event.kind == event::CLOSED);
    }
}

#[test]
fn every_transfer_ends_wherever_its_endpoint_is_closed_by_force() {
    for transports in ["all", "tcp"] {
        let context = context(transports);
        for passes in [0, 1, 2, 3, 5, 8, 13, 21] {
            let (mut pair, length) = (workers(&context), LENGTHS[1]);
            let endpoints = connect_by_listener(&mut pair);
            let window = MemoryHandle::register(&context, filled(9, 2 * length)).unwrap();
            let keys =
                start_each_kind(&mut pair, endpoints, length, |_| filled(0, length), &window);
            (0..2 * passes).for_each(|pass| pair.poll(pass % 2));
            for side in [passes % 2, 1 - passes % 2] {
                pair.drivers[side].close_endpoint(endpoints[side], Duration::ZERO);
                keys[side]
                    .iter()
                    .flatten()
                    .for_each(|&key| _ = pair.end_of(side, key));
            }
        }
    }
}

#[test]
fn a_peer_by_address_that_does_not_borrow_a_closed_key_loses_its_connection() {
    for (transports, is_put, is_known) in [
        ("sm", true, false),
        ("sm", false, false),
        ("sm", false, true),
        ("tcp", true, false),
        ("tcp", false, false),
    ] {
        let context = context(transports);
        let mut pair = workers(&context);
        let addresses = [0, 1].map(|side| pair.drivers[side].address().unwrap());
        let endpoint = pair.drivers[0]
            .connect_to_worker(&addresses[1], true)
            .unwrap();
        if is_known {
            pair.drivers[1]
                .connect_to_worker(&addresses[0], true)
                .unwrap();
        }
        let (theirs, ours) = (filled(9, 100), filled(7, 100));
        let handle = MemoryHandle::register(&context, theirs.clone()).unwrap();
        let marked = handle.key().unwrap();
        drop(handle);
        // Without Pinion's mark at its end, it is a key as UCXX uses it.
        let key = RemoteKey::decode(&marked).unwrap();
        let packed = &key.packed[..key.packed.len() - 1];
        let plain = RemoteKey { packed, ..key }.encode();

        let peer = &mut pair.drivers[0];
        let key = peer.unpack_key(endpoint, &plain).unwrap();
        let access = if is_put { Worker::put } else { Worker::get };
        access(peer, endpoint, Payload::source(ours.clone()), key, 0).unwrap();
        pair.next(0, |event| event.kind == event::BROKEN);
        assert!(contents(&theirs) == [9; 100] && contents(&ours) == [7; 100]);
    }
}

#[test]
fn a_receive_holds_its_closed_buffer_and_reports_what_came() {
    let (mut pair, endpoints) = connected();
    for length in [8, 1 << 20] {
        let buffer = memory::allocate_message(length + 1).unwrap();
        let span = Span::new(buffer, 0, length + 1).unwrap();
        let payload = Payload::destination(span.clone()).unwrap();
        let key = pair.drivers[1]
            .tag_recv(None, payload, 0x10, 0xf0)
            .unwrap()
            .unwrap();
        memory::buffer::close(buffer).unwrap();
        pair.drivers[0]
            .tag_send(endpoints[0], Payload::bytes(vec![5; length]), 0x1f)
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
    let (mut pair, endpoints) = connected();
    for index in 0..10_000 {
        pair.drivers[0]
            .tag_send(
                endpoints[0],
                Payload::bytes(vec![0; index % 50]),
                (index % 3) as u64,
            )
            .unwrap();
    }
    pair.drivers[0].close_endpoint(endpoints[0], Duration::from_secs(30));
    pair.next(0, |event| event.kind == event::CLOSED);
    assert!(pair.drivers[1].unclaimed_bytes() > 4096 * 1024);
    let of_tag_one = (1..10_000).step_by(3).map(|index| (index, u64::MAX));
    let the_rest = (0..10_000)
        .filter(|index| index % 3 != 1)
        .map(|index| (index, 0));
    for (index, mask) in of_tag_one.chain(the_rest) {
        let key = pair.drivers[1]
            .tag_recv(None, Payload::bytes(vec![0; 50]), 1, mask)
            .unwrap()
            .unwrap();
        assert_eq!(pair.end_of(1, key).values[..2], [index % 50, index % 3]);
    }
    assert_eq!(pair.drivers[1].unclaimed_bytes(), 0);
}

#[test]
fn a_worker_that_has_shut_down_has_ended_its_requests_and_refuses_more() {
    let (mut pair, [endpoint, _]) = connected();
    let worker = &mut pair.drivers[0];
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
