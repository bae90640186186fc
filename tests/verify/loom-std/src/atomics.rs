//! Atomics. The loom object behind one holds the difference from its first value.

use crate::model::Binding;
use std::sync::atomic::Ordering;

/// A value that fits 64 bits.
pub trait Word: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! integers {
    ($($name:ident: $type:ty),*) => {$(
        pub type $name = Atomic<$type>;

        impl Word for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize, AtomicIsize: isize);
pub type AtomicBool = Atomic<bool>;
pub type AtomicPtr<T> = Atomic<*mut T>;

impl Word for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

impl<T> Word for *mut T {
    fn to_bits(self) -> u64 {
        self as u64
    }

    fn from_bits(bits: u64) -> Self {
        bits as Self
    }
}

#[derive(Default)]
pub struct Atomic<T> {
    first: T,
    binding: Binding,
}

// SAFETY: the value is plain bits, and shared only through loom.
unsafe impl<T: Word> Send for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T: Word> Sync for Atomic<T> {}

impl<T: Word> Atomic<T> {
    pub const fn new(first: T) -> Self {
        let binding = Binding::new();
        Self { first, binding }
    }

    fn object(&self) -> &loom::sync::atomic::AtomicU64 {
        self.binding.get(|execution| &execution.atomics)
    }

    fn difference(&self, value: T) -> u64 {
        value.to_bits().wrapping_sub(self.first.to_bits())
    }

    fn value(&self, difference: u64) -> T {
        T::from_bits(self.first.to_bits().wrapping_add(difference))
    }

    pub fn load(&self, order: Ordering) -> T {
        self.value(self.object().load(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.object().store(self.difference(value), order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.value(self.object().swap(self.difference(value), order))
    }

    pub fn fetch_add(&self, by: T, order: Ordering) -> T {
        self.value(self.object().fetch_add(by.to_bits(), order))
    }

    pub fn fetch_sub(&self, by: T, order: Ordering) -> T {
        self.value(self.object().fetch_sub(by.to_bits(), order))
    }

    pub fn fetch_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let change = |old| Some(self.difference(change(self.value(old))?));
        let old = self.object().fetch_update(set, fetch, change);
        old.map(|old| self.value(old))
            .map_err(|old| self.value(old))
    }

    pub fn get_mut(&mut self) -> &mut T {
        // SAFETY: loom checks that no store races with this.
        *self = Self::new(self.value(unsafe { self.object().unsync_load() }));
        &mut self.first
    }
}
