//! Drives two native transports on one thread, with no JVM.

use pinion::memory::{self, Span};
use pinion::transport::{Driver, Event, Key};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Sides<D> {
    pub drivers: [D; 2],
    /// What has come and has not been asked for.
    pub events: [Vec<Event>; 2],
}

impl<D: Driver> Sides<D> {
    pub fn new(drivers: [D; 2]) -> Self {
        let events = Default::default();
        Self { drivers, events }
    }

    pub fn poll(&mut self, side: usize) {
        self.drivers[side].poll();
        let events = self.drivers[side].events().take();
        self.events[side].extend(events.into_iter().map(|(event, _)| event));
    }

    pub fn next(&mut self, side: usize, wanted: impl Fn(&Event) -> bool) -> Event {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(index) = self.events[side].iter().position(&wanted) {
                return self.events[side].remove(index);
            }
            assert!(Instant::now() < deadline, "the event never came");
            (0..2).for_each(|side| self.poll(side));
        }
    }

    pub fn end_of(&mut self, side: usize, key: Key) -> Event {
        self.next(side, |event| {
            event.key == key && event.kind <= Event::FAILED
        })
    }

    /// Waits for an operation to succeed. One that has no key has done so already.
    pub fn finish(&mut self, side: usize, key: Option<Key>) {
        if let Some(key) = key {
            assert_eq!(self.end_of(side, key).kind, Event::DONE);
        }
    }
}

/// Memory that only the span holds. It comes from `malloc`, so that valgrind sees its bounds and its
/// lifetime, as it cannot in a pool.
pub fn filled(value: u8, length: usize) -> Span {
    let mut bytes = vec![value; length];
    let address = bytes.as_mut_ptr() as usize;
    let owner = memory::buffer::Owner::Held(std::sync::Arc::new(bytes));
    let buffer =
        memory::buffer::BUFFERS.insert(memory::buffer::Buffer::new(address, length, owner));
    take(buffer.0 as u64)
}

/// Closes a buffer that an event has handed over, and holds its memory.
pub fn take(buffer: u64) -> Span {
    let buffer = pinion::handle::Handle(buffer as i64);
    let length = memory::buffer::BUFFERS.get(buffer).unwrap().len();
    let span = Span::new(buffer, 0, length).unwrap();
    memory::buffer::close(buffer).unwrap();
    span
}

pub fn contents(span: &Span) -> &[u8] {
    // SAFETY: the span holds this host memory, and its transfer has ended.
    unsafe { std::slice::from_raw_parts(span.address() as *const u8, span.len()) }
}
