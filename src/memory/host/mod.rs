//! Host memory: pinned pools, pageable memory and mapped files.

pub mod internal;
pub mod mapping;
pub mod pageable;
pub mod pinned;
pub mod region;
pub mod sizes;
mod thread_caches;
