//! The device memory through which UCX stages a message when it cannot map the receiver's buffer.
//!
//! By itself UCX takes a whole fragment for each message in flight, however short, so a thousand
//! small ones exhaust a GPU. Here each takes a piece of its own length.

use super::{Place, UCP};
use crate::memory::block::{Block, UNIT};
use crate::memory::heap::Heap;
use crate::ucx::status::Status;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::Weak;
use std::time::{Duration, Instant};
use ucx1_sys::{ucp_worker_h, ucs_memory_type};

const TAKE: Place = Place(&UCP, 0x99ed0);
const START_GET: Place = Place(&UCP, 0x895a0);
const START_PUT: Place = Place(&UCP, 0x8d0c0);
const START_RECEIVE: Place = Place(&UCP, 0x913b0);
const OFFER_RECEIVE: Place = Place(&UCP, 0x8fad0);
const ABORT_RECEIVE: Place = Place(&UCP, 0x920f0);

const HOST: u8 = ucs_memory_type::UCS_MEMORY_TYPE_HOST as u8;

/// How long the copy of a peer that has hung up may run on: a wait for the GPU, and then 4 GB/s.
pub fn last_copy(bytes: usize) -> Duration {
    Duration::from_millis(200) + Duration::from_nanos(bytes as u64 / 4)
}

pub(super) fn replacements(ucp: usize) -> [(usize, usize, *const ()); 6] {
    [
        (0x10_1130, TAKE, take as *const ()),
        (0x10_7448, START_GET, start::<{ START_GET.1 }> as _),
        (0x10_7648, START_PUT, start::<{ START_PUT.1 }> as _),
        (0x10_7748, START_RECEIVE, start::<{ START_RECEIVE.1 }> as _),
        (0x10_7738, OFFER_RECEIVE, offer_receive as _),
        (0x10_7788, ABORT_RECEIVE, abort_receive as _),
    ]
    .map(|(at, original, replacement)| (ucp + at, ucp + original.1, replacement))
}

/// The start of `ucp_request_t`.
#[repr(C)]
struct Request {
    _status: u32,
    flags: u32,
    _parents: [usize; 2],
    /// A `ucp_ep_t`, which starts with its worker.
    endpoint: *const *const Worker,
    _before: [usize; 8],
    length: usize,
    _between: [usize; 11],
    descriptor: *mut Descriptor,
    _after: [usize; 4],
    /// What a transport's queue knows it by.
    pending: usize,
}

const _: () = assert!(offset_of!(Request, length) == 0x60 && offset_of!(Request, pending) == 0xe8);
const STARTED: u32 = 0x80;

/// The start of `ucp_worker_t`.
#[repr(C)]
struct Worker {
    _before: [usize; 11],
    context: *const Context,
}

/// The start of `ucp_context_t`.
#[repr(C)]
struct Context {
    _before: [u8; 0x360],
    /// By memory type.
    fragment_bytes: [usize; 2],
}

/// `ucp_mem_desc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Descriptor {
    registration: usize,
    address: usize,
}

/// The start of `ucp_proto_init_params_t`.
#[repr(C)]
struct Occasion {
    _worker: usize,
    /// `ucp_proto_select_param_t`, whose last byte here is the local memory's type.
    local: *const [u8; 4],
    _between: [usize; 2],
    /// Null or a `ucp_rkey_config_key_t`, whose last byte here is the peer's memory's type.
    remote: *const [u8; 13],
}

/// Laid out as an element of a `ucs_mpool_t`, so that UCX can give it back by itself.
#[repr(C)]
struct Piece {
    /// While UCX has it, the list to put it on; afterwards, the next on that list.
    link: *mut Piece,
    descriptor: Descriptor,
    kind: Kind,
    block: Block,
}

/// A memory type and a device.
type Kind = (u8, u8);

#[derive(Default)]
struct Stock {
    heap: Heap,
    /// The registration of each fragment, by its address.
    fragments: BTreeMap<usize, usize>,
}

/// A worker's fragments. UCX keeps their memory until the worker is destroyed, and this must last
/// that long too.
pub struct Fragments {
    /// The head of the list of pieces that UCX has given back.
    returned: *mut *mut Piece,
    stocks: BTreeMap<Kind, Stock>,
    /// All that have not been reused, by address.
    pieces: BTreeMap<usize, *mut Piece>,
    /// Those that a peer may be writing, until the time given.
    cooling: Vec<(Instant, *mut Piece)>,
    /// Has a second holder while the worker is cutting off a live peer.
    forcing: Weak<()>,
}

// SAFETY: it owns what it points to, and UCX touches that only on the thread inside the worker.
unsafe impl Send for Fragments {}

static WORKERS: Mutex<BTreeMap<usize, Fragments>> = Mutex::new(BTreeMap::new());

thread_local!(static WANTED: Cell<usize> = const { Cell::new(0) });

impl Fragments {
    fn new(forcing: Weak<()>) -> Self {
        Self {
            returned: Box::into_raw(Box::default()),
            stocks: BTreeMap::new(),
            pieces: BTreeMap::new(),
            cooling: Vec::new(),
            forcing,
        }
    }

    /// Starts to share out a worker's fragments.
    pub fn open(worker: ucp_worker_h, forcing: Weak<()>) {
        WORKERS.lock().insert(worker as usize, Self::new(forcing));
    }

    /// Call it before the worker is destroyed, and drop the result afterwards.
    pub fn close(worker: ucp_worker_h) -> Option<Self> {
        WORKERS.lock().remove(&(worker as usize))
    }

    /// # Safety
    /// The thread must be inside the worker.
    unsafe fn reclaim(&mut self) {
        // SAFETY: the lists hold pieces of `self.pieces`, each once, which UCX is done with.
        unsafe {
            let mut next = std::mem::take(&mut *self.returned);
            while !next.is_null() {
                next = self.reuse(next);
            }
            let cooled = self
                .cooling
                .extract_if(.., |(until, _)| *until <= Instant::now());
            for (_, piece) in cooled.collect::<Vec<_>>() {
                self.reuse(piece);
            }
        }
    }

    /// Returns the piece's link.
    ///
    /// # Safety
    /// The piece must be one of `self.pieces`, and of no further use.
    unsafe fn reuse(&mut self, piece: *mut Piece) -> *mut Piece {
        // SAFETY: the caller vouches for it, and `cut` boxed it.
        let piece = unsafe { Box::from_raw(piece) };
        self.pieces.remove(&piece.block.address);
        let stock = self.stocks.entry(piece.kind).or_default();
        stock.heap.free(piece.block);
        piece.link
    }

    fn add(&mut self, kind: Kind, fragment: Descriptor, units: u32) {
        let stock = self.stocks.entry(kind).or_default();
        stock.heap.add(fragment.address, units);
        stock
            .fragments
            .insert(fragment.address, fragment.registration);
    }

    /// # Safety
    /// The thread must be inside the worker.
    unsafe fn cut(&mut self, kind: Kind, units: u32) -> Option<*mut Descriptor> {
        // SAFETY: the caller vouches for it.
        unsafe { self.reclaim() };
        let stock = self.stocks.get_mut(&kind)?;
        let block = stock.heap.allocate(units)?;
        let (_, &registration) = stock.fragments.range(..=block.address).next_back()?;
        let piece = Box::into_raw(Box::new(Piece {
            link: self.returned.cast(),
            descriptor: Descriptor {
                registration,
                address: block.address,
            },
            kind,
            block,
        }));
        self.pieces.insert(block.address, piece);
        Some(
            piece
                .wrapping_byte_add(offset_of!(Piece, descriptor))
                .cast(),
        )
    }
}

impl Drop for Fragments {
    fn drop(&mut self) {
        // SAFETY: these were boxed here, and the worker that used them is gone.
        unsafe {
            drop(Box::from_raw(self.returned));
            for piece in self.pieces.values() {
                drop(Box::from_raw(*piece));
            }
        }
    }
}

/// The first step of each protocol that takes a fragment, which does not pass on its length.
unsafe extern "C" fn start<const ORIGINAL: usize>(pending: *mut usize) -> Status {
    // SAFETY: UCX passes a field of a live request, and `apply` has recognized the build.
    unsafe {
        let request = pending.byte_sub(offset_of!(Request, pending));
        WANTED.set((*request.cast::<Request>()).length);
        let status = Place(&UCP, ORIGINAL).function::<unsafe extern "C" fn(_) -> _>()(pending);
        WANTED.set(0);
        status
    }
}

unsafe extern "C" fn take(worker: *const Worker, memory: c_int, device: u8) -> *mut Descriptor {
    let (kind, units) = ((memory as u8, device), WANTED.take().div_ceil(UNIT));
    // SAFETY: UCX passes a live worker from inside it, `apply` has recognized the build, and a
    // fragment has the length that the context gives for its type.
    unsafe {
        let whole = || {
            TAKE.function::<unsafe extern "C" fn(_, _, _) -> *mut Descriptor>()(
                worker, memory, device,
            )
        };
        let sizes = &(*(*worker).context).fragment_bytes;
        let room = sizes.get(memory as usize).map_or(0, |bytes| bytes / UNIT);
        if !(1..=room).contains(&units) || u32::try_from(room).is_err() {
            return whole();
        }
        match with(worker, |fragments| fragments.cut(kind, units as u32)) {
            None => whole(),
            Some(Some(piece)) => piece,
            // UCX may have to allocate, which takes too long for the lock.
            Some(None) => whole()
                .as_ref()
                .and_then(|fragment| {
                    with(worker, |fragments| {
                        fragments.add(kind, *fragment, room as u32);
                        fragments.cut(kind, units as u32)
                    })?
                })
                .unwrap_or_default(),
        }
    }
}

/// `None` for a worker that is not Pinion's.
fn with<T>(worker: *const Worker, body: impl FnOnce(&mut Fragments) -> T) -> Option<T> {
    WORKERS.lock().get_mut(&(worker as usize)).map(body)
}

/// UCX would stage a large message from host to host through the GPU, and fail if that is full.
unsafe extern "C" fn offer_receive(occasion: *const Occasion) {
    // SAFETY: UCX passes its live parameters, and `apply` has recognized the build.
    unsafe {
        let Occasion { local, remote, .. } = *occasion;
        if (*local)[3] != HOST || remote.as_ref().is_some_and(|remote| remote[12] != HOST) {
            OFFER_RECEIVE.function::<unsafe extern "C" fn(_)>()(occasion);
        }
    }
}

/// UCX would reuse a fragment at once, though the sender has mapped it and may yet write. If this
/// side has closed by force, nothing says when, and so the piece is never reused.
unsafe extern "C" fn abort_receive(request: *mut Request, status: c_int) {
    // SAFETY: UCX passes a live request from inside its worker, which has a descriptor once it has
    // started. `apply` has recognized the build, whose function lets the descriptor be null.
    unsafe {
        if (*request).flags & STARTED != 0
            && let Some(descriptor) = (*request).descriptor.as_ref()
            && let Some(fragments) = WORKERS.lock().get_mut(&(*(*request).endpoint as usize))
            && let Some(&piece) = fragments.pieces.get(&descriptor.address)
        {
            (*request).descriptor = std::ptr::null_mut();
            if fragments.forcing.strong_count() == 1 {
                let until = Instant::now() + last_copy((*request).length);
                fragments.cooling.push((until, piece));
            }
        }
        ABORT_RECEIVE.function::<unsafe extern "C" fn(_, _)>()(request, status);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const KIND: Kind = (1, 0);
    const ROOM: u32 = 64;
    const SPAN: usize = ROOM as usize * UNIT;

    /// The steps of `ucs_mpool_put`.
    unsafe fn give_back(descriptor: *mut Descriptor) {
        // SAFETY: the caller passes a piece that is out.
        unsafe {
            let element = descriptor.cast::<usize>().sub(1);
            let list = *element as *mut usize;
            *element = *list;
            *list = element as usize;
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_lie_apart_in_their_fragments_and_all_come_back(
            steps in prop::collection::vec((1..=ROOM, any::<Option<prop::sample::Index>>()), 1..200),
        ) {
            let mut fragments = Fragments::new(Weak::new());
            let mut out: Vec<(*mut Descriptor, std::ops::Range<usize>)> = Vec::new();
            let mut added = 0;
            // SAFETY: there is no worker, and each piece is given back once.
            unsafe {
                for (units, finished) in steps {
                    if let Some(index) = finished.filter(|_| !out.is_empty()) {
                        give_back(out.swap_remove(index.index(out.len())).0);
                    }
                    let piece = fragments.cut(KIND, units).unwrap_or_else(|| {
                        added += 1;
                        let fragment = Descriptor { registration: added, address: added * SPAN };
                        fragments.add(KIND, fragment, ROOM);
                        fragments.cut(KIND, units).unwrap()
                    });
                    let range = (*piece).address..(*piece).address + units as usize * UNIT;
                    prop_assert_eq!([range.start / SPAN, (range.end - 1) / SPAN], [(*piece).registration; 2]);
                    prop_assert!(out.iter().all(|(_, other)| other.end <= range.start || range.end <= other.start));
                    out.push((piece, range));
                }
                out.into_iter().for_each(|(piece, _)| give_back(piece));
                prop_assert!((0..added).all(|_| fragments.cut(KIND, ROOM).is_some()));
                prop_assert!(fragments.cut(KIND, 1).is_none());
            }
        }
    }
}
