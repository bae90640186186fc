//! The operations that a transport has started and not yet seen the end of.

use slab::Slab;
use std::ffi::c_void;
use std::ptr::NonNull;

/// A place in a [`RequestTable`]. Keys are small, and reused once their operation is removed.
pub type Key = u32;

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
    entries: Slab<T>,
    contexts: Vec<NonNull<Context>>,
    owner: *const c_void,
}

// SAFETY: the table owns its contexts, and never reads through `owner`.
unsafe impl<T: Send> Send for RequestTable<T> {}

impl<T> RequestTable<T> {
    pub fn new(owner: *const c_void) -> Self {
        Self {
            entries: Slab::new(),
            contexts: Vec::new(),
            owner,
        }
    }

    /// The context of the next [`insert`](Self::insert), so that an operation which ends within
    /// its call needs no entry.
    #[inline]
    pub fn next_context(&mut self) -> *mut Context {
        self.context(self.entries.vacant_key() as Key)
    }

    /// Valid until the table is dropped.
    #[inline]
    pub fn context(&mut self, key: Key) -> *mut Context {
        while self.contexts.len() <= key as usize {
            self.grow();
        }
        self.contexts[key as usize].as_ptr()
    }

    #[cold]
    fn grow(&mut self) {
        let context = Context {
            scratch: [0; 8],
            key: self.contexts.len() as Key,
            owner: self.owner,
        };
        self.contexts
            .push(NonNull::from(Box::leak(Box::new(context))));
    }

    #[inline]
    pub fn insert(&mut self, value: T) -> Key {
        self.entries.insert(value) as Key
    }

    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.entries.try_remove(key as usize)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entries.get_mut(key as usize)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The keys of the operations that `wanted` picks.
    pub fn keys(&self, wanted: impl Fn(&T) -> bool) -> Vec<Key> {
        self.entries
            .iter()
            .filter(|(_, value)| wanted(value))
            .map(|(key, _)| key as Key)
            .collect()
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
