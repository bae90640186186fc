//! UCX: the only user of `ucx1-sys`, which supplies types and constants. The entry points come from
//! whichever UCX is opened at run time.

mod api;
mod config;
mod context;
mod library;
mod log;
mod payload;
mod region;
mod repairs;
pub mod status;
mod text;
pub mod wire;
mod worker;

pub use config::Settings;
pub use context::{Context, feature};
pub use library::{Library, Source};
pub use payload::Payload;
pub use region::MemoryHandle;
pub use worker::{Id, Limits, Options, Worker, event};
