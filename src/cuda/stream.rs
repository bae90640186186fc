//! CUDA streams, each with an identity of its own.
//!
//! All per-thread default streams have the handle value 2, which always means the caller's. So
//! each thread gets its own [`Stream`], and work that another thread must order after it goes a
//! longer way: see [`Reach`].

use super::driver::{call, query};
use super::holds::Queue;
use super::{Device, Event};
use crate::Result;
use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags};
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

/// A queue of GPU work. Any thread may use it; it is destroyed with its last `Arc`.
pub struct Stream {
    id: u64,
    raw: usize,
    device: &'static Device,
    origin: Origin,
    retired: AtomicBool,
    pub(super) holds: Queue,
}

enum Origin {
    Created,
    /// The legacy stream, or one that native code owns.
    Borrowed,
    PerThread {
        thread: u64,
        /// Recorded as the thread ends.
        last_work: OnceLock<Event>,
    },
}

/// How the calling thread can queue work after a stream's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Direct,
    /// The stream's thread has ended: on a helper stream, after that thread's last work.
    Helper,
    /// The stream is another thread's: on the legacy stream, which waits for all per-thread
    /// streams and holds up their later work too.
    Barrier,
}

/// The streams that all threads of a device share.
pub(super) struct Shared {
    legacy: Arc<Stream>,
    helper: Stream,
}

struct OwnStreams(RefCell<Vec<Arc<Stream>>>);

thread_local! {
    static THREAD: Cell<u64> = const { Cell::new(0) };
    static OWN: OwnStreams = const { OwnStreams(RefCell::new(Vec::new())) };
}

impl Drop for OwnStreams {
    fn drop(&mut self) {
        for stream in self.0.get_mut() {
            if let (Origin::PerThread { last_work, .. }, Ok(event)) =
                (&stream.origin, Event::after(stream))
            {
                let _ = last_work.set(event);
            }
            stream.retire();
        }
    }
}

/// Keeps the ids that the driver gives apart from those of [`next_id`].
const DRIVERS_ID: u64 = 1 << 63;

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Stream {
    pub const LEGACY: usize = 1;
    pub const PER_THREAD: usize = 2;

    fn with(device: &'static Device, raw: usize, origin: Origin) -> Self {
        let (retired, holds) = Default::default();
        Self {
            id: next_id(),
            raw,
            device,
            origin,
            retired,
            holds,
        }
    }

    pub fn new(device: &'static Device, non_blocking: bool) -> Result<Self> {
        let flags = u32::from(non_blocking) * CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let mut raw = std::ptr::null_mut();
        // SAFETY: `raw` outlives the call.
        device.run(|| unsafe { call!(cuStreamCreate(&mut raw, flags)) })?;
        Ok(Self::with(device, raw as usize, Origin::Created))
    }

    fn shared(device: &'static Device) -> Result<&'static Shared> {
        if let Some(shared) = device.streams.get() {
            return Ok(shared);
        }
        let legacy = Arc::new(Self::with(device, Self::LEGACY, Origin::Borrowed));
        let helper = Self::new(device, true)?;
        Ok(device.streams.get_or_init(|| Shared { legacy, helper }))
    }

    pub fn legacy(device: &'static Device) -> Result<Arc<Self>> {
        Ok(Self::shared(device)?.legacy.clone())
    }

    /// The calling thread's default stream; the legacy one if the thread is ending.
    pub fn per_thread(device: &'static Device) -> Result<Arc<Self>> {
        let own = OWN.try_with(|own| {
            let mut own = own.0.borrow_mut();
            if let Some(stream) = own
                .iter()
                .find(|stream| std::ptr::eq(stream.device, device))
            {
                return stream.clone();
            }
            if THREAD.get() == 0 {
                THREAD.set(next_id());
            }
            let origin = Origin::PerThread {
                thread: THREAD.get(),
                last_work: OnceLock::new(),
            };
            let stream = Arc::new(Self::with(device, Self::PER_THREAD, origin));
            own.push(stream.clone());
            stream
        });
        own.or_else(|_| Self::legacy(device))
    }

    /// A stream of native code's. It counts as retired, so that nothing is kept for it.
    ///
    /// # Safety
    /// `raw` must be a stream of this device for as long as the result is used.
    pub unsafe fn borrowed(device: &'static Device, raw: usize) -> Self {
        let mut stream = Self::with(device, raw, Origin::Borrowed);
        let mut id = 0;
        // SAFETY: the caller vouches for the stream, and `id` outlives the call.
        let ask = || unsafe { call!(cuStreamGetId(raw as CUstream, &mut id)) };
        if device.run(ask).is_ok() {
            stream.id = id | DRIVERS_ID;
        }
        stream.retire();
        stream
    }

    /// Never names another queue of work, unlike [`Stream::raw`]. Native code's stream has the same
    /// one each time it is borrowed.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn raw(&self) -> usize {
        self.raw
    }

    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Notes that its owner will queue nothing more. It stays usable for freeing.
    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub fn reach(&self) -> Reach {
        match &self.origin {
            Origin::PerThread { last_work, .. } if last_work.get().is_some() => Reach::Helper,
            Origin::PerThread { thread, .. } if *thread != THREAD.get() => Reach::Barrier,
            _ => Reach::Direct,
        }
    }

    /// Whether the calling thread can queue work after this stream's without stalling others.
    pub fn is_within_reach(&self) -> bool {
        self.reach() != Reach::Barrier || self.is_idle().unwrap_or(true)
    }

    /// Runs `body` with a handle on which work is ordered after this stream's.
    pub(super) fn enqueue<T>(&self, body: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.device.run(|| match (self.reach(), &self.origin) {
            (Reach::Helper, Origin::PerThread { last_work, .. }) => {
                let helper = &Self::shared(self.device)?.helper;
                last_work
                    .get()
                    .map_or(Ok(()), |event| helper.wait_for(event))?;
                body(helper.raw as CUstream)
            }
            (Reach::Barrier, _) => body(Self::LEGACY as CUstream),
            _ => body(self.raw as CUstream),
        })
    }

    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        self.enqueue(|stream| unsafe { query!(cuStreamQuery(stream)) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.enqueue(|stream| unsafe { call!(cuStreamSynchronize(stream)) })
    }

    /// Makes later work on this stream wait for the event.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let event = event.raw() as CUevent;
        // SAFETY: both objects are alive.
        self.enqueue(|stream| unsafe { call!(cuStreamWaitEvent(stream, event, 0)) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Origin::Created = self.origin {
            // SAFETY: this is the only owner, and the driver finishes queued work first.
            let _ = self.enqueue(|stream| unsafe { call!(cuStreamDestroy_v2(stream)) });
        }
    }
}
