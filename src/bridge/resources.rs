//! `NativeResources`: device memory resources and their adaptors.

use super::c_api;
use super::errors::Thrown;
use super::native::{Method, natives};
use crate::handle::Handle;
use crate::memory::device::adaptors::{Adapted, Adaptor, Limiter};
use crate::memory::device::logging::{Destination, Logger};
use crate::memory::device::tracker::{Events, Notice, Tracker, Watch};
use crate::memory::device::{self, carved, direct};
use crate::{Error, Result, cuda};
use jni::objects::{JObject, JValue};
use jni::refs::Global;
use jni::{JavaVM, jni_sig, jni_str};
use std::sync::Arc;

pub fn methods() -> Vec<Method> {
    natives![
        new_direct,
        new_carved,
        new_limiter,
        new_logger,
        new_tracker,
        new_events,
        close,
        set_current,
        live_buffers,
        pointer_of,
        handle_of,
        tracked_total,
        tracked_peak,
        tracked_scoped_peak,
        restart_scope,
    ]
}

fn adapt(adaptor: impl Adaptor, inner: Handle) -> Result<Handle> {
    Ok(device::open(Adapted::new(
        adaptor,
        device::lookup(inner)?.resource(),
    )))
}

fn tracker(handle: Handle) -> Result<Arc<Adapted<Tracker>>> {
    device::lookup(handle)?.downcast("a tracker")
}

fn new_direct(managed: bool) -> Result<Handle> {
    Ok(device::open(direct::new(cuda::bind()?, managed)?))
}

fn new_carved(inner: Handle, initial: usize, maximum: usize, dump: bool) -> Result<Handle> {
    Ok(device::open(carved::new(
        device::lookup(inner)?.resource(),
        initial,
        maximum,
        dump,
    )?))
}

fn new_limiter(inner: Handle, limit: usize, alignment: usize) -> Result<Handle> {
    adapt(Limiter::new(limit, alignment)?, inner)
}

fn new_logger(inner: Handle, path: Option<String>, to_error: bool, flush: bool) -> Result<Handle> {
    let standard = if to_error {
        Destination::StandardError
    } else {
        Destination::StandardOutput
    };
    adapt(
        Logger::new(path.map_or(standard, Destination::File), flush)?,
        inner,
    )
}

fn new_tracker(inner: Handle) -> Result<Handle> {
    adapt(Tracker::default(), inner)
}

fn new_events(
    inner: Handle,
    watched: Handle,
    listener: Global<JObject<'static>>,
    alloc_thresholds: Vec<i64>,
    dealloc_thresholds: Vec<i64>,
    debug: bool,
) -> Result<Handle> {
    let inner = device::lookup(inner)?.resource();
    let handler = Box::new(move |notice, size, retries| notify(&listener, notice, size, retries));
    let watch = Watch {
        handler,
        alloc_thresholds,
        dealloc_thresholds,
        debug,
    };
    Ok(device::open(Adapted::new(
        Events::new(watch, tracker(watched)?),
        inner,
    )))
}

/// A native thread that allocates through the C API is attached for the call alone.
fn notify(listener: &JObject, notice: Notice, size: usize, retries: i32) -> Result<bool> {
    let arguments = [
        JValue::Int(notice as i32),
        JValue::Long(size as i64),
        JValue::Int(retries),
    ];
    JavaVM::singleton()?.attach_current_thread_for_scope(|env| {
        let answer = env.call_method(listener, jni_str!("notify"), jni_sig!("(IJI)Z"), &arguments);
        let Some(thrown) = env.exception_occurred() else {
            return Ok(answer?.z()?);
        };
        env.exception_clear();
        let thrown: Thrown = env.new_global_ref(thrown)?;
        Err(Error::callback(
            "the RMM event handler threw an exception".into(),
            thrown,
        ))
    })
}

fn close(resource: Handle) -> Result<()> {
    c_api::forget(resource);
    device::close(resource)
}

fn set_current(resource: Handle) -> Result<()> {
    device::set_current(resource)
}

fn live_buffers() -> Result<usize> {
    Ok(device::live_buffers())
}

fn pointer_of(resource: Handle) -> Result<usize> {
    Ok(c_api::pointer_of(resource))
}

fn handle_of(pointer: u64) -> Result<Handle> {
    c_api::handle_of(pointer as usize)
}

fn tracked_total(handle: Handle) -> Result<usize> {
    Ok(tracker(handle)?.adaptor.total())
}

fn tracked_peak(handle: Handle) -> Result<usize> {
    Ok(tracker(handle)?.adaptor.peak())
}

fn tracked_scoped_peak(handle: Handle) -> Result<i64> {
    Ok(tracker(handle)?.adaptor.scoped_peak())
}

fn restart_scope(handle: Handle, start: i64) -> Result<()> {
    tracker(handle)?.adaptor.restart_scope(start);
    Ok(())
}
