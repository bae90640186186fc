//! CUDA events.

use super::driver::{call, query};
use super::{Device, Reach, Stream};
use crate::Result;
use cudarc::driver::sys::{CUevent, CUevent_flags};

/// A marker in a stream's work. Any thread may use it; dropping it early is fine.
pub struct Event {
    raw: usize,
    device: &'static Device,
}

impl Event {
    pub fn new(device: &'static Device, timing: bool, blocking: bool) -> Result<Self> {
        let flags = (u32::from(!timing) * CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)
            | (u32::from(blocking) * CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32);
        let mut raw = std::ptr::null_mut();
        // SAFETY: `raw` outlives the call.
        device.run(|| unsafe { call!(cuEventCreate(&mut raw, flags)) })?;
        Ok(Self {
            raw: raw as usize,
            device,
        })
    }

    /// A new event that is done once the work now queued on `stream` is.
    pub fn after(stream: &Stream) -> Result<Self> {
        let event = Self::new(stream.device(), false, false)?;
        event.record(stream)?;
        Ok(event)
    }

    pub fn raw(&self) -> usize {
        self.raw
    }

    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both objects are alive.
        stream.enqueue(|stream| unsafe { call!(cuEventRecord(self.raw as CUevent, stream)) })
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        self.device
            .run(|| unsafe { query!(cuEventQuery(self.raw as CUevent)) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.device
            .run(|| unsafe { call!(cuEventSynchronize(self.raw as CUevent)) })
    }

    /// Like [`Event::after`], but `None` if the stream is known to be idle.
    pub fn after_pending(stream: &Stream) -> Result<Option<Self>> {
        if stream.reach() != Reach::Barrier && stream.is_idle()? {
            return Ok(None);
        }
        Self::after(stream).map(Some)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the driver lets a pending event be destroyed.
        let _ = self
            .device
            .run(|| unsafe { call!(cuEventDestroy_v2(self.raw as CUevent)) });
    }
}
