//! Memory that peers may put to and get from.

use super::api::{Zeroed, api, fields};
use super::wire::key::RemoteKey;
use super::{Context, Payload, feature, status};
use crate::memory::Span;
use crate::{Error, Result, cuda};
use std::sync::Arc;
use ucx1_sys::{ucp_mem_attr_t, ucp_mem_h};

/// A registration. It holds its context and its memory.
pub struct MemoryHandle {
    raw: ucp_mem_h,
    context: Arc<Context>,
    pub address: usize,
    pub length: usize,
    _memory: Payload,
}

// SAFETY: a registration may be packed and unmapped from any thread of a shared context.
unsafe impl Send for MemoryHandle {}
// SAFETY: as above.
unsafe impl Sync for MemoryHandle {}

impl MemoryHandle {
    /// Waits for the work queued on a device buffer's stream, since a peer cannot.
    pub fn register(context: &Arc<Context>, span: Span) -> Result<Self> {
        let memory = Payload::destination(span)?;
        Self::check(context, memory.length)?;
        if memory.device {
            cuda::bind()?;
            memory
                .ready_event()?
                .map_or(Ok(()), |event| event.synchronize())?;
        }
        let raw = context.map(Some(memory.address), memory.length, memory.device)?;
        Ok(Self {
            raw,
            context: context.clone(),
            address: memory.address,
            length: memory.length,
            _memory: memory,
        })
    }

    /// Has UCX allocate host memory, which a peer on this host maps and reaches directly.
    pub fn allocate(context: &Arc<Context>, length: usize) -> Result<Self> {
        Self::check(context, length)?;
        let raw = context.map(None, length, false)?;
        let mut handle = Self {
            raw,
            context: context.clone(),
            address: 0,
            length,
            _memory: Payload::EMPTY,
        };
        let field_mask = fields!(ucp_mem_attr_field: UCP_MEM_ATTR_FIELD_ADDRESS);
        let mut attributes = ucp_mem_attr_t {
            field_mask,
            ..Zeroed::zeroed()
        };
        // SAFETY: the registration is alive.
        let result = unsafe { (api().ucp_mem_query)(raw, &mut attributes) };
        status::check(result, "cannot query memory")?;
        handle.address = attributes.address as usize;
        Ok(handle)
    }

    fn check(context: &Context, length: usize) -> Result<()> {
        if context.features & feature::RMA == 0 {
            return Err(status::error(
                status::UNSUPPORTED,
                "the context was built without Feature.RMA",
            ));
        }
        if length == 0 {
            Err(Error::argument("a memory handle cannot be empty"))
        } else {
            Ok(())
        }
    }

    /// The remote key, as UCXX serializes it.
    pub fn key(&self) -> Result<Vec<u8>> {
        let (mut packed, mut length) = (std::ptr::null_mut(), 0);
        // SAFETY: on success UCX returns `length` bytes, which stay valid until they are released.
        unsafe {
            let result =
                (api().ucp_rkey_pack)(self.context.raw, self.raw, &mut packed, &mut length);
            status::check(result, "cannot pack a remote key")?;
            let bytes = std::slice::from_raw_parts(packed.cast(), length);
            let key = RemoteKey {
                packed: bytes,
                base: self.address as u64,
                size: self.length as u64,
            }
            .encode();
            (api().ucp_rkey_buffer_release)(packed);
            Ok(key)
        }
    }
}

impl Drop for MemoryHandle {
    fn drop(&mut self) {
        // SAFETY: the registration is owned, and no local transfer uses it.
        unsafe { self.context.unmap(self.raw) };
    }
}
