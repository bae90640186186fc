//! `handle.rs`: an object is seen whole, and dropped once, after its last use.

use models::handle::{Handle, Stash, Table};
use models::thread_local;
use std::model::{Guarded, explore, race};
use std::sync::Arc;

/// The `Arc`, which loom does not see, counts the objects alive.
struct Object(Guarded, #[allow(dead_code)] Arc<()>);

impl Object {
    fn new(value: usize, alive: &Arc<()>) -> Self {
        let object = Self(Guarded::default(), alive.clone());
        object.0.set(value);
        object
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

static TABLE: Table<Object> = Table::new("object");

fn read(table: &'static Table<Object>, handle: Handle) -> Option<usize> {
    table.get(handle).ok().map(|held| held.clone().0.get())
}

#[test]
fn one_of_two_closers_wins_and_a_reader_keeps_the_object() {
    explore(|| {
        let alive = Arc::default();
        let handle = TABLE.insert(Object::new(7, &alive));
        let close = || TABLE.remove(handle).ok().map(|held| held.0.get());
        let [first, second, seen] = race([&close, &close, &|| read(&TABLE, handle)]);
        assert_eq!(first.xor(second), Some(7));
        assert!(matches!(seen, None | Some(7)));
        assert_eq!(Arc::strong_count(&alive), 1);
    });
}

#[test]
fn a_guessed_handle_finds_nothing_or_a_whole_object() {
    explore(|| {
        let (alive, first) = (Arc::default(), Handle(1 << 32));
        let insert = || assert_eq!(TABLE.insert_with(|| Object::new(7, &alive)), first);
        let guess = || assert!(matches!(read(&TABLE, first), None | Some(7)));
        let list = || TABLE.open().for_each(|held| assert_eq!(held.0.get(), 7));
        race([&insert, &guess, &list]);
    });
}

#[test]
fn a_stale_handle_never_reaches_the_next_object_in_its_slot() {
    thread_local!(static STASH: Stash = STASHING.new_stash());
    static STASHING: Table<Object> = Table::stashing("object", &STASH);
    fn reuse(table: &'static Table<Object>) {
        let alive = Arc::default();
        let old = table.insert(Object::new(1, &alive));
        let replace = |value| {
            let new = table.insert(Object::new(value, &alive));
            assert_eq!(table.remove(new).unwrap().0.get(), value);
        };
        let close = || {
            table.remove(old).unwrap();
            replace(2);
        };
        let look = || {
            assert!(matches!(read(table, old), None | Some(1)));
            replace(3);
        };
        race([&close, &look]);
        assert_eq!(Arc::strong_count(&alive), 1);
    }
    explore(|| reuse(&TABLE));
    explore(|| reuse(&STASHING));
}
