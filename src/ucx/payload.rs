//! The memory of one transfer, held for as long as UCX may touch it.

use crate::memory::Span;
use crate::{Result, cuda};

pub struct Payload {
    pub(super) address: usize,
    pub(super) length: usize,
    pub(super) device: bool,
    /// Whether a peer may have been told how to map it.
    pub(super) exposed: bool,
    hold: Hold,
}

enum Hold {
    Nothing,
    Span(Span),
    Bytes(#[expect(dead_code, reason = "held, and reached by address")] Vec<u8>),
    Other(#[expect(dead_code, reason = "held")] Box<dyn Send + Sync>),
}

impl Payload {
    pub const EMPTY: Self = Self {
        address: 0,
        length: 0,
        device: false,
        exposed: false,
        hold: Hold::Nothing,
    };

    /// For a transfer that only reads the span.
    #[inline(always)]
    pub fn source(span: Span) -> Self {
        let length = span.len();
        Self {
            address: span.address(),
            length,
            device: span.is_device(),
            exposed: false,
            hold: Hold::Span(span),
        }
    }

    /// For a transfer that writes to the span.
    #[inline(always)]
    pub fn destination(span: Span) -> Result<Self> {
        span.writable()?;
        Ok(Self::source(span))
    }

    pub fn bytes(mut bytes: Vec<u8>) -> Self {
        Self {
            address: bytes.as_mut_ptr() as usize,
            length: bytes.len(),
            device: false,
            exposed: false,
            hold: Hold::Bytes(bytes),
        }
    }

    /// # Safety
    /// The host memory must stay valid for the transfer for as long as `owner` lives.
    pub unsafe fn borrowed(
        address: usize,
        length: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        Self {
            address,
            length,
            device: false,
            exposed: false,
            hold: Hold::Other(Box::new(owner)),
        }
    }

    /// Like `drop`, without needing the payload to be in memory.
    #[inline(always)]
    pub(super) fn release(self) {
        match self.hold {
            Hold::Span(span) => drop(span),
            other => drop(other),
        }
    }

    /// Lets the memory be reused, and keeps only the pool whose registration UCX may still name.
    pub(super) fn give_up(&mut self) {
        let region = self.span().and_then(Span::region).cloned();
        self.hold = Hold::Other(Box::new(region));
    }

    /// Has `extra` dropped just before the memory is let go of. The payload has no span afterwards.
    pub(super) fn attach(&mut self, extra: impl Send + Sync + 'static) {
        let hold = std::mem::replace(&mut self.hold, Hold::Nothing);
        self.hold = Hold::Other(Box::new((extra, hold)));
    }

    #[inline]
    pub(super) fn span(&self) -> Option<&Span> {
        if let Hold::Span(span) = &self.hold {
            Some(span)
        } else {
            None
        }
    }

    /// What must happen on the GPU before the transfer may start.
    #[inline]
    pub(super) fn ready_event(&self) -> Result<Option<cuda::Event>> {
        match self.span() {
            Some(span) if self.device => span.ready_event(),
            _ => Ok(None),
        }
    }

    /// The contents of a host payload that no transfer is writing.
    pub(super) fn contents(&self) -> &[u8] {
        assert!(!self.device);
        if self.length == 0 {
            return &[];
        }
        // SAFETY: the hold keeps this host memory valid.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.length) }
    }

    /// Copies `bytes` in at `offset`, and returns once they are there.
    #[inline]
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.length);
        if bytes.is_empty() {
            return Ok(());
        }
        let to = self.address + offset;
        if self.device {
            let stream = cuda::Stream::new(cuda::bind()?, true)?;
            // SAFETY: the range is checked and held, and `bytes` outlives the wait.
            unsafe { cuda::memory::copy_async(to, bytes.as_ptr() as usize, bytes.len(), &stream) }?;
            return stream.synchronize();
        }
        // SAFETY: the range is checked and held, and `bytes` is never a user's memory.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to as *mut u8, bytes.len()) };
        Ok(())
    }
}
