//! Resources by handle, the current one, and the quick way from a request to its lane.

use super::tracker::Notices;
use super::{Lane, Resource, direct};
use crate::cuda::{self, Stream};
use crate::handle::{Handle, Table};
use crate::memory::block::Block;
use crate::memory::buffer::{BUFFERS, Buffer, Owner};
use crate::memory::{slow, streams};
use crate::{Error, Kind, Result};
use parking_lot::Mutex;
use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

static RESOURCES: Table<Arc<Opened>> = Table::new("memory resource");
static CURRENT: Mutex<Option<Arc<Opened>>> = Mutex::new(None);
/// For each device that has needed one, what serves while there is no current resource.
static STAND_INS: Mutex<Vec<Arc<Opened>>> = Mutex::new(Vec::new());
/// Rises whenever a resource handle may come to mean something else.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// A resource that the user has a handle to, with the lanes in use.
pub struct Opened {
    resource: Arc<dyn Resource>,
    taps: Mutex<HashMap<u64, Arc<Tap>>>,
}

/// A lane with its stream. Buffers hold this, so that streams share no reference count.
#[repr(align(128))]
pub struct Tap {
    lane: Arc<dyn Lane>,
    stream: Arc<Stream>,
    /// Only to explain a failure; the lane keeps the resource alive.
    resource: Option<Arc<dyn Resource>>,
    is_imported: bool,
}

/// A buffer's claim on a block.
pub struct Lease {
    tap: Arc<Tap>,
    /// More than the buffer needs if the block came from a cache.
    units: AtomicU32,
    node: u32,
}

impl Lease {
    pub fn stream(&self) -> &Arc<Stream> {
        &self.tap.stream
    }

    /// Whether the memory is another process's.
    pub fn is_imported(&self) -> bool {
        self.tap.is_imported
    }

    /// Whether it counts against a resource, unlike adopted memory.
    pub fn is_from_resource(&self) -> bool {
        self.tap.resource.is_some()
    }

    #[inline]
    pub fn uncharge(&self, address: usize, size: usize) -> Notices {
        let mut notices = Notices::default();
        self.tap.lane.uncharge(address, size, &mut notices);
        notices
    }

    #[inline]
    pub fn release(&self, address: usize, size: usize) {
        let (units, node) = (self.units.load(Acquire), self.node);
        self.tap.lane.release(
            Block {
                address,
                units,
                node,
            },
            size,
        );
    }
}

impl Opened {
    fn new(resource: Arc<dyn Resource>) -> Arc<Self> {
        Arc::new(Self {
            resource,
            taps: Mutex::default(),
        })
    }

    pub fn resource(&self) -> Arc<dyn Resource> {
        self.resource.clone()
    }

    /// The resource as its own type; `noun` names that type in the error.
    pub fn downcast<T: Resource>(&self, noun: &str) -> Result<Arc<T>> {
        let resource: Arc<dyn Any + Send + Sync> = self.resource();
        resource
            .downcast()
            .map_err(|_| Error::argument(format!("the resource is not {noun}")))
    }

    pub fn tap(&self, stream: &Arc<Stream>) -> Result<Arc<Tap>> {
        let (wanted, given) = (self.resource.device().ordinal(), stream.device().ordinal());
        if wanted != given {
            let message = format!("the stream is on GPU {given}, and the resource on GPU {wanted}");
            return Err(Error::argument(message));
        }
        let new = || {
            let (lane, resource) = (self.resource().lane(stream), Some(self.resource()));
            Arc::new(Tap {
                lane,
                stream: stream.clone(),
                resource,
                is_imported: false,
            })
        };
        if stream.is_retired() {
            return Ok(new());
        }
        Ok(self
            .taps
            .lock()
            .entry(stream.id())
            .or_insert_with(new)
            .clone())
    }

    fn drop_retired_taps(&self) {
        let retired: Vec<_> = self
            .taps
            .lock()
            .extract_if(|_, tap| tap.stream.is_retired())
            .collect();
        drop(retired);
    }
}

impl Tap {
    pub fn lane(&self) -> &dyn Lane {
        &*self.lane
    }

    #[inline]
    pub fn allocate(&self, size: usize) -> Result<Block> {
        self.lane
            .allocate(size)
            .map_err(|cause| self.explain(cause, size))
    }

    #[cold]
    fn explain(&self, cause: Error, size: usize) -> Error {
        let (Kind::OutOfMemory, Some(resource)) = (cause.kind(), &self.resource) else {
            return cause;
        };
        let super::Figures {
            used,
            reserved,
            limit,
        } = resource.figures();
        let figures = format!("requested {size}, used {used}, reserved {reserved}, limit {limit}");
        Error::new(Kind::OutOfMemory, format!("{cause} ({figures} bytes)"))
    }

    #[inline]
    fn into_buffer(
        self: Arc<Self>,
        Block {
            address,
            units,
            node,
        }: Block,
        size: usize,
    ) -> Handle {
        BUFFERS.insert_with(|| {
            Buffer::new(
                address,
                size,
                Owner::Device(Lease {
                    tap: self,
                    units: AtomicU32::new(units),
                    node,
                }),
            )
        })
    }
}

pub fn open(resource: Arc<dyn Resource>) -> Handle {
    RESOURCES.insert(Opened::new(resource))
}

fn stand_in() -> Result<Arc<Opened>> {
    let device = cuda::bind()?;
    let mut all = STAND_INS.lock();
    if let Some(found) = all
        .iter()
        .find(|opened| std::ptr::eq(opened.resource.device(), device))
    {
        return Ok(found.clone());
    }
    let opened = Opened::new(direct::new(device, false)?);
    all.push(opened.clone());
    Ok(opened)
}

/// The resource with this handle; for [`Handle::NONE`], the current one.
pub fn lookup(resource: Handle) -> Result<Arc<Opened>> {
    match resource {
        Handle::NONE => current().map_or_else(stand_in, Ok),
        _ => Ok(Arc::clone(&*RESOURCES.get(resource)?)),
    }
}

/// Ends the user's claim. The resource goes when no buffer or wrapper needs it and it is not current.
pub fn close(resource: Handle) -> Result<()> {
    let opened = RESOURCES.remove(resource)?;
    EPOCH.fetch_add(1, Release);
    opened.resource.close();
    drop(opened);
    slow::run_pending();
    Ok(())
}

pub fn current() -> Option<Arc<Opened>> {
    CURRENT.lock().clone()
}

/// Makes a resource the current one, and its device that of all threads; `NONE` undoes both.
pub fn set_current(resource: Handle) -> Result<()> {
    let opened = (resource != Handle::NONE)
        .then(|| lookup(resource))
        .transpose()?;
    cuda::fix_device(opened.as_ref().map(|opened| opened.resource.device()));
    let previous = std::mem::replace(&mut *CURRENT.lock(), opened);
    EPOCH.fetch_add(1, Release);
    drop(previous);
    slow::run_pending();
    Ok(())
}

/// Lets go of idle caches, and of those of closed streams and ended threads.
pub fn tidy() {
    forget_retired_streams();
    super::cached::shed_idle();
}

pub fn forget_retired_streams() {
    let open = RESOURCES.handles().filter_map(|handle| lookup(handle).ok());
    let stand_ins = STAND_INS.lock().clone();
    open.chain(current())
        .chain(stand_ins)
        .for_each(|opened| opened.drop_retired_taps());
}

/// Has every live block that is larger than its buffer give up the rest, where it can.
pub(super) fn trim_live_blocks() {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _trimming = ONE_AT_A_TIME.lock();
    for buffer in BUFFERS.open() {
        if let Owner::Device(Lease { tap, units, node }) = buffer.owner() {
            let block = Block {
                address: buffer.address(),
                units: units.load(Acquire),
                node: *node,
            };
            units.store(tap.lane.trim(block, buffer.len()), Release);
        }
    }
}

/// How many open buffers came from a resource.
pub fn live_buffers() -> usize {
    let buffers = BUFFERS.open();
    buffers
        .filter(|b| matches!(b.owner(), Owner::Device(lease) if lease.is_from_resource()))
        .count()
}

/// The taps that this thread used last, by resource handle, stream handle and epoch.
type Recent = [((Handle, Handle, u64), Weak<Tap>); 4];

#[inline]
fn find_tap(resource: Handle, stream: Handle) -> Result<Arc<Tap>> {
    thread_local!(static RECENT: RefCell<Recent> = const {
        RefCell::new([const { ((Handle::NONE, Handle::NONE, 0), Weak::new()) }; _])
    });
    let key = (resource, stream, EPOCH.load(Acquire));
    let recent =
        RECENT.with_borrow(|recent| recent.iter().find(|entry| entry.0 == key)?.1.upgrade());
    if let Some(tap) = recent.filter(|tap| !tap.stream.is_retired()) {
        return Ok(tap);
    }
    let opened = lookup(resource)?;
    let tap = opened.tap(&match stream {
        Handle::NONE => streams::default_on(opened.resource.device())?,
        _ => streams::resolve(stream)?,
    })?;
    // With no current resource, the device is whichever the thread has at the time.
    if resource != Handle::NONE || current().is_some() {
        RECENT.with_borrow_mut(|recent| {
            recent.rotate_right(1);
            recent[0] = (key, Arc::downgrade(&tap));
        });
    }
    Ok(tap)
}

/// Allocates in stream order. [`Handle::NONE`] means the current resource and the default stream.
///
/// This may run the user's event handler, so the caller must hold no lock.
#[inline]
pub fn allocate(resource: Handle, size: usize, stream: Handle) -> Result<Handle> {
    let tap = find_tap(resource, stream)?;
    if size == 0 {
        return Ok(BUFFERS.insert(Buffer::new(0, 0, Owner::Nobody { on_device: true })));
    }
    let block = tap.allocate(size)?;
    Ok(tap.into_buffer(block, size))
}

/// A buffer for device memory from elsewhere. `free` runs once, when the buffer is done with it.
pub fn adopt(
    address: usize,
    size: usize,
    stream: Arc<Stream>,
    free: impl Fn() -> Result<()> + Clone + Send + Sync + 'static,
    is_imported: bool,
) -> Handle {
    let tap = Arc::new(Tap {
        lane: Arc::new(Adopted(free)),
        stream,
        resource: None,
        is_imported,
    });
    tap.into_buffer(
        Block {
            address,
            ..Block::EMPTY
        },
        size,
    )
}

struct Adopted<F>(F);

impl<F: Fn() -> Result<()> + Clone + Send + Sync + 'static> Lane for Adopted<F> {
    fn allocate(&self, _: usize) -> Result<Block> {
        Err(Error::state(
            "adopted memory has no resource to allocate from",
        ))
    }

    fn uncharge(&self, _: usize, _: usize, _: &mut Notices) {}

    fn release(&self, _: Block, _: usize) {
        slow::later(self.0.clone());
    }
}
