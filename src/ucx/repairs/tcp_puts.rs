//! The puts that the TCP transport carries out by itself, with no worker's handler in between.
//!
//! One may land in a memory handle, or in a receive that has told its sender where to write. Any
//! other, such as one through a closed key or after a forced close, resets its connection.

use super::tcp::Connection;
use super::worker::Worker;
use super::{READ_CONNECTION, READ_SOCKET, rma};
use crate::ucx::MemoryHandle;
use crate::ucx::status::{self, Status};
use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;
use std::sync::Arc;

const IN_MID_PUT: u16 = 8;
const PUT_ID: u8 = 33;
const GET: u8 = 6;
const RENDEZVOUS_RECEIVE: u8 = 11;
/// With more rendezvous under way, finding one costs more than its transfer, and all puts pass.
const MOST_SEARCHED: u32 = 4096;

thread_local! {
    static READING: Cell<*mut Reading> = const { Cell::new(null_mut()) };
    /// Where the last receive was found. A large put takes many reads.
    static LAST_PLACE: Cell<u32> = const { Cell::new(0) };
}

struct Reading {
    connection: *const Connection,
    /// The memory of the puts that are about to be copied.
    held: Vec<Arc<MemoryHandle>>,
}

/// A `khash` of requests, with two bits for each place that are zero if it is in use.
#[repr(C)]
pub struct Requests {
    places: u32,
    count: u32,
    _limits: [u32; 2],
    flags: *const u32,
    _ids: usize,
    requests: *const *const Rendezvous,
}

/// `ucp_request_t`, up to the start of its `ucp_datatype_iter_t`.
#[repr(C)]
struct Rendezvous {
    _before: [u64; 10],
    protocol: *const Protocol,
    _class: u32,
    memory_type: u8,
    length: usize,
    _offset: usize,
    buffer: usize,
}

/// The start of `ucp_proto_config_t`.
#[repr(C)]
struct Protocol {
    _before: [u8; 0x14],
    /// The low four bits are a `ucp_operation_id_t`.
    operation: u8,
}

pub unsafe extern "C" fn read_connection(connection: *mut Connection) -> c_uint {
    let mut reading = Reading {
        connection,
        held: Vec::new(),
    };
    READING.set(&raw mut reading);
    // SAFETY: this is UCX's own argument, and the build has been recognized.
    let count =
        unsafe { READ_CONNECTION.function::<unsafe extern "C" fn(_) -> c_uint>()(connection) };
    READING.set(null_mut());
    count
}

/// UCX reads either the rest of a put, straight into its place, or more frames into its own buffer.
pub unsafe extern "C" fn read_socket(
    descriptor: c_int,
    to: *mut u8,
    flags: c_int,
    length: *mut usize,
) -> Status {
    // SAFETY: these are UCX's own arguments, and the build has been recognized. Reading the socket
    // is the first thing that `READ_CONNECTION` does, so the connection is still alive.
    unsafe {
        let read = || {
            let read = READ_SOCKET.function::<unsafe extern "C" fn(_, _, _, _) -> Status>();
            read(descriptor, to, flags, length)
        };
        let Some(reading) = READING.replace(null_mut()).as_mut() else {
            return read();
        };
        let connection = &*reading.connection;
        let allowed = if connection.flags & IN_MID_PUT != 0 {
            if reading.allows(to as usize, *length) {
                return read();
            }
            false
        } else {
            match read() {
                status::OK => {}
                other => return other,
            }
            let unread = connection.received - connection.consumed;
            let frames = std::slice::from_raw_parts(to.sub(unread), unread + *length);
            puts_in(frames).all(|(address, length)| reading.allows(address, length))
        };
        if allowed {
            return status::OK;
        }
    }
    tracing::warn!("reset a connection: it put to memory whose handle or receive has ended");
    status::CONNECTION_RESET
}

/// The address and length of each put whose header is complete. Its data follows its frame.
fn puts_in(mut frames: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        loop {
            let [id, size @ ..] = *frames.split_off(..5)?.first_chunk::<5>()?;
            let frame = frames.split_off(..u32::from_ne_bytes(size) as usize)?;
            if let (PUT_ID, [address, length, ..]) = (id, frame.as_chunks().0) {
                let length = usize::from_ne_bytes(*length);
                frames = frames.get(length..).unwrap_or_default();
                return Some((usize::from_ne_bytes(*address), length));
            }
        }
    })
}

impl Reading {
    /// # Safety
    /// The connection must be alive, and this thread inside its worker.
    unsafe fn allows(&mut self, address: usize, length: usize) -> bool {
        if length == 0 {
            return true;
        }
        if let Some(handle) = MemoryHandle::covering(address, length) {
            self.held.push(handle);
            return true;
        }
        // SAFETY: the caller vouches for it, and the owner of a guarded interface is a UCP worker.
        unsafe {
            let worker: *const Worker = (*(*self.connection).interface).owner;
            !rma::lists_its_requests(worker as usize) || (*worker).requests.expect(address, length)
        }
    }
}

impl Requests {
    /// Whether a receive may be written here. One into device memory goes through buffers of UCX's
    /// own, which could be anywhere.
    ///
    /// # Safety
    /// This thread must be inside the worker.
    unsafe fn expect(&self, address: usize, length: usize) -> bool {
        let expects = |place: &u32| {
            // SAFETY: the place is in the table, and one that is in use has a live request, which
            // got its id from its protocol.
            let (request, operation) = unsafe {
                if *self.flags.add(*place as usize / 16) >> (place % 16 * 2) & 3 != 0 {
                    return false;
                }
                let request = &**self.requests.add(*place as usize);
                (request, (*request.protocol).operation & 0xf)
            };
            let room = address
                .checked_sub(request.buffer)
                .and_then(|offset| request.length.checked_sub(offset));
            matches!(operation, GET | RENDEZVOUS_RECEIVE)
                && (request.memory_type != 0 || room.is_some_and(|room| length <= room))
        };
        if self.count > MOST_SEARCHED {
            return true;
        }
        let start = LAST_PLACE.get().min(self.places);
        let found = (start..self.places).chain(0..start).find(expects);
        found.inspect(|place| LAST_PLACE.set(*place)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn frame(id: u8, body: &[u8]) -> Vec<u8> {
        [&[id][..], &(body.len() as u32).to_ne_bytes(), body].concat()
    }

    fn put(address: usize, length: usize) -> Vec<u8> {
        let header = [&address.to_ne_bytes()[..], &length.to_ne_bytes(), &[0; 4]];
        frame(PUT_ID, &header.concat())
    }

    #[test]
    fn puts_are_found_among_frames_and_their_data_is_no_frame() {
        let bytes = [frame(1, &put(1, 1)), put(2, 25), put(3, 3), put(4, 99)].concat();
        assert_eq!(puts_in(&bytes).collect::<Vec<_>>(), [(2, 25), (4, 99)]);
        assert_eq!(puts_in(&bytes[..bytes.len() - 1]).count(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn a_stream_that_ends_anywhere_and_anyhow_gives_its_complete_puts(
            parts in vec((any::<Option<usize>>(), vec(any::<u8>(), 0..40)), 0..20),
            rubbish in vec(prop_oneof![Just(PUT_ID), Just(0), Just(20), any::<u8>()], 0..80),
        ) {
            let (mut bytes, mut puts) = (Vec::new(), Vec::new());
            for (address, data) in parts {
                if let Some(address) = address {
                    bytes.extend(put(address, data.len()));
                    puts.push((bytes.len(), (address, data.len())));
                    bytes.extend(data);
                } else {
                    bytes.extend(frame(1, &data));
                }
            }
            for end in 0..=bytes.len() {
                let complete = puts.iter().filter(|(at, _)| *at <= end).map(|(_, put)| *put);
                prop_assert!(puts_in(&bytes[..end]).eq(complete));
            }
            bytes.extend(rubbish);
            prop_assert!(puts_in(&bytes).count() >= puts.len());
        }
    }
}
