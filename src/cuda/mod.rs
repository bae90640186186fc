//! The CUDA driver API, opened on first use. Without a GPU every call fails with `Kind::Cuda`.

mod device;
mod driver;
mod event;
mod gather;
pub mod holds;
pub mod memory;
mod pool;
mod stream;

pub use device::{
    Attribute, Device, bind, device_count, fix_device, select_device, started, started_flag,
    without_context,
};
pub use driver::{API_VERSION, available, driver_version, profile};
pub use event::Event;
pub use gather::{Piece, launch_gather};
pub use pool::{HandleType, MemoryPool, PoolAttribute, SHARED_POINTER_BYTES};
pub use stream::{Reach, Stream};
