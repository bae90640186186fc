//! Protects memory that queued work names only by address.
//!
//! Such work cannot hold its buffers, since it does not know them. So it lists its ranges while it
//! runs, and a buffer that is closed meanwhile joins the work that it overlaps.

use super::buffer::Buffer;
use crate::cuda::Stream;
use crate::handle::Ref;
use parking_lot::Mutex;
use std::collections::BTreeMap;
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

/// The uses by streams. Those that have ended are swept out now and then.
static ACTIVE: Mutex<Vec<Weak<RawUse>>> = Mutex::new(Vec::new());
/// The uses by transports, which can be many, by their [`RawUse::place`].
static TRANSFERS: Mutex<BTreeMap<(usize, usize), Weak<RawUse>>> = Mutex::new(BTreeMap::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

impl RawUse {
    /// `ranges` must be sorted and must not overlap.
    pub fn new(ranges: Vec<Range<usize>>, stream: &Arc<Stream>) -> Arc<Self> {
        let raw_use = Self::counted(ranges, Some(stream.clone()));
        let mut active = ACTIVE.lock();
        if active.len() > 2 * COUNT.load(Relaxed) {
            active.retain(|other| other.strong_count() > 0);
        }
        active.push(Arc::downgrade(&raw_use));
        raw_use
    }

    /// The range is that of a view, so it lies inside the one buffer that it may belong to.
    pub fn by_transport(range: Range<usize>) -> Arc<Self> {
        let raw_use = Self::counted(vec![range], None);
        TRANSFERS
            .lock()
            .insert(raw_use.place(), Arc::downgrade(&raw_use));
        raw_use
    }

    fn counted(ranges: Vec<Range<usize>>, stream: Option<Arc<Stream>>) -> Arc<Self> {
        COUNT.fetch_add(1, Relaxed);
        Arc::new(Self {
            ranges,
            stream,
            held: Mutex::default(),
        })
    }

    /// Where a transport's range starts, and what tells it from others that start there.
    fn place(&self) -> (usize, usize) {
        (self.ranges[0].start, std::ptr::from_ref(self) as usize)
    }
}

impl Drop for RawUse {
    fn drop(&mut self) {
        if self.stream.is_none() {
            TRANSFERS.lock().remove(&self.place());
        }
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
    let mut active: Vec<_> = ACTIVE.lock().iter().filter_map(Weak::upgrade).collect();
    let inside = (start, 0)..(end, 0);
    active.extend(
        TRANSFERS
            .lock()
            .range(inside)
            .filter_map(|(_, raw_use)| raw_use.upgrade()),
    );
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
