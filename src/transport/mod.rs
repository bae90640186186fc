//! What the transports share. `dev.pinion.internal.ProgressLoop` is the Java half.
//!
//! A transport implements [`Driver`], keeps its unfinished operations in a [`RequestTable`], and
//! reports through [`Events`]. An [`Engine`] holds the driver for a progress loop.

mod events;
mod id;
pub mod loading;
mod progress;
mod requests;

pub use events::{Event, Events};
pub use id::Id;
pub use progress::{Driver, Engine, LOOPS, Pump, Rest};
pub use requests::{Context, Key, RequestTable};
