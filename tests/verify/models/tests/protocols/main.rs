//! Each test is a small race, which loom runs in every way that the memory model allows.

mod counting;
mod deferred;
mod handles;
mod pinned;
