//! What a message in device memory needs, since a peer on this host may map that memory.

use super::closing::PATIENCE;
use super::operation::Job;
use super::{Worker, endpoint};
use crate::transport::Key;
use crate::ucx::api::{FIELD_MEMH, RequestParam};
use crate::ucx::repairs::{Grace, last_copy};
use crate::ucx::status::{self, Status};
use crate::ucx::{Context, Payload};
use crate::{Error, Result, cuda};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use ucx1_sys::ucp_op_attr_t::*;
use ucx1_sys::{ucp_ep_h, ucp_mem_h, ucs_memory_type};

/// A shorter message always travels in UCX's own buffers.
const MAPPED_BYTES: usize = 1024;

/// How long the GPU may take over the copies that were queued when an endpoint was closed.
const LAST_COPIES: Duration = Duration::from_secs(2);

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
    /// Has a second holder while UCX is ending the messages of a live peer that has been cut off.
    pub forcing: Arc<()>,
    kept: Vec<Payload>,
    /// Receives, each with its failure and the time to report it.
    lingering: BTreeMap<Key, (Error, Instant)>,
    pub cuts: Vec<Cut>,
}

/// An endpoint that has been closed with messages perhaps under way on the GPU.
pub struct Cut {
    /// A staged message goes back to its endpoint when its copy ends.
    grace: Option<Grace>,
    forcing: Option<Arc<()>>,
    since: Instant,
}

impl Exposures {
    #[inline]
    pub fn needs_tending(&self) -> bool {
        !self.lingering.is_empty() || !self.cuts.is_empty()
    }

    pub fn lingers(&self, key: Key) -> bool {
        self.lingering.contains_key(&key)
    }
}

/// Adds to a failure that its buffer is unfit for reuse.
pub fn unfit(cause: &Error, reason: &str) -> Error {
    let text = format!("{cause} ({reason}: close it, and do not reuse it)");
    status::error(cause.code() as Status, text)
}

impl Worker {
    /// Call it just before an endpoint is closed.
    ///
    /// # Safety
    /// The endpoint must be alive.
    pub(super) unsafe fn note_cut(&mut self, raw: ucp_ep_h, peer_lives: bool) {
        let lanes = || endpoint::transports(self.context.library, raw);
        if self.context.has_cuda
            && !self.table.is_empty()
            && lanes().iter().any(|it| it == "cuda_ipc")
        {
            self.exposures.cuts.push(Cut {
                // SAFETY: the caller vouches for the endpoint, and the cuts go before the worker.
                grace: unsafe { Grace::new(raw) },
                forcing: peer_lives.then(|| self.exposures.forcing.clone()),
                since: Instant::now(),
            });
        }
    }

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
                exposures.lingering.insert(key, (cause, due));
            }
            _ => self.fail(key, cause),
        }
    }

    /// Call it after progress. Returns whether any receive has ended.
    pub(super) fn tend_exposures(&mut self, now: Instant, advanced: bool) -> bool {
        let limit = if advanced { PATIENCE } else { LAST_COPIES };
        self.exposures.cuts.retain_mut(|cut| {
            // UCX ends an endpoint's messages as it lets go of it, which waits for the GPU.
            let is_held = cut.grace.as_ref().map(Grace::is_shared);
            cut.forcing.take_if(|_| is_held == Some(false));
            now - cut.since
                < if is_held == Some(true) {
                    PATIENCE
                } else {
                    limit
                }
        });
        let mut due = Vec::new();
        self.exposures.lingering.retain(|key, (cause, until)| {
            due.extend((*until <= now).then(|| (*key, cause.clone())));
            *until > now
        });
        let moved = !due.is_empty();
        for (key, cause) in due {
            self.fail(key, cause);
        }
        self.settle();
        moved
    }
}
