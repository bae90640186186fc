//! What a message in device memory needs, since a peer on this host may map that memory.

use super::Worker;
use super::operation::Job;
use crate::transport::Key;
use crate::ucx::api::{FIELD_MEMH, RequestParam};
use crate::ucx::status::{self, Status};
use crate::ucx::{Context, Payload};
use crate::{Error, Result, cuda};
use std::sync::Arc;
use ucx1_sys::ucp_op_attr_t::*;
use ucx1_sys::{ucp_mem_h, ucs_memory_type};

/// A shorter message always travels in UCX's own buffers.
const MAPPED_BYTES: usize = 1024;

struct Registration(ucp_mem_h, Arc<Context>);

// SAFETY: a registration may be unmapped from any thread of a shared context.
unsafe impl Send for Registration {}
// SAFETY: nothing uses it through a shared reference.
unsafe impl Sync for Registration {}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: it is dropped with its payload, which outlasts the transfer.
        unsafe { self.1.unmap(self.0) };
    }
}

/// Completes the parameters of a job whose payload is device memory, and not empty.
pub fn describe(
    context: &Arc<Context>,
    job: &Job,
    payload: &mut Payload,
    param: &mut RequestParam,
) -> Result<()> {
    super::bind_cuda();
    param.base.memory_type = ucs_memory_type::UCS_MEMORY_TYPE_CUDA;
    // This also turns off the short cut in which UCX would read the memory with the CPU.
    param.base.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL as u32;
    // With that flag and no data type, a stream send would quietly send nothing.
    param.base.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE as u32;
    param.base.datatype = ucx1_sys::ucp_dt_make_contig(1);

    let is_message = job.is_receive() || matches!(job, Job::TagSend { .. } | Job::AmSend { .. });
    if !is_message || payload.length < MAPPED_BYTES {
        return Ok(());
    }
    payload.exposed = cuda::memory::identify(payload.address)?.is_some_and(|it| it.mappable);
    if !payload.exposed && job.is_receive() && context.library.is_at_least(19) {
        // UCX would ask the sender to map it, and on failure move 8 KiB at a time. It stages
        // what it takes for managed memory.
        let managed = ucs_memory_type::UCS_MEMORY_TYPE_CUDA_MANAGED;
        param.memh = context.map_as(Some(payload.address), payload.length, managed)?;
        param.base.op_attr_mask |= FIELD_MEMH;
        param.base.memory_type = managed;
        payload.attach(Registration(param.memh, context.clone()));
    }
    Ok(())
}

impl Worker {
    /// A forced close ends a message at once, though a peer that has been told where the buffer is
    /// may copy at any later time. So its memory stays out of reuse.
    #[cold]
    pub(super) fn keep_if_exposed(&mut self, key: Key, status: Status, cause: Error) -> Error {
        match self.table.get_mut(key) {
            Some(operation) if status == status::CANCELED && operation.payload.exposed => {
                let payload = std::mem::replace(&mut operation.payload, Payload::EMPTY);
                self.closing.exposed.push(payload);
                let text = format!(
                    "{cause} (the peer may yet use the buffer: close it, and do not reuse it)"
                );
                status::error(cause.code() as Status, text)
            }
            _ => cause,
        }
    }
}
