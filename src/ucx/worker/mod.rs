//! A UCX worker with everything that hangs off it.
//!
//! One thread at a time is let in. UCX's callbacks only leave notices, which the worker acts on
//! once UCX has returned, so nothing here is reentrant.

mod am;
mod backlog;
mod closing;
mod control;
mod device;
mod endpoint;
mod frames;
mod gates;
mod inquiry;
mod listener;
mod loans;
mod notices;
mod operation;
mod posting;
mod rma;
mod senders;
mod strangers;
mod stream;
mod tag;

use super::api::{Api, Zeroed, api, fields, printed};
use super::{Context, feature, log, repairs, status};
pub use crate::transport::Id;
use crate::transport::{Driver, Events, RequestTable, Rest};
use crate::{Error, Result, cuda};
use notices::{Mailbox, Notice};
use operation::Operation;
use slotmap::SlotMap;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;
use ucx1_sys::*;

/// The worker's own kinds of [`Event`](crate::transport::Event), shared with `WorkerLoop`.
pub mod event {
    /// Values: the listener, the request and the client's port. Payload: its IP address.
    pub const CONNECTION: u32 = 2;
    /// An endpoint has ended in order. The third value is the endpoint.
    pub const CLOSED: u32 = 3;
    /// An endpoint has failed, or its close was forced; the error's subject is the endpoint.
    pub const BROKEN: u32 = 4;
    /// An active message. Values: its sender, its buffer, its callback's id. The key is one more
    /// than the length of the callback's owner, or 0. Payload: the owner, then the user header.
    pub const MESSAGE: u32 = 5;
    /// Precedes a `MESSAGE` that has no buffer yet. Values: the offer, its length, and bit 0 for
    /// device memory, bit 1 for the strict policy, and bit 2 if the data is here already.
    pub const OFFER: u32 = 6;
    /// An active message was turned away; the error's subject is its sender. The key is 1 if it
    /// named a callback.
    pub const REFUSED: u32 = 7;
    /// One frame of the multi-frame receive `key`, which is about to end. Value: its buffer.
    pub const FRAME: u32 = 8;
    /// The multi-frame receive `key` waits for device buffers.
    pub const FRAMES_WANTED: u32 = 9;
    /// A sender is gone, and no endpoint will ever get its messages. Value: the sender.
    pub const GONE: u32 = 10;
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most that a peer can make this worker allocate for one message.
    pub message_bytes: usize,
    /// The memory for messages that nobody has asked for yet, past which the worker stops reading.
    pub unclaimed_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub limits: Limits,
    /// Whether transfers reach UCX only from [`Driver::poll`].
    pub delayed_submission: bool,
}

/// How often a sleeping worker looks at what no descriptor reports: streams and deadlines.
const GATE_TICK: Duration = Duration::from_micros(50);
const CLOSE_TICK: Duration = Duration::from_millis(10);
/// A sender on this host that dies in mid-message takes the next wake-up with it. UCX's keep-alive
/// timer makes up for that only on a worker that has an endpoint.
const STRANGER_TICK: Duration = Duration::from_secs(1);

pub struct Worker {
    /// Null once the worker has shut down.
    raw: ucp_worker_h,
    api: &'static Api,
    context: Arc<Context>,
    /// None once the worker has shut down.
    features: u32,
    descriptor: RawFd,
    options: Options,
    mailbox: Mailbox,
    events: Events,
    table: RequestTable<Operation>,
    /// How many operations have entered the table.
    submitted: u64,
    /// The operations that end without a peer having to send something first.
    transfers: usize,
    endpoints: SlotMap<Id, endpoint::Endpoint>,
    by_handle: BTreeMap<usize, Id>,
    strangers: strangers::Strangers,
    closing: closing::Closing,
    exposures: device::Exposures,
    listeners: listener::Listeners,
    gates: gates::Gates,
    tags: tag::Tags,
    groups: frames::Groups,
    offers: SlotMap<Id, am::Offer>,
    keys: SlotMap<Id, rma::Unpacked>,
    loans: loans::Loans,
    /// Bytes of streams that wait for a receive.
    unread: usize,
    /// Bytes of active messages that wait for a receive, as their keeper last reported.
    unclaimed_messages: usize,
    warned_full: bool,
    /// Whether peers may have its address.
    is_addressed: Cell<bool>,
}

// SAFETY: the UCX worker is in serialized mode, which any one thread at a time may use.
unsafe impl Send for Worker {}

impl Worker {
    pub fn new(context: &Arc<Context>, options: Options) -> Result<Self> {
        log::checking_settings(|| Self::open(context, options))
    }

    fn open(context: &Arc<Context>, options: Options) -> Result<Self> {
        bind_cuda();
        let params = ucp_worker_params_t {
            field_mask: fields!(ucp_worker_params_field: UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS),
            thread_mode: ucs_thread_mode_t::UCS_THREAD_MODE_SERIALIZED,
            flags: fields!(ucp_worker_flags_t: UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK),
            ..Zeroed::zeroed()
        };
        let mut raw = std::ptr::null_mut();
        // SAFETY: the context is alive, and the worker will hold it.
        let result = unsafe { (api().ucp_worker_create)(context.raw, &params, &mut raw) };
        status::check(result, "cannot create a worker")?;
        let mailbox = Mailbox::new(options.limits.message_bytes, context.has_cuda);
        let mut worker = Self {
            raw,
            api: api(),
            context: context.clone(),
            features: context.features,
            descriptor: -1,
            options,
            table: RequestTable::new(mailbox.argument()),
            mailbox,
            events: Events::default(),
            submitted: 0,
            transfers: 0,
            endpoints: SlotMap::default(),
            by_handle: BTreeMap::new(),
            strangers: Default::default(),
            closing: Default::default(),
            exposures: Default::default(),
            listeners: Default::default(),
            gates: Default::default(),
            tags: Default::default(),
            groups: Default::default(),
            offers: SlotMap::default(),
            keys: SlotMap::default(),
            loans: Default::default(),
            unread: 0,
            unclaimed_messages: 0,
            warned_full: false,
            is_addressed: Cell::new(false),
        };
        // SAFETY: the worker is alive, and its context has the wake-up feature.
        let result = unsafe { (api().ucp_worker_get_efd)(raw, &mut worker.descriptor) };
        status::check(result, "cannot get a worker's event descriptor")?;
        // SAFETY: the worker's shutdown ends this, before its mailbox goes.
        unsafe { repairs::guard(raw, context, notices::on_refused, worker.mailbox.argument()) };
        repairs::Fragments::open(raw, Arc::downgrade(&worker.exposures.forcing));
        worker.install_message_handlers()?;
        Ok(worker)
    }

    /// Fails unless the worker is open, with all of `features`.
    #[inline]
    fn require(&self, features: u32) -> Result<()> {
        let features = features | feature::WAKEUP;
        if self.features & features == features {
            Ok(())
        } else {
            Err(self.lacking(features))
        }
    }

    #[cold]
    fn lacking(&self, features: u32) -> Error {
        let name = match features & !self.features {
            _ if self.features == 0 => return Error::state("the worker is closed"),
            feature::TAG => "TAG",
            feature::RMA => "RMA",
            feature::STREAM => "STREAM",
            _ => "AM",
        };
        status::error(
            status::UNSUPPORTED,
            format!("the context was built without Feature.{name}"),
        )
    }

    fn query(&self, field_mask: u64) -> Result<ucp_worker_attr_t> {
        self.require(0)?;
        let mut attributes = ucp_worker_attr_t {
            field_mask,
            ..Zeroed::zeroed()
        };
        // SAFETY: the worker is open.
        let result = unsafe { (self.api.ucp_worker_query)(self.raw, &mut attributes) };
        status::check(result, "cannot query the worker")?;
        Ok(attributes)
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        self.is_addressed.set(true);
        self.own_address()
    }

    fn own_address(&self) -> Result<Vec<u8>> {
        let found = self.query(fields!(ucp_worker_attr_field: UCP_WORKER_ATTR_FIELD_ADDRESS))?;
        // SAFETY: the address has this length, and is valid until it is released.
        unsafe {
            let bytes =
                std::slice::from_raw_parts(found.address.cast(), found.address_length as usize)
                    .to_vec();
            (self.api.ucp_worker_release_address)(self.raw, found.address);
            Ok(bytes)
        }
    }

    pub fn name(&self) -> Result<String> {
        let found = self.query(fields!(ucp_worker_attr_field: UCP_WORKER_ATTR_FIELD_NAME))?;
        // SAFETY: UCX terminates the name.
        Ok(unsafe { CStr::from_ptr(found.name.as_ptr()) }
            .to_string_lossy()
            .into_owned())
    }

    pub fn info(&self) -> Result<String> {
        self.require(0)?;
        // SAFETY: the worker is open.
        Ok(printed(|stream| unsafe {
            (self.api.ucp_worker_print_info)(self.raw, stream)
        }))
    }

    /// The memory that messages take up while nobody has asked for them. Tagged ones are counted
    /// a few thousand at a time.
    pub fn unclaimed_bytes(&self) -> usize {
        self.tags.unclaimed_bytes() + self.unread + self.unclaimed_messages
    }

    /// UCX has no flow control for small messages, so the only way to hold their senders back is
    /// to stop reading. That stalls everything, and so it starts later while requests are pending.
    #[inline]
    fn is_full(&self) -> bool {
        let (unclaimed, limit) = (self.unclaimed_bytes(), self.options.limits.unclaimed_bytes);
        if unclaimed <= limit || self.closing.is_under_way() {
            return false;
        }
        let pending = self.table.len() > self.closing.abandoned;
        unclaimed
            / if self.transfers > 0 {
                4
            } else {
                1 + usize::from(pending)
            }
            > limit
    }

    #[inline]
    fn needs_tending(&self) -> bool {
        self.closing.needs_tending() || self.exposures.needs_tending()
    }

    /// Acts on what UCX's callbacks have left, and on all that follows from it.
    #[inline]
    fn settle(&mut self) {
        if !self.mailbox.is_empty() {
            self.read_notices();
        }
    }

    fn read_notices(&mut self) {
        loop {
            // An endpoint's failure explains the ends that came with it, so it goes first.
            if self.mailbox.has_notices() {
                self.read_notice();
            } else if let Some(ended) = self.mailbox.pop_end() {
                self.ended(ended);
            } else {
                return;
            }
        }
    }

    #[inline(never)]
    fn read_notice(&mut self) {
        match self.mailbox.pop() {
            Some(Notice::Failed { key, error }) => self.fail(key, error),
            Some(Notice::Broken { endpoint, status }) => {
                if let Some(id) = self.endpoint_at(endpoint) {
                    self.broken(id, status);
                }
            }
            Some(Notice::Connection { listener, request }) => {
                self.connection_requested(listener, request)
            }
            Some(Notice::Message(message)) => self.message_arrived(message),
            Some(Notice::Barrier(descriptor)) => self.acknowledge(descriptor),
            Some(Notice::Control(sender, control)) => self.control_arrived(sender, control),
            Some(Notice::Stranger(sender)) => self.strangers.add(sender),
            Some(Notice::Overheard) => self.pass_on_overheard(),
            Some(Notice::Refused(sender)) => self.refused(sender),
            Some(Notice::Gone(sender)) => self.stranger_gone(sender),
            None => {}
        }
    }

    #[inline]
    fn progress(&mut self) -> bool {
        // SAFETY: callers check that the worker is open, and no callback reenters it.
        let count = unsafe { (self.api.ucp_worker_progress)(self.raw) };
        let advanced = self.serve_backlog() | (count != 0) || !self.mailbox.is_empty();
        if advanced {
            self.read_streams();
            self.settle();
            self.count_arrivals(count);
        }
        advanced
    }
}

impl Driver for Worker {
    #[inline]
    fn poll(&mut self) -> bool {
        if self.raw.is_null() {
            return false;
        }
        bind_cuda();
        let opened = !self.gates.is_empty() && self.open_gates();
        let advanced = !self.is_full() && self.progress();
        (self.needs_tending() && self.tend_closing(advanced)) | advanced | opened
    }

    fn arm(&mut self) -> Rest {
        let tick = (!self.gates.is_empty()).then_some(GATE_TICK);
        let tick = tick.or(self.needs_tending().then_some(CLOSE_TICK));
        let tick = tick.or(self.is_addressed.get().then_some(STRANGER_TICK));
        if self.raw.is_null() {
            return Rest::Until(Vec::new(), None);
        }
        if self.is_full() {
            if !std::mem::replace(&mut self.warned_full, true) {
                let bytes = self.unclaimed_bytes();
                tracing::warn!(
                    "a worker holds {bytes} bytes of messages that nobody has asked for, which is past \
                     maxUnclaimedBytes; it reads no more until some are received"
                );
            }
            return Rest::Until(Vec::new(), tick);
        }
        // SAFETY: the worker is open.
        match unsafe { (self.api.ucp_worker_arm)(self.raw) } {
            status::OK => Rest::Until(vec![self.descriptor], tick),
            _ => Rest::Busy,
        }
    }

    #[inline]
    fn is_transferring(&self) -> bool {
        self.transfers != 0
    }

    #[inline]
    fn events(&mut self) -> &mut Events {
        &mut self.events
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// UCX needs a CUDA context on whichever thread drives a device transfer. Making one costs device
/// memory, so that waits until the process uses a GPU.
#[inline]
fn bind_cuda() {
    thread_local!(static BOUND: Cell<bool> = const { Cell::new(false) });
    if cuda::started()
        && !BOUND.replace(true)
        && let Err(error) = cuda::bind()
    {
        tracing::warn!("a thread that drives UCX has no CUDA context: {error}");
    }
}
