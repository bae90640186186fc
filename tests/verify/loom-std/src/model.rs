//! Runs a model, and lends each execution's loom objects to the types that stand in for them.

use crate::locals::end_thread;
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::sync::mpsc::{Receiver, Sender, channel};
use std::alloc::Layout;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ATOMICS: usize = 48;
const LOCKS: usize = 8;
const STACK_WORDS: usize = 1 << 16;

/// Loom counts the creation of an object as a write, so all are made before the threads start.
pub(crate) struct Execution {
    pub atomics: Pool<AtomicU64>,
    pub mutexes: Pool<loom::sync::Mutex<()>>,
    pub condvars: Pool<loom::sync::Condvar>,
    zeroed: RefCell<Vec<(*mut u8, Layout, UnsafeCell<()>)>>,
}

pub(crate) struct Pool<T>(Vec<T>, AtomicUsize);

/// Which object of a pool a value uses, and in which execution. Zero bytes mean none yet.
#[derive(Default)]
pub(crate) struct Binding(AtomicUsize);

/// Numbers the executions of all models, from 1.
static NUMBER: AtomicUsize = AtomicUsize::new(0);
std::thread_local!(static CURRENT: RefCell<Option<Rc<Execution>>> = const { RefCell::new(None) });

impl Binding {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// The object's place in its pool, if this execution has used it.
    pub fn index(&self) -> Option<usize> {
        let word = self.0.load(Relaxed);
        (word / ATOMICS == NUMBER.load(Relaxed)).then_some(word % ATOMICS)
    }

    /// The object, which must not be kept past the execution.
    pub fn get<T>(&self, pool: impl FnOnce(&Execution) -> &Pool<T>) -> &T {
        let execution = current();
        for (first, layout, zeros) in &*execution.zeroed.borrow() {
            if (&raw const *self).addr().wrapping_sub(first.addr()) < layout.size() {
                zeros.with(|_| ());
            }
        }
        let Pool(objects, taken) = pool(&execution);
        let index = self.index().unwrap_or_else(|| taken.fetch_add(1, Relaxed));
        self.0
            .store(NUMBER.load(Relaxed) * ATOMICS + index, Relaxed);
        let object = objects.get(index).expect("the model needs a larger pool");
        // SAFETY: `explore` keeps the execution until all of its threads have ended.
        unsafe { &*std::ptr::from_ref(object) }
    }
}

fn current() -> Rc<Execution> {
    CURRENT.with_borrow(|current| current.clone().expect("not inside a model"))
}

fn pool<T: Default>(size: usize) -> Pool<T> {
    Pool((0..size).map(|_| T::default()).collect(), 0.into())
}

/// Memory that lasts to the end of the execution. Using an atomic in it must follow its creation.
///
/// # Safety
/// The layout must not be empty.
pub unsafe fn alloc_zeroed(layout: Layout) -> *mut u8 {
    // SAFETY: the caller vouches for the layout.
    let first = unsafe { std::alloc::alloc_zeroed(layout) };
    let entry = (first, layout, UnsafeCell::new(()));
    current().zeroed.borrow_mut().push(entry);
    first
}

/// Runs `body` in each order of its threads' steps and with each value that their loads may see, up
/// to `LOOM_MAX_PREEMPTIONS` forced switches between threads. The default is two.
pub fn explore(body: fn()) {
    // Models share the statics of the code that they check.
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let before = NUMBER.load(Relaxed);
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 20_000;
    let bound = *builder.preemption_bound.get_or_insert(2);
    builder.check(move || {
        NUMBER.fetch_add(1, Relaxed);
        CURRENT.set(Some(Rc::new(Execution {
            atomics: pool(ATOMICS),
            mutexes: pool(LOCKS),
            condvars: pool(LOCKS),
            zeroed: RefCell::default(),
        })));
        race([&body]);
        for (first, layout, _) in current().zeroed.take() {
            // SAFETY: the next execution finds every pointer to it reset.
            unsafe { std::alloc::dealloc(first, layout) };
        }
    });
    let executions = NUMBER.load(Relaxed) - before;
    println!("{executions} executions, up to {bound} preemptions");
}

/// Runs each body on a thread of its own, to the end of that thread's locals.
pub fn race<T: 'static + Send, const N: usize>(bodies: [&(dyn Fn() -> T + Sync); N]) -> [T; N] {
    race_with(|| (), bodies)
}

/// Like [`race`], while the calling thread runs `own`.
pub fn race_with<T: 'static + Send, const N: usize>(
    own: impl FnOnce(),
    bodies: [&(dyn Fn() -> T + Sync); N],
) -> [T; N] {
    let start = |body| {
        // SAFETY: the thread is joined below, and after a panic loom runs no thread again.
        let body: &'static (dyn Fn() -> T + Sync) = unsafe { std::mem::transmute(body) };
        let thread = loom::thread::Builder::new().stack_size(STACK_WORDS);
        thread.spawn(move || (body(), end_thread()).0).unwrap()
    };
    let threads = bodies.map(start);
    own();
    threads.map(|thread| thread.join().unwrap())
}

/// Stands for data under the protocol's care. Loom fails the model if a write races with any use.
#[derive(Default)]
pub struct Guarded(UnsafeCell<usize>);

// SAFETY: a model's threads take turns on one real thread.
unsafe impl Sync for Guarded {}

impl Guarded {
    pub fn get(&self) -> usize {
        // SAFETY: loom has checked that nothing writes.
        self.0.with(|value| unsafe { *value })
    }

    pub fn set(&self, new: usize) {
        // SAFETY: loom has checked that nothing else reads or writes.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

/// Puts some steps of a model's threads in a fixed order, which leaves far less to explore.
pub struct Relay(Vec<(Sender<()>, Receiver<()>)>);

// SAFETY: a model's threads take turns on one real thread.
unsafe impl Sync for Relay {}

impl Relay {
    pub fn new(steps: usize) -> Self {
        Self((1..steps).map(|_| channel()).collect())
    }

    /// Runs `body` after step `number - 1`.
    pub fn step(&self, number: usize, body: impl FnOnce()) {
        if let Some(previous) = number.checked_sub(1) {
            self.0[previous].1.recv().unwrap();
        }
        body();
        if let Some((next, _)) = self.0.get(number) {
            next.send(()).unwrap();
        }
    }
}
