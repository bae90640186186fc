//! `NativeFabric`: a node and its parts. Java calls these under the node's progress lock.
//!
//! A call that starts an operation returns its key, or -1 if it has started none.

use super::native::{Method, natives};
use super::progress::Engines;
use super::ucx_worker::socket;
use super::values::{Argument, Caller};
use crate::Result;
use crate::fabric::{self, Action, Id, Node, Post, Request};
use crate::handle::Handle;
use crate::memory::Span;
use crate::transport::Key;
use std::time::Duration;

static NODES: Engines<Node> = Engines::new("fabric");

// The bits of a post's `how`, as in `NativeFabric`. The lowest two are its place in `ACTIONS`.
const ACTIONS: [Action; 4] = [Action::Send, Action::Receive, Action::Write, Action::Read];
const SIGNALED: i32 = 4;
const INLINE: i32 = 8;

pub fn methods() -> Vec<Method> {
    natives![
        load,
        usable,
        open,
        engine,
        describe,
        close,
        add_member,
        remove_member,
        register,
        share,
        close_region,
        create_link,
        connect,
        close_link,
        abort_link,
        post,
    ]
}

/// An [`Id`] that may be 0, for none.
struct Part(Option<Id>);

impl Argument for Part {
    type Raw = i64;
    const SIGNATURE: &str = "J";

    #[inline]
    fn from_java(_: Caller, raw: i64) -> Result<Self> {
        Ok(Self((raw != 0).then(|| Id::from_bits(raw as u64))))
    }
}

#[inline(always)]
fn with<T>(node: Handle, body: impl FnOnce(&mut Node) -> Result<T>) -> Result<T> {
    NODES.with(node, body)?
}

#[inline]
fn ticket(key: Option<Key>) -> i32 {
    key.map_or(-1, |key| key as i32)
}

fn load(path: Option<String>) -> Result<String> {
    fabric::load(path.as_deref())
}

/// Providers and domains, in turn.
fn usable() -> Result<Vec<String>> {
    Ok(fabric::usable()?
        .into_iter()
        .flat_map(<[String; 2]>::from)
        .collect())
}

fn open(
    provider: String,
    domain: String,
    id: i32,
    host: Vec<u8>,
    port: i32,
    scope: i32,
    basic_registration: bool,
) -> Result<Handle> {
    let address = socket(&host, port, scope)?;
    let request = Request {
        provider,
        domain,
        address,
        basic_registration,
    };
    NODES.insert(Node::open(&request, id as u32)?)
}

fn engine(node: Handle) -> Result<Handle> {
    NODES.progress_loop(node)
}

/// The port, then the limits.
fn describe(node: Handle) -> Result<Vec<i64>> {
    let (port, limits) = with(node, |node| Ok((node.address().port(), node.limits())))?;
    let figures = [
        port.into(),
        limits.sends,
        limits.receives,
        limits.inline_bytes,
        limits.message_bytes,
    ];
    Ok(figures
        .map(|figure| figure.try_into().unwrap_or(i64::MAX))
        .into())
}

fn close(node: Handle) -> Result<()> {
    NODES.remove(node, Node::shut_down).map(drop)
}

fn add_member(node: Handle, id: i32, host: Vec<u8>, port: i32, scope: i32) -> Result<()> {
    with(node, |node| {
        node.add_member(id as u32, socket(&host, port, scope)?)
    })
}

fn remove_member(node: Handle, id: i32) -> Result<()> {
    NODES.with(node, |node| node.remove_member(id as u32))
}

fn register(node: Handle, buffer: Handle, offset: usize, length: usize) -> Result<u64> {
    with(node, |node| {
        node.register(Span::new(buffer, offset, length)?)
    })
    .map(Id::bits)
}

/// The base, the size and the key.
fn share(node: Handle, region: u64) -> Result<Vec<i64>> {
    let window = with(node, |node| node.share(Id::from_bits(region)))?;
    Ok(vec![
        window.base as i64,
        window.size as i64,
        window.key as i64,
    ])
}

fn close_region(node: Handle, region: u64) -> Result<()> {
    NODES.with(node, |node| node.close_region(Id::from_bits(region)))
}

fn create_link(node: Handle, member: i32, server: bool, channel: i32, offer: Part) -> Result<u64> {
    with(node, |node| {
        node.create_link(member as u32, server, channel as u32, offer.0)
    })
    .map(Id::bits)
}

fn connect(node: Handle, link: u64, nanos: u64) -> Result<i32> {
    with(node, |node| {
        node.connect(Id::from_bits(link), Duration::from_nanos(nanos))
    })
    .map(|key| key as i32)
}

fn close_link(node: Handle, link: u64, nanos: u64) -> Result<i32> {
    with(node, |node| {
        node.close_link(Id::from_bits(link), Duration::from_nanos(nanos))
    })
    .map(ticket)
}

fn abort_link(node: Handle, link: u64) -> Result<()> {
    NODES.with(node, |node| node.abort_link(Id::from_bits(link)))
}

#[allow(clippy::too_many_arguments)]
fn post(
    node: Handle,
    link: u64,
    how: i32,
    region: Part,
    offset: usize,
    length: usize,
    argument: u64,
    key: u64,
) -> Result<i32> {
    let post = Post {
        action: ACTIONS[how as usize % ACTIONS.len()],
        region: region.0,
        offset,
        length,
        argument,
        key,
        signaled: how & SIGNALED != 0,
        inline: how & INLINE != 0,
    };
    with(node, |node| node.post(Id::from_bits(link), post)).map(ticket)
}
