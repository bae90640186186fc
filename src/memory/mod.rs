//! Host and device memory: the sub-allocator, the pools on top of it, buffers and copies.

pub mod block;
pub mod buffer;
pub mod cache;
pub mod copy;
pub mod device;
pub mod gauge;
pub mod heap;
pub mod host;
pub mod quota;
pub(crate) mod raw_use;
pub mod scatter;
pub mod slow;
mod span;
mod staging;
pub mod streams;
mod threads;

pub use host::internal::allocate_message;
pub use host::region::Region;
pub use span::Span;

/// Gives back what finished copies, ended threads and idle caches still hold. A background thread
/// calls this a few times a second.
pub fn tidy() {
    crate::cuda::holds::release_finished();
    device::tidy();
    slow::run_forgotten();
    host::pageable::tidy();
    threads::tidy();
}
