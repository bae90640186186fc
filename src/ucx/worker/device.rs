//! What a message in device memory needs, since a peer on this host may map that memory.

use super::Worker;
use super::operation::Job;
use crate::transport::Key;
use crate::ucx::api::{FIELD_MEMH, RequestParam};
use crate::ucx::repairs::last_copy;
use crate::ucx::status::{self, Status};
use crate::ucx::{Context, Payload};
use crate::{Error, Result, cuda};
use std::sync::Arc;
use std::time::Instant;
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

/// The messages that have failed while a peer may still be using their memory.
#[derive(Default)]
pub struct Exposures {
    /// Has a second holder while UCX is ending the messages of a live peer, after a forced close.
    pub forcing: Arc<()>,
    kept: Vec<Payload>,
    /// Receives, each with its failure and the time to report it.
    lingering: Vec<(Key, Error, Instant)>,
}

impl Exposures {
    #[inline]
    pub fn is_lingering(&self) -> bool {
        !self.lingering.is_empty()
    }
}

/// Adds to a failure that its buffer is unfit for reuse.
pub fn unfit(cause: &Error, reason: &str) -> Error {
    let text = format!("{cause} ({reason}: close it, and do not reuse it)");
    status::error(cause.code() as Status, text)
}

impl Worker {
    /// Fails an operation that UCX has ended.
    ///
    /// A peer that is cut off by force may copy at any later time, so the memory stays out of reuse.
    /// One that has hung up only finishes the copy that it has begun.
    #[cold]
    pub(super) fn fail_when_safe(&mut self, key: Key, cause: Error) {
        let exposures = &mut self.exposures;
        match self.table.get_mut(key).filter(|it| it.payload.exposed) {
            Some(operation) if Arc::strong_count(&exposures.forcing) > 1 => {
                let payload = std::mem::replace(&mut operation.payload, Payload::EMPTY);
                exposures.kept.push(payload);
                self.fail(key, unfit(&cause, "the peer may yet use the buffer"));
            }
            Some(operation) if operation.job.is_receive() => {
                let due = Instant::now() + last_copy(operation.payload.length);
                exposures.lingering.push((key, cause, due));
            }
            _ => self.fail(key, cause),
        }
    }

    /// Returns whether any receive has ended.
    pub(super) fn end_lingering(&mut self, now: Instant) -> bool {
        let due = self.exposures.lingering.extract_if(.., |it| it.2 <= now);
        let due: Vec<_> = due.collect();
        for (key, cause, _) in &due {
            self.fail(*key, cause.clone());
        }
        self.settle();
        !due.is_empty()
    }
}
