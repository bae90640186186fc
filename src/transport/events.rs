//! Carries completions to Java in batches, through memory that both sides can read.
//!
//! `dev.pinion.internal.EventReader` empties the ring before it lets another call in. The ring
//! starts with two 32-bit words: the bytes in use, and whether more events wait behind it. Each
//! record is an [`Event`], a 64-bit payload length, and the payload padded to eight bytes.

use super::Key;
use crate::Error;
use std::collections::VecDeque;
use std::ptr::NonNull;

const RING_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 8;
const RECORD_BYTES: usize = size_of::<Event>() + 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Event {
    /// [`Event::DONE`], [`Event::FAILED`], or a number from 2 up that the transport defines.
    pub kind: u32,
    pub key: Key,
    pub values: [u64; 3],
}

impl Event {
    /// The operation `key` succeeded; the values are its result.
    pub const DONE: u32 = 0;
    /// The operation `key` failed; see [`Events::push_error`].
    pub const FAILED: u32 = 1;
}

#[repr(C, align(8))]
struct Ring {
    used: u32,
    more: u32,
    records: [u8; RING_BYTES - HEADER_BYTES],
}

/// An unbounded queue of events, whose head lies in the ring.
pub struct Events {
    ring: NonNull<Ring>,
    behind: VecDeque<(Event, Vec<u8>)>,
}

// SAFETY: the ring is owned, and Java touches it only between calls, under its own lock.
unsafe impl Send for Events {}

impl Default for Events {
    fn default() -> Self {
        let layout = std::alloc::Layout::new::<Ring>();
        // SAFETY: the layout is not empty, and a zeroed ring is an empty one.
        let ring = NonNull::new(unsafe { std::alloc::alloc_zeroed(layout) }.cast());
        let ring = ring.unwrap_or_else(|| std::alloc::handle_alloc_error(layout));
        Self {
            ring,
            behind: VecDeque::new(),
        }
    }
}

impl Events {
    /// The longest payload.
    pub const MAX_PAYLOAD: usize = RING_BYTES / 2;

    #[inline(always)]
    fn ring(&mut self) -> &mut Ring {
        // SAFETY: the ring lives as long as `self`, and Java does not use it during a call.
        unsafe { self.ring.as_mut() }
    }

    /// The ring's address and length.
    pub fn memory(&self) -> (usize, usize) {
        (self.ring.as_ptr() as usize, RING_BYTES)
    }

    #[inline(always)]
    pub fn is_empty(&mut self) -> bool {
        self.ring().used == 0 && self.behind.is_empty()
    }

    #[inline(always)]
    pub fn done(&mut self, key: Key, values: [u64; 3]) {
        self.push(
            Event {
                kind: Event::DONE,
                key,
                values,
            },
            &[],
        );
    }

    pub fn failed(&mut self, key: Key, error: &Error) {
        self.push_error(Event::FAILED, key, 0, error);
    }

    /// The values are the error's kind, its code and `subject`; the payload is its message.
    pub fn push_error(&mut self, kind: u32, key: Key, subject: u64, error: &Error) {
        let values = [error.kind() as u64, error.code() as u64, subject];
        let message = error.to_string().into_bytes();
        self.push(
            Event { kind, key, values },
            &message[..message.len().min(Self::MAX_PAYLOAD)],
        );
    }

    #[inline(always)]
    pub fn push(&mut self, event: Event, payload: &[u8]) {
        if !(self.behind.is_empty() && self.ring().write(event, payload)) {
            let Event {
                kind,
                key,
                values: [first, second, third],
            } = event;
            self.spill(kind, key, first, second, third, payload);
        }
    }

    /// Takes the event in pieces, so that the usual path never builds it in memory.
    #[cold]
    fn spill(&mut self, kind: u32, key: Key, first: u64, second: u64, third: u64, payload: &[u8]) {
        let event = Event {
            kind,
            key,
            values: [first, second, third],
        };
        assert!(
            payload.len() <= Self::MAX_PAYLOAD,
            "an event's payload is too long"
        );
        self.behind.push_back((event, payload.to_vec()));
        self.ring().more = 1;
    }

    /// Moves up the events that did not fit.
    pub fn refill(&mut self) {
        while let Some((event, payload)) = self.behind.pop_front() {
            if !self.ring().write(event, &payload) {
                self.behind.push_front((event, payload));
                break;
            }
        }
        self.ring().more = u32::from(!self.behind.is_empty());
    }

    /// Takes every event, as Java would.
    pub fn take(&mut self) -> Vec<(Event, Vec<u8>)> {
        let ring = self.ring();
        let mut rest = &ring.records[..ring.used as usize];
        let mut events = Vec::new();
        while let Some((record, after)) = rest.split_first_chunk::<RECORD_BYTES>() {
            // SAFETY: `write` put an event and a length here.
            let Record(event, length) = unsafe { record.as_ptr().cast::<Record>().read() };
            events.push((event, after[..length].to_vec()));
            rest = &after[length.next_multiple_of(8)..];
        }
        (ring.used, ring.more) = (0, 0);
        events.extend(self.behind.drain(..));
        events
    }
}

#[repr(C)]
struct Record(Event, usize);

impl Ring {
    #[inline(always)]
    fn write(&mut self, event: Event, payload: &[u8]) -> bool {
        let start = self.used as usize;
        let end = start + RECORD_BYTES + payload.len().next_multiple_of(8);
        let Some(record) = self.records.get_mut(start..end) else {
            return false;
        };
        // SAFETY: the slice has room for a record, and starts at a multiple of eight.
        unsafe {
            record
                .as_mut_ptr()
                .cast::<Record>()
                .write(Record(event, payload.len()))
        };
        record[RECORD_BYTES..][..payload.len()].copy_from_slice(payload);
        self.used = end as u32;
        true
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // SAFETY: the ring came from the global allocator with its own layout.
        drop(unsafe { Box::from_raw(self.ring.as_ptr()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_keep_their_order_past_the_end_of_the_ring() {
        let sent: Vec<_> = (0..20_000)
            .map(|key| {
                (
                    Event {
                        kind: 2,
                        key,
                        values: [1, 2, 3],
                    },
                    vec![key as u8; key as usize % 50],
                )
            })
            .collect();
        let mut events = Events::default();
        sent.iter()
            .for_each(|(event, payload)| events.push(*event, payload));
        assert_eq!(events.ring().more, 1);
        assert_eq!(events.take(), sent);
        assert!(events.is_empty());
    }
}
