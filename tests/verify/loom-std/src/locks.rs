//! Locks and waits, with the interfaces of `parking_lot`, `crossbeam_utils` and `std`.

use crate::atomics::{AtomicBool, AtomicUsize};
use crate::model::Binding;
use std::cell::{Cell, UnsafeCell};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// An execution's first use copies the first value. Only a `static` sees several executions, and
/// its first value is a constant, which owns nothing.
pub struct Mutex<T> {
    first: ManuallyDrop<T>,
    value: UnsafeCell<MaybeUninit<T>>,
    binding: Binding,
    holder: Holder,
}

/// Loom's own `try_lock` can block, which shows deadlocks that cannot happen. This answers instead.
struct Holder {
    exists: Cell<bool>,
    /// Updated before each use of `exists`, so that loom tries those in every order.
    steps: AtomicUsize,
}

impl Holder {
    fn step(&self) -> &Cell<bool> {
        self.steps.fetch_add(1, Relaxed);
        &self.exists
    }
}

pub struct MutexGuard<'a, T> {
    value: &'a mut T,
    holder: &'a Holder,
    held: Option<loom::sync::MutexGuard<'a, ()>>,
}

// SAFETY: the value is reached only under the lock, and a model has one real thread.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(first: T) -> Self {
        Self {
            first: ManuallyDrop::new(first),
            value: UnsafeCell::new(MaybeUninit::uninit()),
            binding: Binding::new(),
            holder: Holder {
                exists: Cell::new(false),
                steps: AtomicUsize::new(0),
            },
        }
    }

    fn object(&self) -> &loom::sync::Mutex<()> {
        if self.binding.index().is_none() {
            // SAFETY: nobody holds the lock yet, and the copy is the one that gets dropped.
            unsafe { (*self.value.get()).write(std::ptr::read(&*self.first)) };
        }
        self.binding.get(|execution| &execution.mutexes)
    }

    fn acquire(&self) -> MutexGuard<'_, T> {
        let (held, holder) = (self.object().lock().ok(), &self.holder);
        holder.exists.set(true);
        // SAFETY: `object` has written the value, and the lock is held.
        let value = unsafe { (*self.value.get()).assume_init_mut() };
        MutexGuard {
            value,
            holder,
            held,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.holder.step();
        self.acquire()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        if self.holder.step().get() {
            return None;
        }
        loom::stop_exploring();
        let guard = self.acquire();
        loom::explore();
        Some(guard)
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Drop for Mutex<T> {
    fn drop(&mut self) {
        self.object();
        // SAFETY: `object` has written the value.
        unsafe { self.value.get_mut().assume_init_drop() };
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.holder.step().set(false);
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}

/// Its waits never time out, so a lost wake-up shows as a deadlock.
#[derive(Default)]
pub struct Condvar(Binding);

impl Condvar {
    pub const fn new() -> Self {
        Self(Binding::new())
    }

    fn object(&self) -> &loom::sync::Condvar {
        self.0.get(|execution| &execution.condvars)
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<T>, _: Duration) {
        guard.holder.step().set(false);
        guard.held = self.object().wait(guard.held.take().unwrap()).ok();
        guard.holder.exists.set(true);
    }

    pub fn notify_all(&self) {
        self.object().notify_all();
    }
}

/// Only one thread may set it, and it must not be a `static`.
pub struct OnceLock<T>(AtomicBool, std::sync::OnceLock<T>);

impl<T> OnceLock<T> {
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicBool::new(false), std::sync::OnceLock::new())
    }

    pub fn get(&self) -> Option<&T> {
        self.0.load(Acquire).then(|| self.1.get())?
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            assert!(self.1.set(make()).is_ok(), "two threads set one OnceLock");
            self.0.store(true, Release);
            self.1.get().unwrap()
        })
    }
}

#[derive(Default)]
pub struct Backoff;

impl Backoff {
    pub fn new() -> Self {
        Self
    }

    pub fn snooze(&self) {
        loom::thread::yield_now();
    }
}
