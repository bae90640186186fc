//! `NativeWorker`: a worker and its parts. Java calls these under the worker's progress lock.
//!
//! A call that submits returns the operation's key, or -1 if it has succeeded already.

use super::native::{Method, natives};
use super::progress::Engines;
use super::ucx::CONTEXTS;
use super::values::{Argument, Caller};
use crate::handle::Handle;
use crate::memory::Span;
use crate::memory::raw_use::RawUse;
use crate::transport::{Key, LOOPS};
use crate::ucx::wire::am::Header;
use crate::ucx::{Id, Limits, Options, Payload, Worker};
use crate::{Error, Kind, Result};
use jni::objects::JByteBuffer;
use jni::refs::Global;
use jni::sys;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

static WORKERS: Engines<Worker> = Engines::new("worker");

pub fn methods() -> Vec<Method> {
    natives![
        create,
        engine,
        close,
        address,
        name,
        info,
        unclaimed_bytes,
        listen,
        close_listener,
        accept,
        reject,
        connect,
        connect_to_worker,
        sender,
        endpoint_info,
        transports,
        close_endpoint,
        transfer,
        transfer_direct,
        send_copy,
        am_send,
        flush,
        cancel,
        cancel_receives,
        tag_probe,
        tag_discard,
        tag_multi_send,
        tag_multi_recv,
        frames_wanted,
        supply_frames,
        am_decline,
        offer_all_messages,
        set_unclaimed_messages,
        unpack_key,
        close_key,
        recall,
    ]
}

impl Argument for Id {
    type Raw = i64;
    const SIGNATURE: &str = "J";

    #[inline]
    fn from_java(_: Caller, raw: i64) -> Result<Self> {
        Ok(if raw == 0 {
            Id::default()
        } else {
            Id::from_bits(raw as u64)
        })
    }
}

/// A direct `ByteBuffer`, kept from the collector.
struct Direct {
    address: usize,
    capacity: usize,
    buffer: Global<JByteBuffer<'static>>,
}

impl Argument for Direct {
    type Raw = sys::jobject;
    const SIGNATURE: &str = "Ljava/nio/ByteBuffer;";

    fn from_java(caller: Caller, raw: sys::jobject) -> Result<Self> {
        caller.with(|env| {
            // SAFETY: the JVM passed this reference, and the registered signature gives its class.
            let buffer = unsafe { JByteBuffer::from_raw(env, raw) };
            let (address, capacity) = (
                env.get_direct_buffer_address(&buffer)?,
                env.get_direct_buffer_capacity(&buffer)?,
            );
            Ok(Self {
                address: address as usize,
                capacity,
                buffer: env.new_global_ref(buffer)?,
            })
        })
    }
}

#[inline(always)]
fn with<T>(worker: Handle, body: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
    WORKERS.with(worker, body)?
}

fn run(worker: Handle, body: impl FnOnce(&mut Worker)) -> Result<()> {
    WORKERS.with(worker, body)
}

#[inline]
fn some(id: Id) -> Option<Id> {
    (id != Id::default()).then_some(id)
}

#[inline]
fn ticket(key: Option<Key>) -> i32 {
    key.map_or(-1, |key| key as i32)
}

pub(super) fn socket(host: &[u8], port: i32, scope: i32) -> Result<SocketAddr> {
    match (<[u8; 4]>::try_from(host), <[u8; 16]>::try_from(host)) {
        (Ok(host), _) => Ok((IpAddr::from(host), port as u16).into()),
        (_, Ok(host)) => Ok(SocketAddrV6::new(host.into(), port as u16, 0, scope as u32).into()),
        _ => Err(Error::argument("not an IP address")),
    }
}

fn create(
    context: Handle,
    message_bytes: usize,
    unclaimed_bytes: usize,
    delayed_submission: bool,
) -> Result<Handle> {
    let options = Options {
        limits: Limits {
            message_bytes,
            unclaimed_bytes,
        },
        delayed_submission,
    };
    WORKERS.insert(Worker::new(&*CONTEXTS.get(context)?, options)?)
}

fn engine(worker: Handle) -> Result<Handle> {
    WORKERS.progress_loop(worker)
}

/// The last events stay readable until the progress loop closes, unless it has been `abandoned`.
fn close(worker: Handle, abandoned: bool) -> Result<()> {
    match WORKERS.remove(worker, Worker::shut_down) {
        Ok(progress_loop) if abandoned => LOOPS.remove(progress_loop).map(drop),
        _ => Ok(()),
    }
}

fn address(worker: Handle) -> Result<Vec<u8>> {
    with(worker, |worker| worker.address())
}

fn name(worker: Handle) -> Result<String> {
    with(worker, |worker| worker.name())
}

fn info(worker: Handle) -> Result<String> {
    with(worker, |worker| worker.info())
}

fn unclaimed_bytes(worker: Handle) -> Result<usize> {
    with(worker, |worker| Ok(worker.unclaimed_bytes()))
}

/// The listener and its port.
fn listen(worker: Handle, host: Vec<u8>, port: i32, scope: i32) -> Result<Vec<i64>> {
    let (listener, port) = with(worker, |worker| worker.listen(socket(&host, port, scope)?))?;
    Ok(vec![listener.bits() as i64, port.into()])
}

fn close_listener(worker: Handle, listener: Id) -> Result<()> {
    run(worker, |worker| worker.close_listener(listener))
}

fn accept(worker: Handle, request: Id, detect_failure: bool) -> Result<u64> {
    with(worker, |worker| worker.accept(request, detect_failure)).map(Id::bits)
}

fn reject(worker: Handle, request: Id) -> Result<bool> {
    with(worker, |worker| Ok(worker.reject(request)))
}

fn connect(
    worker: Handle,
    host: Vec<u8>,
    port: i32,
    scope: i32,
    detect_failure: bool,
) -> Result<u64> {
    with(worker, |worker| {
        worker.connect(socket(&host, port, scope)?, detect_failure)
    })
    .map(Id::bits)
}

fn connect_to_worker(worker: Handle, address: Vec<u8>, detect_failure: bool) -> Result<u64> {
    with(worker, |worker| {
        worker.connect_to_worker(&address, detect_failure)
    })
    .map(Id::bits)
}

fn sender(worker: Handle, endpoint: Id) -> Result<u64> {
    with(worker, |worker| Ok(worker.sender(endpoint)))
}

fn endpoint_info(worker: Handle, endpoint: Id) -> Result<String> {
    with(worker, |worker| worker.endpoint_info(endpoint))
}

fn transports(worker: Handle, endpoint: Id) -> Result<Vec<String>> {
    with(worker, |worker| worker.transports(endpoint))
}

fn close_endpoint(worker: Handle, endpoint: Id, nanos: u64) -> Result<()> {
    run(worker, |worker| {
        worker.close_endpoint(endpoint, Duration::from_nanos(nanos))
    })
}

/// The kinds from this one on write to their buffer.
const FIRST_RECEIVE: i32 = 4;

/// The kinds, and what their two values mean, are listed in `NativeWorker`.
#[inline(always)]
fn submit(
    worker: Handle,
    kind: i32,
    endpoint: Id,
    payload: Payload,
    first: u64,
    second: u64,
) -> Result<i32> {
    let key = with(
        worker,
        #[inline(always)]
        |worker| match kind {
            0 => worker.tag_send(endpoint, payload, first),
            1 => worker.stream_send(endpoint, payload),
            2 => worker.am_send(endpoint, payload, Header::default()),
            3 => worker.put(endpoint, payload, Id::from_bits(first), second),
            4 => worker.tag_recv(some(endpoint), payload, first, second),
            5 => worker.stream_recv(endpoint, payload),
            6 => worker.get(endpoint, payload, Id::from_bits(first), second),
            7 => worker.tag_take(Id::from_bits(first), payload),
            _ => worker.am_fetch(some(endpoint), Id::from_bits(first), payload),
        },
    );
    key.map(ticket)
}

#[allow(clippy::too_many_arguments)]
fn transfer(
    worker: Handle,
    kind: i32,
    endpoint: Id,
    buffer: Handle,
    offset: usize,
    length: usize,
    first: u64,
    second: u64,
) -> Result<i32> {
    let span = Span::new(buffer, offset, length)?;
    let payload = if kind < FIRST_RECEIVE {
        Payload::source(span)
    } else {
        Payload::destination(span)?
    };
    submit(worker, kind, endpoint, payload, first, second)
}

#[allow(clippy::too_many_arguments)]
fn transfer_direct(
    worker: Handle,
    kind: i32,
    endpoint: Id,
    direct: Direct,
    offset: usize,
    length: usize,
    first: u64,
    second: u64,
) -> Result<i32> {
    if offset + length > direct.capacity {
        return Err(Error::new(
            Kind::OutOfBounds,
            "the range is outside the ByteBuffer",
        ));
    }
    let address = direct.address + offset;
    // It may be a view of one of Pinion's buffers, which the user may close meanwhile.
    let holds = (
        direct.buffer,
        RawUse::by_transport(address..address + length),
    );
    // SAFETY: the range is inside the buffer, whose memory these keep.
    let payload = unsafe { Payload::borrowed(address, length, holds) };
    submit(worker, kind, endpoint, payload, first, second)
}

fn send_copy(
    worker: Handle,
    kind: i32,
    endpoint: Id,
    bytes: Vec<u8>,
    first: u64,
    second: u64,
) -> Result<i32> {
    submit(worker, kind, endpoint, Payload::bytes(bytes), first, second)
}

#[allow(clippy::too_many_arguments)]
fn am_send(
    worker: Handle,
    endpoint: Id,
    buffer: Handle,
    offset: usize,
    length: usize,
    user: Vec<u8>,
    owner: Option<Vec<u8>>,
    callback: u64,
    strict: bool,
) -> Result<i32> {
    let payload = Payload::source(Span::new(buffer, offset, length)?);
    let header = Header {
        device: false,
        callback: owner.as_deref().map(|owner| (owner, callback)),
        strict,
        user: &user,
    };
    with(worker, |worker| worker.am_send(endpoint, payload, header)).map(ticket)
}

fn flush(worker: Handle, endpoint: Id) -> Result<i32> {
    with(worker, |worker| worker.flush(some(endpoint))).map(ticket)
}

fn cancel(worker: Handle, key: i32) -> Result<()> {
    run(worker, |worker| worker.cancel(key as Key))
}

fn cancel_receives(worker: Handle, endpoint: Id) -> Result<()> {
    run(worker, |worker| worker.cancel_receives(some(endpoint)))
}

/// The sender's tag, the length and, if reserved, the message; null if nothing matches.
fn tag_probe(worker: Handle, tag: u64, mask: u64, reserve: bool) -> Result<Option<Vec<i64>>> {
    let found = with(worker, |worker| match reserve {
        true => worker.tag_reserve(tag, mask),
        false => Ok(worker
            .tag_probe(tag, mask)?
            .map(|(tag, length)| (tag, length, Id::default()))),
    })?;
    Ok(found.map(|(tag, length, message)| vec![tag as i64, length as i64, message.bits() as i64]))
}

fn tag_discard(worker: Handle, message: Id) -> Result<()> {
    run(worker, |worker| worker.tag_discard(message))
}

/// `frames` has a buffer, an offset and a length for each.
fn tag_multi_send(worker: Handle, endpoint: Id, frames: Vec<i64>, tag: u64) -> Result<i32> {
    let span = |&[buffer, offset, length]: &[i64; 3]| {
        Span::new(Handle(buffer), offset as usize, length as usize)
    };
    let payloads = frames
        .as_chunks()
        .0
        .iter()
        .map(|frame| span(frame).map(Payload::source))
        .collect::<Result<_>>()?;
    with(worker, |worker| {
        worker.tag_multi_send(endpoint, payloads, tag)
    })
    .map(|key| key as i32)
}

fn tag_multi_recv(worker: Handle, endpoint: Id, tag: u64) -> Result<i32> {
    with(worker, |worker| worker.tag_multi_recv(endpoint, tag)).map(|key| key as i32)
}

fn frames_wanted(worker: Handle, key: i32) -> Result<Vec<i64>> {
    Ok(with(worker, |worker| worker.frames_wanted(key as Key))?
        .into_iter()
        .map(|size| size as i64)
        .collect())
}

fn supply_frames(
    worker: Handle,
    key: i32,
    buffers: Vec<i64>,
    failure: Option<String>,
) -> Result<()> {
    let failure = failure.map(|message| Error::new(Kind::OutOfMemory, message));
    with(worker, |worker| {
        worker.supply_frames(
            key as Key,
            buffers.into_iter().map(Handle).collect(),
            failure,
        )
    })
}

fn am_decline(worker: Handle, offer: Id) -> Result<()> {
    run(worker, |worker| worker.am_decline(offer))
}

fn offer_all_messages(worker: Handle, all: bool) -> Result<()> {
    run(worker, |worker| worker.offer_all_messages(all))
}

fn set_unclaimed_messages(worker: Handle, bytes: usize) -> Result<()> {
    run(worker, |worker| worker.set_unclaimed_messages(bytes))
}

fn unpack_key(worker: Handle, endpoint: Id, key: Vec<u8>) -> Result<u64> {
    with(worker, |worker| worker.unpack_key(endpoint, &key)).map(Id::bits)
}

fn recall(worker: Handle, memory: u64) -> Result<()> {
    run(worker, |worker| worker.recall(memory))
}

fn close_key(worker: Handle, key: Id) -> Result<()> {
    run(worker, |worker| worker.close_key(key))
}
