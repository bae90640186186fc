//! Protects memory that queued work names only by address.
//!
//! Such work cannot hold its buffers, since it does not know them. So it lists its ranges while it
//! runs, and a buffer that is closed meanwhile joins the work that it overlaps.

use super::buffer::Buffer;
use crate::cuda::Stream;
use crate::handle::Ref;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Holds the buffers that are closed while it lives and that overlap its ranges.
pub struct RawUse {
    ranges: Vec<Range<usize>>,
    /// None for a transport, which no stream orders.
    stream: Option<Arc<Stream>>,
    held: Mutex<Vec<Ref<Buffer>>>,
}

static ACTIVE: Mutex<Vec<Weak<RawUse>>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

impl RawUse {
    /// `ranges` must be sorted and must not overlap.
    pub fn new(ranges: Vec<Range<usize>>, stream: &Arc<Stream>) -> Arc<Self> {
        Self::list(ranges, Some(stream.clone()))
    }

    pub fn by_transport(range: Range<usize>) -> Arc<Self> {
        Self::list(vec![range], None)
    }

    fn list(ranges: Vec<Range<usize>>, stream: Option<Arc<Stream>>) -> Arc<Self> {
        let raw_use = Arc::new(Self {
            ranges,
            stream,
            held: Mutex::default(),
        });
        let mut active = ACTIVE.lock();
        if active.len() > 2 * COUNT.fetch_add(1, Relaxed) {
            active.retain(|other| other.strong_count() > 0);
        }
        active.push(Arc::downgrade(&raw_use));
        raw_use
    }
}

impl Drop for RawUse {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}

#[inline]
pub fn hold_if_used(buffer: &Ref<Buffer>) {
    if COUNT.load(Relaxed) > 0 {
        join_overlapping(buffer);
    }
}

#[cold]
fn join_overlapping(buffer: &Ref<Buffer>) {
    let (start, end) = (buffer.address(), buffer.address() + buffer.len());
    let active: Vec<_> = ACTIVE.lock().iter().filter_map(Weak::upgrade).collect();
    for raw_use in active.iter().filter(|raw_use| {
        raw_use
            .stream
            .as_ref()
            .is_none_or(|stream| buffer.needs_hold_on(stream))
    }) {
        let next = raw_use.ranges.partition_point(|range| range.end <= start);
        if raw_use
            .ranges
            .get(next)
            .is_some_and(|range| range.start < end)
        {
            raw_use.held.lock().push(buffer.clone());
        }
    }
}
