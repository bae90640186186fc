//! The standard library, with loom behind its atomics and thread-locals. It also has what Pinion
//! takes from `parking_lot` and `crossbeam_utils`.
//!
//! A crate that depends on this one under those names runs Pinion's source files, unchanged, under
//! [`model::explore`]. Unlike loom's own types, these can be `const` or zeroed, and a `static` of
//! them starts afresh in each execution. They panic outside a model.

mod atomics;
mod locals;
mod locks;
pub mod model;

pub use crossbeam_utils::CachePadded;
pub use locks::{Backoff, Condvar, Mutex};
pub use std::*;

pub mod alloc {
    pub use crate::model::alloc_zeroed;
    pub use std::alloc::*;
}

pub mod sync {
    pub use crate::locks::OnceLock;
    pub use std::sync::{Arc, Weak};

    pub mod atomic {
        pub use crate::atomics::*;
        pub use loom::sync::atomic::fence;
        pub use std::sync::atomic::{Ordering, compiler_fence};
    }
}

pub mod thread {
    pub use crate::locals::LocalKey;
}
