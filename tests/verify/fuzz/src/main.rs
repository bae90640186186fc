//! Feeds Pinion's parsers to libFuzzer. An input's first byte picks one of the `checks`.

#![no_main]
#![allow(dead_code)]

mod checks;
#[path = "../../../../src/error.rs"]
mod error;
#[path = "../../../../src/fabric/hello.rs"]
mod hello;
#[path = "../../../../src/memory/host/sizes.rs"]
mod sizes;
#[path = "../../../../src/memory/device/ticket.rs"]
mod ticket;

use error::{Error, Kind, Result};

/// Stands in for the module that needs CUDA's bindings.
mod cuda {
    pub const SHARED_POINTER_BYTES: usize = 64;
}

#[path = "../../../../src/ucx"]
mod ucx {
    pub mod text;
    pub mod wire;

    /// Stands in for the module that needs UCX's bindings.
    mod status {
        pub const INVALID_PARAM: i32 = 1;
        pub const INVALID_ADDRESS: i32 = 2;
        pub const EXCEEDS_LIMIT: i32 = 3;

        pub fn error(status: i32, message: impl Into<String>) -> crate::Error {
            crate::Error::with_code(crate::Kind::Ucx, status, message)
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&pick, bytes)) = input.split_first() {
        checks::ALL[usize::from(pick) % checks::ALL.len()](bytes);
    }
});
