//! Memory that peers may put to and get from.

use super::api::{Zeroed, api, fields};
use super::wire::key::{RemoteKey, name_handle};
use super::{Context, Payload, feature, status};
use crate::memory::Span;
use crate::{Error, Result, cuda};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use ucx1_sys::{ucp_mem_attr_t, ucp_mem_h};

/// The open handles by their ids, and whether each has been lent.
static OPEN: Mutex<BTreeMap<u64, (Weak<MemoryHandle>, bool)>> = Mutex::new(BTreeMap::new());

/// Every handle, open or still lent, by its address and id.
static EXPOSED: Mutex<BTreeMap<(usize, u64), Exposed>> = Mutex::new(BTreeMap::new());

/// The length of a handle, and the handle.
type Exposed = (usize, Weak<MemoryHandle>);

/// The bit of a handle's id that says that UCX has allocated its memory.
const ALLOCATED: u64 = 2;

/// A registration. It holds its context and its memory.
pub struct MemoryHandle {
    raw: ucp_mem_h,
    context: Arc<Context>,
    /// Random, so that a key cannot pass for one of another process.
    id: u64,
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
    pub fn register(context: &Arc<Context>, span: Span) -> Result<Arc<Self>> {
        let memory = Payload::destination(span)?;
        Self::check(context, memory.length)?;
        if memory.device {
            cuda::bind()?;
            memory
                .ready_event()?
                .map_or(Ok(()), |event| event.synchronize())?;
        }
        let raw = context.map(Some(memory.address), memory.length, memory.device)?;
        Ok(Self::new(context, raw, memory.length, memory).open())
    }

    fn new(context: &Arc<Context>, raw: ucp_mem_h, length: usize, memory: Payload) -> Self {
        Self {
            raw,
            context: context.clone(),
            id: RandomState::new().hash_one(raw) & !ALLOCATED | 1,
            address: memory.address,
            length,
            _memory: memory,
        }
    }

    fn open(self) -> Arc<Self> {
        let handle = Arc::new(self);
        let entry = (Arc::downgrade(&handle), false);
        OPEN.lock().insert(handle.id, entry);
        let entry = (handle.length, Arc::downgrade(&handle));
        EXPOSED.lock().insert((handle.address, handle.id), entry);
        handle
    }

    /// A handle that has all of this range.
    pub(super) fn covering(address: usize, length: usize) -> Option<Arc<Self>> {
        thread_local!(static LAST: RefCell<Weak<MemoryHandle>> = const { RefCell::new(Weak::new()) });
        let end = address.checked_add(length)?;
        let covers = |start: usize, length: usize| start <= address && end <= start + length;
        let search = || {
            let exposed = EXPOSED.lock();
            let below = exposed.range(..=(address, u64::MAX)).rev();
            below
                .filter(|((start, _), (length, _))| covers(*start, *length))
                .find_map(|(_, (_, handle))| handle.upgrade())
        };
        let remembered = |last: &RefCell<Weak<Self>>| {
            let known = last.borrow().upgrade();
            known
                .filter(|it| covers(it.address, it.length))
                .or_else(|| search().inspect(|it| *last.borrow_mut() = Arc::downgrade(it)))
        };
        LAST.try_with(remembered).unwrap_or_else(|_| search())
    }

    /// Whether a peer's mapping of the handle with this id keeps its memory from being reused.
    pub(super) fn is_allocated(id: u64) -> bool {
        id & ALLOCATED != 0
    }

    /// The handle with this id, unless it is closed.
    pub(super) fn lend(id: u64) -> Option<Arc<Self>> {
        let mut open = OPEN.lock();
        let (handle, lent) = open.get_mut(&id)?;
        *lent = true;
        handle.upgrade()
    }

    /// Ends the lending of it. If it has been lent, this returns the id to give each worker's
    /// [`recall`](super::Worker::recall), which is never 0.
    pub fn close(&self) -> Option<u64> {
        let (_, lent) = OPEN.lock().remove(&self.id)?;
        lent.then_some(self.id)
    }

    /// Has UCX allocate host memory, which a peer on this host maps and reaches directly.
    pub fn allocate(context: &Arc<Context>, length: usize) -> Result<Arc<Self>> {
        Self::check(context, length)?;
        let raw = context.map(None, length, false)?;
        let mut handle = Self::new(context, raw, length, Payload::EMPTY);
        let field_mask = fields!(ucp_mem_attr_field: UCP_MEM_ATTR_FIELD_ADDRESS);
        let mut attributes = ucp_mem_attr_t {
            field_mask,
            ..Zeroed::zeroed()
        };
        // SAFETY: the registration is alive.
        let result = unsafe { (api().ucp_mem_query)(raw, &mut attributes) };
        status::check(result, "cannot query memory")?;
        handle.address = attributes.address as usize;
        handle.id |= ALLOCATED;
        Ok(handle.open())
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
                packed: &name_handle(bytes, self.id),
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
        self.close();
        EXPOSED.lock().remove(&(self.address, self.id));
        // SAFETY: the registration is owned, and no local transfer uses it.
        unsafe { self.context.unmap(self.raw) };
    }
}
