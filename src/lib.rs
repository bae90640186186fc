//! The native half of Pinion: pinned host memory, stream-ordered GPU memory and transports.
//!
//! Dependencies point one way: `bridge`, the transports, `memory`, `cuda`.

mod bridge;
pub mod cuda;
pub mod error;
pub mod fabric;
pub mod handle;
mod library;
pub mod memory;
pub mod transport;
pub mod ucx;

pub use error::{Error, Kind, Result};
