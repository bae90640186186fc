//! Pinion's files that hold atomic protocols, compiled against loom. The models are in `tests/`.
//!
//! What is written out here stands in for their neighbours, which need a GPU or real memory.

extern crate std as crossbeam_utils;
extern crate std as parking_lot;

/// Takes the place of the standard macro.
#[macro_export]
macro_rules! thread_local {
    ($(static $name:ident: $type:ty = $first:expr);+ $(;)?) => {$(
        static $name: std::thread::LocalKey<$type> = std::thread::LocalKey(|| $first);
    )+};
}

#[path = "../../../../src/error.rs"]
pub mod error;
#[path = "../../../../src/handle.rs"]
pub mod handle;
mod stand_ins;

pub use error::{Error, Result};
pub use stand_ins::cuda;

#[path = "../../../../src/memory"]
pub mod memory {
    pub mod block;
    pub mod gauge;
    pub mod heap;
    pub mod quota;
    pub mod raw_use;
    pub mod slow;
    #[allow(dead_code)]
    #[path = "cache.rs"]
    mod whole_cache;
    #[path = "threads.rs"]
    mod whole_threads;

    pub use crate::stand_ins::buffer;

    /// Caches start after a few frees, and not after thousands.
    pub mod cache {
        pub use super::whole_cache::*;
        pub const FREES_BEFORE_CACHING: usize = 0;
    }

    /// Tables of seats are only as long as a model has threads.
    pub mod threads {
        pub use super::whole_threads::*;
        pub const SEATS: usize = 5;
    }

    pub mod host {
        pub mod pinned;
        pub mod thread_caches;
        pub use crate::stand_ins::region;
    }
}
