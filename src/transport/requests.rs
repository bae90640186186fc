//! The operations that a transport has started and not yet seen the end of.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::NonNull;

/// A place in a [`RequestTable`]. Keys are small, and reused once their operation is removed.
pub type Key = u32;

/// Contexts are made so many at a time, so that those of neighbouring keys are neighbours too.
const CHUNK: usize = 64;

/// What a C library gets as an operation's context pointer. It never moves.
#[repr(C)]
pub struct Context {
    /// The library's own while the operation runs, as libfabric's `FI_CONTEXT2` asks.
    scratch: [usize; 8],
    pub key: Key,
    /// What the table was made with, for callbacks that get no other argument.
    pub owner: *const c_void,
}

/// Owns whatever each operation needs to stay alive, such as its buffers.
pub struct RequestTable<T> {
    entries: Vec<Option<T>>,
    /// The places of `entries` that are empty; the last is taken next.
    vacant: Vec<Key>,
    contexts: Vec<NonNull<[Context; CHUNK]>>,
    owner: *const c_void,
}

// SAFETY: the table owns its contexts, and never reads through `owner`.
unsafe impl<T: Send> Send for RequestTable<T> {}

impl<T> RequestTable<T> {
    pub fn new(owner: *const c_void) -> Self {
        Self {
            entries: Vec::new(),
            vacant: Vec::new(),
            contexts: Vec::new(),
            owner,
        }
    }

    /// The context of the next [`insert`](Self::insert), so that an operation which ends within
    /// its call needs no entry.
    #[inline(always)]
    pub fn next_context(&mut self) -> *mut Context {
        let key = self.next_key();
        self.context(key)
    }

    /// Valid until the table is dropped. The key must be one that the table has given out.
    #[inline(always)]
    pub fn context(&self, key: Key) -> *mut Context {
        let chunk = self.contexts[key as usize / CHUNK].cast::<Context>();
        chunk.as_ptr().wrapping_add(key as usize % CHUNK)
    }

    /// Starts to load an entry and its context, which a large table does not have in the cache.
    #[inline]
    pub fn prefetch(&self, key: Key) {
        let entry = self.entries.as_ptr().wrapping_add(key as usize);
        for offset in (0..size_of::<Option<T>>() + 63).step_by(64) {
            prefetch(entry.wrapping_byte_add(offset.min(size_of::<Option<T>>() - 1)));
        }
        prefetch(
            self.context(key)
                .wrapping_byte_add(offset_of!(Context, key)),
        );
    }

    #[inline(always)]
    fn next_key(&mut self) -> Key {
        self.vacant.last().copied().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> Key {
        let key = self.entries.len() as Key;
        if self.entries.len().is_multiple_of(CHUNK) {
            let chunk = Box::new(std::array::from_fn(|index| Context {
                scratch: [0; 8],
                key: key + index as Key,
                owner: self.owner,
            }));
            self.contexts.push(NonNull::from(Box::leak(chunk)));
        }
        self.entries.push(None);
        self.vacant.push(key);
        key
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Key {
        self.insert_with(|| value)
    }

    /// Builds the value in its place, which saves a large one a copy.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> Key {
        let key = self.next_key();
        self.vacant.pop();
        let entry = &raw mut self.entries[key as usize];
        // SAFETY: the place is valid, and holds `None`, which needs no drop.
        unsafe { entry.write(Some(make())) };
        key
    }

    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let entry = self
            .entries
            .get_mut(key as usize)
            .filter(|entry| entry.is_some())?;
        self.vacant.push(key);
        entry.take()
    }

    /// Like [`remove`](Self::remove), and drops the value where it is.
    #[inline(always)]
    pub fn discard(&mut self, key: Key) {
        if let Some(entry @ Some(_)) = self.entries.get_mut(key as usize) {
            self.vacant.push(key);
            *entry = None;
        }
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        self.entries.get(key as usize)?.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entries.get_mut(key as usize)?.as_mut()
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys of the operations that `wanted` picks.
    pub fn keys(&self, wanted: impl Fn(&T) -> bool) -> Vec<Key> {
        let entries = (0..).zip(&self.entries);
        entries
            .filter(|(_, entry)| entry.as_ref().is_some_and(&wanted))
            .map(|(key, _)| key)
            .collect()
    }
}

#[inline(always)]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch may name any address, and every such processor has the instruction.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

impl<T> Drop for RequestTable<T> {
    fn drop(&mut self) {
        for context in &self.contexts {
            // SAFETY: `grow` leaked this box, and nothing else frees it.
            drop(unsafe { Box::from_raw(context.as_ptr()) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_names_its_entry_and_stays_put() {
        let mut table = RequestTable::new(std::ptr::null());
        let first = table.next_context();
        let key = table.insert(0);
        for value in 1..1000 {
            table.next_context();
            table.insert(value);
        }
        assert_eq!(table.context(key), first);
        // SAFETY: the table is alive.
        assert_eq!(table.remove(unsafe { (*first).key }), Some(0));
        assert_eq!(table.remove(key), None);
        assert_eq!(table.next_context(), first);
    }
}
