//! `NativeCuda`: devices, streams and events.

use super::native::{Method, natives};
use crate::cuda::{self, Attribute, Event, Piece, Stream, holds};
use crate::handle::Handle;
use crate::memory::streams::{self, EVENTS, STREAMS};
use crate::memory::{copy, device, scatter};
use crate::{Error, Result};
use std::sync::Arc;

pub fn methods() -> Vec<Method> {
    natives![
        use_legacy_default,
        is_available,
        device_count,
        bind,
        select_device,
        fix_device,
        release_device,
        driver_version,
        api_version,
        device_facts,
        device_name,
        device_uuid,
        memory_info,
        synchronize_device,
        profile,
        fill,
        copy_many,
        create_stream,
        close_stream,
        raw_stream,
        synchronize_stream,
        is_stream_idle,
        wait_for_event,
        create_event,
        close_event,
        raw_event,
        record_event,
        synchronize_event,
        is_event_done,
    ]
}

fn use_legacy_default(legacy: bool) -> Result<()> {
    streams::use_legacy_default(legacy);
    Ok(())
}

fn is_available() -> Result<bool> {
    Ok(cuda::available().is_ok())
}

fn device_count() -> Result<i32> {
    Ok(cuda::device_count()? as i32)
}

fn bind() -> Result<i32> {
    Ok(cuda::bind()?.ordinal())
}

fn select_device(ordinal: i32) -> Result<()> {
    cuda::select_device(ordinal).map(drop)
}

fn fix_device() -> Result<()> {
    cuda::fix_device(Some(cuda::bind()?));
    Ok(())
}

fn release_device() -> Result<()> {
    cuda::fix_device(device::current().map(|current| current.resource().device()));
    Ok(())
}

fn driver_version() -> Result<i32> {
    cuda::driver_version()
}

fn api_version() -> Result<i32> {
    Ok(cuda::API_VERSION)
}

/// Compute capability, major and minor, and compute mode.
fn device_facts() -> Result<Vec<i64>> {
    let device = cuda::bind()?;
    let facts = [Attribute::Major, Attribute::Minor, Attribute::ComputeMode];
    facts
        .into_iter()
        .map(|fact| Ok(device.attribute(fact)?.into()))
        .collect()
}

fn device_name(ordinal: i32) -> Result<String> {
    cuda::Device::get(ordinal)?.name()
}

fn device_uuid() -> Result<Vec<u8>> {
    Ok(cuda::bind()?.uuid()?.to_vec())
}

fn memory_info() -> Result<Vec<i64>> {
    let (free, total) = cuda::bind()?.memory_info()?;
    Ok(vec![free as i64, total as i64])
}

fn synchronize_device() -> Result<()> {
    streams::synchronize_device()
}

fn profile(on: bool) -> Result<()> {
    cuda::profile(on)
}

fn fill(address: u64, value: i32, size: usize, stream: Handle, wait: bool) -> Result<()> {
    copy::fill(address as usize, value as u8, size, stream, wait)
}

fn copy_many(to: Vec<i64>, from: Vec<i64>, sizes: Vec<i64>, stream: Handle) -> Result<()> {
    if to.len() != sizes.len() || from.len() != sizes.len() {
        let lengths = [to.len(), from.len(), sizes.len()];
        return Err(Error::argument(format!(
            "the three arrays differ in length: {lengths:?}"
        )));
    }
    if let Some(index) = sizes.iter().position(|&size| size < 0) {
        return Err(Error::argument(format!(
            "the size of copy {index} is negative"
        )));
    }
    let copy = |i: usize| Piece {
        to: to[i] as usize,
        from: from[i] as usize,
        size: sizes[i] as usize,
    };
    scatter::copy_many((0..sizes.len()).map(copy).collect(), stream)
}

fn create_stream(non_blocking: bool) -> Result<Handle> {
    Ok(STREAMS.insert(Arc::new(Stream::new(cuda::bind()?, non_blocking)?)))
}

fn close_stream(stream: Handle) -> Result<()> {
    streams::close(stream)
}

fn raw_stream(stream: Handle) -> Result<usize> {
    Ok(STREAMS.get(stream)?.raw())
}

fn synchronize_stream(stream: Handle) -> Result<()> {
    streams::synchronize_stream(&*streams::resolve(stream)?)
}

fn is_stream_idle(stream: Handle) -> Result<bool> {
    let stream = streams::resolve(stream)?;
    stream
        .is_idle()
        .inspect(|_| holds::release_finished_on(&stream))
}

fn wait_for_event(stream: Handle, event: Handle) -> Result<()> {
    streams::resolve(stream)?.wait_for(&*EVENTS.get(event)?)
}

fn create_event(timing: bool, blocking: bool) -> Result<Handle> {
    Ok(EVENTS.insert(Event::new(cuda::bind()?, timing, blocking)?))
}

fn close_event(event: Handle) -> Result<()> {
    EVENTS.remove(event).map(drop)
}

fn raw_event(event: Handle) -> Result<usize> {
    Ok(EVENTS.get(event)?.raw())
}

fn record_event(event: Handle, stream: Handle) -> Result<()> {
    EVENTS.get(event)?.record(&*streams::resolve(stream)?)
}

fn synchronize_event(event: Handle) -> Result<()> {
    let event = EVENTS.get(event)?;
    streams::synchronize(|| event.synchronize(), None)
}

fn is_event_done(event: Handle) -> Result<bool> {
    EVENTS.get(event)?.is_done()
}
