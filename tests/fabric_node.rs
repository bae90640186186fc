//! Two native members on the system's libfabric, with no JVM.

mod common;

use common::{PATIENCE, Sides, contents, filled};
use pinion::fabric::{self, Action, Id, Node, Post, Request};
use pinion::memory::Span;
use pinion::transport::Key;
use std::io::Write;

const PART: usize = 200_000;

/// None where libfabric is missing, which only the GPU bundle may find.
fn connected(basic_registration: bool) -> Option<(Sides<Node>, [Id; 2])> {
    if let Err(cause) = fabric::load(None) {
        assert!(std::env::var_os("CARGO").is_none(), "{cause}");
        // Unlike `eprintln!`, this gets past the test harness.
        let _ = writeln!(std::io::stderr(), "skipped: {cause}");
        return None;
    }
    let request = Request {
        provider: "tcp".into(),
        domain: "lo".into(),
        address: ([127, 0, 0, 1], 0).into(),
        basic_registration,
    };
    let mut pair = Sides::new([0, 1].map(|id| Node::open(&request, id).unwrap()));
    let started = [0, 1].map(|side| {
        let (other, address) = (1 - side as u32, pair.drivers[1 - side].address());
        let node = &mut pair.drivers[side];
        node.add_member(other, address).unwrap();
        let link = node.create_link(other, side == 1, 0, None).unwrap();
        (link, node.connect(link, PATIENCE).unwrap())
    });
    (0..2).for_each(|side| pair.finish(side, Some(started[side].1)));
    Some((pair, started.map(|(link, _)| link)))
}

/// Side 0 sends the first part of its memory, writes the second and reads the third. Returns each
/// side's region and keys.
fn start_each_kind(
    pair: &mut Sides<Node>,
    links: [Id; 2],
    memory: [Span; 2],
) -> [(Id, Vec<Key>); 2] {
    let regions = [0, 1].map(|side| pair.drivers[side].register(memory[side].clone()).unwrap());
    let window = pair.drivers[1].share(regions[1]).unwrap();
    let mut post = |side: usize, action, part: usize| {
        let post = Post {
            action,
            region: Some(regions[side]),
            offset: part * PART,
            length: PART,
            argument: if part == 0 {
                0
            } else {
                window.base + (part * PART) as u64
            },
            key: window.key,
            signaled: true,
            inline: false,
        };
        pair.drivers[side].post(links[side], post).unwrap().unwrap()
    };
    let received = vec![post(1, Action::Receive, 0)];
    let sent = vec![
        post(0, Action::Send, 0),
        post(0, Action::Write, 1),
        post(0, Action::Read, 2),
    ];
    [(regions[0], sent), (regions[1], received)]
}

#[test]
fn every_kind_of_transfer_arrives() {
    for (mut pair, links) in [false, true].into_iter().filter_map(connected) {
        let memory = [1, 2].map(|value| filled(value, 3 * PART));
        let started = start_each_kind(&mut pair, links, memory.clone());
        for (side, (_, keys)) in started.into_iter().enumerate() {
            keys.into_iter()
                .for_each(|key| pair.finish(side, Some(key)));
        }
        let expected = [1, 1, 2].map(|value| vec![value; PART]).concat();
        assert!(memory.iter().all(|span| contents(span) == expected));
        let close = pair.drivers[0].close_link(links[0], PATIENCE).unwrap();
        pair.finish(0, close);
    }
}

#[test]
fn every_transfer_ends_wherever_its_regions_and_link_are_closed() {
    for passes in 0..6 {
        let Some((mut pair, links)) = connected(passes % 3 == 0) else {
            return;
        };
        let started = start_each_kind(&mut pair, links, [1, 2].map(|v| filled(v, 3 * PART)));
        (0..passes).for_each(|pass| pair.poll(pass % 2));
        (0..2).for_each(|side| pair.drivers[side].close_region(started[side].0));
        pair.poll(passes % 2);
        pair.drivers[passes % 2].abort_link(links[passes % 2]);
        for (side, (_, keys)) in started.into_iter().enumerate() {
            keys.into_iter().for_each(|key| _ = pair.end_of(side, key));
        }
        pair.drivers.iter_mut().for_each(Node::shut_down);
    }
}
