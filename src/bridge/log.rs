//! `NativeLog`: queues `tracing` events for a Java thread that hands them to SLF4J.
//!
//! Events come from any thread, also under locks and from threads that the JVM does not know, so
//! nothing here calls Java.

use super::native::{Method, natives};
use crate::Result;
use parking_lot::{Condvar, Mutex};
use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

pub fn methods() -> Vec<Method> {
    natives![set_level, take]
}

/// In the order of `NativeLog`'s level numbers.
const LEVELS: [Level; 5] = [
    Level::ERROR,
    Level::WARN,
    Level::INFO,
    Level::DEBUG,
    Level::TRACE,
];
/// Events past this many are counted and dropped.
const QUEUE_LIMIT: usize = 10_000;

static LEVEL: AtomicUsize = AtomicUsize::new(1);
static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    events: Vec::new(),
    dropped: 0,
});
static QUEUED: Condvar = Condvar::new();

struct Queue {
    events: Vec<[String; 3]>,
    dropped: usize,
}

fn set_level(level: i32) -> Result<()> {
    let level = (level as usize).min(LEVELS.len() - 1);
    let changed = LEVEL.swap(level, Relaxed) != level;
    if tracing::subscriber::set_global_default(Forwarder).is_err() && changed {
        tracing::callsite::rebuild_interest_cache();
    }
    Ok(())
}

/// Gives level, target and text of each queued event, waiting a while if there is none.
fn take(wait_millis: usize) -> Result<Vec<String>> {
    let mut queue = QUEUE.lock();
    if queue.events.is_empty() {
        QUEUED.wait_for(&mut queue, Duration::from_millis(wait_millis as u64));
    }
    let mut events = std::mem::take(&mut queue.events);
    let dropped = std::mem::take(&mut queue.dropped);
    if dropped > 0 {
        let text = format!("{dropped} log messages were dropped: the logger is too slow");
        events.push([Level::WARN.to_string(), "pinion".into(), text]);
    }
    Ok(events.into_flattened())
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= LEVELS[LEVEL.load(Relaxed)]
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LEVELS[LEVEL.load(Relaxed)].into())
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let metadata = event.metadata();
        let mut queue = QUEUE.lock();
        if queue.events.len() < QUEUE_LIMIT {
            queue
                .events
                .push([metadata.level().to_string(), metadata.target().into(), text]);
        } else {
            queue.dropped += 1;
        }
        QUEUED.notify_one();
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
