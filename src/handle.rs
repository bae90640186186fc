//! Checked handles: the only way in which Java names a native object.
//!
//! A handle is a slot number and the slot's generation. Slots are never freed, so any number is
//! safe to look up. A lookup gives a [`Ref`], and the object lives until it has been removed and
//! its last `Ref` is gone.

use crate::{Error, Result};
use parking_lot::Mutex;
use std::cell::{RefCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::thread::LocalKey;

/// Names an object in a [`Table`]. A real handle is always positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub i64);

impl Handle {
    /// Names nothing.
    pub const NONE: Self = Self(0);
}

/// This many slots, from any multiple of it, lie next to each other in memory.
pub const PAGE_SLOTS: u32 = 1024;
/// Each segment is twice the one before, which gives a table just under 2^30 slots.
const SEGMENTS: usize = 20;

// A slot's state word: generation, whether lookups succeed, and the number of `Ref`s.
const GENERATION: u64 = !0 << 32;
const OPEN: u64 = 1 << 31;
const HOLDS: u64 = OPEN - 1;

#[repr(C)]
struct Slot<T> {
    state: AtomicU64,
    value: UnsafeCell<MaybeUninit<T>>,
}

/// Objects of one type, by handle. Lives in a `static`; any thread may use it.
pub struct Table<T: 'static> {
    noun: &'static str,
    segments: [AtomicPtr<Slot<T>>; SEGMENTS],
    vacant: Mutex<Vacant>,
    stash: Option<&'static LocalKey<Stash>>,
}

struct Vacant {
    slots: Vec<u32>,
    never_used: u32,
}

/// One thread's vacant slots of a busy table, so that inserting and removing take no lock.
pub struct Stash {
    slots: RefCell<Vec<u32>>,
    home: &'static Mutex<Vacant>,
}

const STASH_BATCH: usize = 64;

impl Drop for Stash {
    fn drop(&mut self) {
        self.home.lock().slots.append(self.slots.get_mut());
    }
}

#[inline]
fn locate(index: u32) -> (usize, usize) {
    let position = u64::from(index) + u64::from(PAGE_SLOTS);
    let magnitude = position.ilog2();
    let segment = magnitude - PAGE_SLOTS.ilog2();
    (segment as usize, (position - (1 << magnitude)) as usize)
}

/// Whether a slot in this state is open, and in the handle's generation.
#[inline]
fn names(handle: Handle, state: u64) -> bool {
    state & !HOLDS == handle.0 as u64 & GENERATION | OPEN
}

impl<T: Send + Sync> Table<T> {
    /// Bytes from one slot to the next; see [`Table::page`].
    pub const STRIDE: usize = size_of::<Slot<T>>();

    /// `noun` names the objects in errors, as in "the stream is closed".
    pub const fn new(noun: &'static str) -> Self {
        Self {
            noun,
            segments: [const { AtomicPtr::new(std::ptr::null_mut()) }; SEGMENTS],
            vacant: Mutex::new(Vacant {
                slots: Vec::new(),
                never_used: 0,
            }),
            stash: None,
        }
    }

    /// A table whose threads keep vacant slots in `stash`, which holds its [`Table::new_stash`].
    pub const fn stashing(noun: &'static str, stash: &'static LocalKey<Stash>) -> Self {
        let mut table = Self::new(noun);
        table.stash = Some(stash);
        table
    }

    pub fn new_stash(&'static self) -> Stash {
        Stash {
            slots: RefCell::default(),
            home: &self.vacant,
        }
    }

    #[inline]
    pub fn insert(&'static self, value: T) -> Handle {
        self.insert_with(|| value)
    }

    /// Like [`Table::insert`], but the value is built in its slot instead of being copied there.
    #[inline(always)]
    pub fn insert_with(&'static self, value: impl FnOnce() -> T) -> Handle {
        let index = self.take_vacant();
        let slot = self.slot(index).expect("a vacant slot has a segment");
        // SAFETY: a vacant slot is closed and has no `Ref`, and taking it made it ours alone.
        unsafe { (*slot.value.get()).write(value()) };
        let generation = (((slot.state.load(Relaxed) >> 32) + 1) & i32::MAX as u64).max(1);
        slot.state.store(generation << 32 | OPEN, Release);
        Handle((generation << 32 | u64::from(index)) as i64)
    }

    /// Holds the object, or fails with `InvalidState` if the handle is stale.
    #[inline]
    pub fn get(&'static self, handle: Handle) -> Result<Ref<T>> {
        self.hold(handle, |state| state + 1)
    }

    /// Like [`Table::get`], without the two atomic updates of a hold.
    ///
    /// # Safety
    /// Nothing may remove the handle from the start of this call to the last use of the result.
    #[inline]
    pub unsafe fn peek(&'static self, handle: Handle) -> Result<&'static T> {
        match self.slot(handle.0 as u32) {
            Some(slot) if names(handle, slot.state.load(Acquire)) => {
                // SAFETY: the value was written before the slot opened, and it stays open.
                Ok(unsafe { (*slot.value.get()).assume_init_ref() })
            }
            _ => Err(self.stale()),
        }
    }

    /// Makes the handle stale and holds the object one last time. Only one caller succeeds.
    #[inline]
    pub fn remove(&'static self, handle: Handle) -> Result<Ref<T>> {
        self.hold(handle, |state| state - OPEN + 1)
    }

    /// The handles that are open now.
    pub fn handles(&'static self) -> impl Iterator<Item = Handle> {
        let end = self.vacant.lock().never_used;
        (0..end).filter_map(|index| {
            let state = self.slot(index)?.state.load(Relaxed);
            (state & OPEN != 0).then_some(Handle((state & GENERATION | u64::from(index)) as i64))
        })
    }

    /// Holds each object that is open now, one after another.
    pub fn open(&'static self) -> impl Iterator<Item = Ref<T>> {
        self.handles().filter_map(|handle| self.get(handle).ok())
    }

    /// The address of the value in the first slot of a page. It stays readable for ever.
    pub fn page(&'static self, page: u32) -> Option<usize> {
        Some(self.slot(page.checked_mul(PAGE_SLOTS)?)?.value.get() as usize)
    }

    #[inline]
    fn hold(&'static self, handle: Handle, change: impl Fn(u64) -> u64) -> Result<Ref<T>> {
        let index = handle.0 as u32;
        let step = |state| names(handle, state).then(|| change(state));
        match self.slot(index) {
            Some(slot) if slot.state.fetch_update(AcqRel, Relaxed, step).is_ok() => Ok(Ref {
                table: self,
                slot,
                index,
            }),
            _ => Err(self.stale()),
        }
    }

    #[cold]
    fn stale(&self) -> Error {
        Error::state(format!("the {} is closed", self.noun))
    }

    #[inline]
    fn slot(&'static self, index: u32) -> Option<&'static Slot<T>> {
        let (segment, offset) = locate(index);
        let first = self.segments.get(segment)?.load(Acquire);
        // SAFETY: a published segment is never freed, and `locate` stays within its length.
        (!first.is_null()).then(|| unsafe { &*first.add(offset) })
    }

    #[inline(always)]
    fn take_vacant(&self) -> u32 {
        let stashed = self.stash.and_then(|key| {
            let take = |stash: &Stash| {
                let mut slots = stash.slots.borrow_mut();
                if slots.is_empty() {
                    self.refill(&mut slots);
                }
                slots.pop()
            };
            key.try_with(take).ok()?
        });
        stashed.unwrap_or_else(|| self.next_vacant(&mut self.vacant.lock()))
    }

    #[cold]
    fn refill(&self, slots: &mut Vec<u32>) {
        let mut vacant = self.vacant.lock();
        slots.extend((0..STASH_BATCH).map(|_| self.next_vacant(&mut vacant)));
    }

    fn next_vacant(&self, vacant: &mut Vacant) -> u32 {
        if let Some(index) = vacant.slots.pop() {
            return index;
        }
        let index = vacant.never_used;
        let (segment, offset) = locate(index);
        assert!(segment < SEGMENTS, "too many open objects: {}", self.noun);
        if offset == 0 {
            let layout = std::alloc::Layout::array::<Slot<T>>((PAGE_SLOTS as usize) << segment);
            // SAFETY: the layout is not empty, and zero bytes are a vacant slot.
            let first = unsafe { std::alloc::alloc_zeroed(layout.expect("a segment fits memory")) };
            assert!(
                !first.is_null(),
                "no memory for more objects: {}",
                self.noun
            );
            self.segments[segment].store(first.cast(), Release);
        }
        vacant.never_used += 1;
        index
    }
}

impl<T> Table<T> {
    /// Kept out of line, so that letting go of a hold is small enough to inline.
    ///
    /// # Safety
    /// The slot must be closed, and have no hold but the caller's.
    #[inline(never)]
    unsafe fn vacate(&self, slot: &Slot<T>, index: u32) {
        // SAFETY: the caller vouches that nothing else reads the value.
        unsafe { (*slot.value.get()).assume_init_drop() };
        self.give_vacant(index);
    }

    #[inline]
    fn give_vacant(&self, index: u32) {
        let keep = |stash: &Stash| {
            let mut slots = stash.slots.borrow_mut();
            if slots.len() >= 2 * STASH_BATCH {
                self.vacant.lock().slots.extend(slots.drain(STASH_BATCH..));
            }
            slots.push(index);
        };
        if self.stash.is_none_or(|key| key.try_with(keep).is_err()) {
            self.vacant.lock().slots.push(index);
        }
    }
}

/// Keeps an object of a [`Table`] alive, like an `Arc`. Whichever thread lets go last drops it.
pub struct Ref<T: 'static> {
    table: &'static Table<T>,
    slot: &'static Slot<T>,
    index: u32,
}

// SAFETY: a `Ref` shares `T` and may drop it, exactly as an `Arc<T>` does.
unsafe impl<T: Send + Sync> Send for Ref<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Ref<T> {}

impl<T> Ref<T> {
    /// The handle that this object has, or had.
    pub fn handle(this: &Self) -> Handle {
        Handle((this.slot.state.load(Relaxed) & GENERATION | u64::from(this.index)) as i64)
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the value was written before the slot opened, and our hold keeps it there.
        unsafe { (*self.slot.value.get()).assume_init_ref() }
    }
}

impl<T> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.slot.state.fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl<T> Drop for Ref<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let state = &self.slot.state;
        // The only hold on a closed slot cannot gain company, so it needs no atomic update.
        if state.load(Acquire) & !GENERATION == 1 || state.fetch_sub(1, AcqRel) & !GENERATION == 1 {
            // SAFETY: the slot is closed and this was its last hold, so nothing else reads it.
            unsafe { self.table.vacate(self.slot, self.index) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    #[test]
    fn a_removed_object_lives_until_its_last_hold() {
        static TABLE: Table<Arc<()>> = Table::new("thing");
        let value = Arc::new(());
        let handle = TABLE.insert(value.clone());
        let held = TABLE.get(handle).unwrap();
        drop(TABLE.remove(handle).unwrap());
        assert_eq!(
            TABLE.get(handle).err().unwrap().to_string(),
            "the thing is closed"
        );
        assert_eq!(Arc::strong_count(&value), 2);
        drop(held);
        assert_eq!(Arc::strong_count(&value), 1);
    }

    #[test]
    fn stale_and_invented_handles_fail() {
        static TABLE: Table<u32> = Table::new("thing");
        let old = TABLE.insert(1);
        TABLE.remove(old).unwrap();
        let new = TABLE.insert(2);
        assert_eq!(old.0 as u32, new.0 as u32, "the slot is reused");
        for bad in [old.0, 0, -1, i64::MAX, i64::MIN, new.0 + 1, new.0 + 5000] {
            assert!(TABLE.get(Handle(bad)).is_err() && TABLE.remove(Handle(bad)).is_err());
        }
        assert_eq!(TABLE.handles().collect::<Vec<_>>(), [new]);
    }

    #[test]
    fn racing_threads_remove_and_drop_each_object_once() {
        thread_local!(static STASH: Stash = TABLE.new_stash());
        static TABLE: Table<(usize, Arc<()>)> = Table::stashing("thing", &STASH);
        let value = Arc::new(());
        let handles: Vec<_> = (0..50_000)
            .map(|n| TABLE.insert((n, value.clone())))
            .collect();
        let race = || {
            let removed = handles.iter().enumerate().filter(|&(n, &handle)| {
                assert!(
                    TABLE
                        .get(handle)
                        .ok()
                        .is_none_or(|held| held.clone().0 == n)
                );
                TABLE
                    .remove(TABLE.insert((usize::MAX, value.clone())))
                    .unwrap();
                TABLE.remove(handle).is_ok()
            });
            removed.count()
        };
        let removed: usize = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(race))
                .into_iter()
                .map(|t| t.join().unwrap())
                .sum()
        });
        assert_eq!((removed, Arc::strong_count(&value)), (handles.len(), 1));
    }
}
