//! The tag receives that UCX has not been given, because it has thousands already.
//!
//! UCX keeps its receives in a fixed number of lists, and walks one for every message. Those that
//! wait here are younger than all of UCX's, so they get the messages that it leaves unmatched.

use crate::transport::Key;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

/// With this many operations pending, UCX's lists are four long on average.
const CROWDED: usize = 4096;

/// What a receive asks for, and its place in the order of submission.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub tag: u64,
    pub mask: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Default)]
struct Link {
    serial: u64,
    previous: Key,
    next: Key,
    waiting: bool,
}

impl Wanted {
    fn matches(&self, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0
    }
}

/// Messages mostly come in the order of their receives, so those are indexed only once one has not.
#[derive(Default)]
pub struct Backlog {
    len: usize,
    /// The serial of the receive that began this backlog.
    since: u64,
    older: Index,
    younger: VecDeque<(Key, Wanted)>,
}

impl Backlog {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether a receive has to wait here, on a worker with so many operations.
    #[inline(always)]
    pub fn takes(&self, serial: u64, operations: usize) -> bool {
        if self.is_empty() {
            operations >= CROWDED
        } else {
            serial >= self.since
        }
    }

    pub fn add(&mut self, key: Key, wanted: Wanted) {
        if self.is_empty() {
            self.since = wanted.serial;
        }
        self.len += 1;
        self.younger.push_back((key, wanted));
    }

    /// Takes out the oldest receive that a message matches. `expect` hears early of the keys that
    /// are likely to come, this time or soon.
    pub fn take(&mut self, tag: u64, expect: impl Fn(Key)) -> Option<Key> {
        let key = self.older.take(tag, &expect).or_else(|| {
            while let Some((key, wanted)) = self.younger.pop_front() {
                if wanted.matches(tag) {
                    self.younger.get(2).inspect(|(soon, _)| expect(*soon));
                    return Some(key);
                }
                self.older.add(key, wanted);
            }
            None
        })?;
        self.len -= 1;
        Some(key)
    }

    /// Takes a receive out, and returns whether it was here.
    pub fn remove(&mut self, key: Key, tag: u64, mask: u64) -> bool {
        for (key, wanted) in self.younger.drain(..) {
            self.older.add(key, wanted);
        }
        let found = self.older.remove(key, tag, mask);
        self.len -= usize::from(found);
        found
    }
}

#[derive(Default)]
struct Index {
    /// The oldest receive for each exact tag. The others follow it in a ring of `links`.
    exact: HashMap<u64, Key>,
    /// By key.
    links: Vec<Link>,
    /// The receives that ignore some bits, by serial.
    masked: BTreeMap<u64, (Key, Wanted)>,
}

impl Index {
    fn add(&mut self, key: Key, wanted: Wanted) {
        if self.links.len() <= key as usize {
            self.links.resize(key as usize + 1, Link::default());
        }
        let (mut previous, mut next) = (key, key);
        if wanted.mask != u64::MAX {
            self.masked.insert(wanted.serial, (key, wanted));
        } else {
            next = *self.exact.entry(wanted.tag).or_insert(key);
            if next != key {
                previous = std::mem::replace(&mut self.links[next as usize].previous, key);
                self.links[previous as usize].next = key;
            }
        }
        self.links[key as usize] = Link {
            serial: wanted.serial,
            previous,
            next,
            waiting: true,
        };
    }

    fn take(&mut self, tag: u64, expect: impl Fn(Key)) -> Option<Key> {
        let exact = self.exact.get(&tag).copied().inspect(|key| expect(*key));
        let before = exact.map_or(u64::MAX, |key| self.links[key as usize].serial);
        let mut older = self.masked.range(..before).map(|(_, entry)| *entry);
        let (key, mask) = match older.find(|(_, wanted)| wanted.matches(tag)) {
            Some((key, wanted)) => (key, wanted.mask),
            None => (exact?, u64::MAX),
        };
        self.remove(key, tag, mask).then_some(key)
    }

    fn remove(&mut self, key: Key, tag: u64, mask: u64) -> bool {
        let Some(link) = self.links.get_mut(key as usize).filter(|link| link.waiting) else {
            return false;
        };
        let link = std::mem::take(link);
        if mask != u64::MAX {
            self.masked.remove(&link.serial);
        } else if link.next == key {
            self.exact.remove(&tag);
        } else {
            self.links[link.previous as usize].next = link.next;
            self.links[link.next as usize].previous = link.previous;
            if let Entry::Occupied(mut oldest) = self.exact.entry(tag)
                && *oldest.get() == key
            {
                oldest.insert(link.next);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_matches_as_one_list_would(
            steps in prop::collection::vec((0..4u8, 0..4u64, 0..8u32), 0..200)
        ) {
            let mut backlog = Backlog::default();
            let mut list: Vec<(Key, Wanted)> = Vec::new();
            for (serial, (action, tag, key)) in (0..).zip(steps) {
                let place = list.iter().position(|(held, _)| *held == key);
                match (action, place) {
                    (0, _) => {
                        let first = list.iter().position(|(_, it)| (it.tag ^ tag) & it.mask == 0);
                        prop_assert_eq!(backlog.take(tag, drop), first.map(|at| list.remove(at).0));
                    }
                    (_, Some(at)) => {
                        let wanted = list.remove(at).1;
                        prop_assert!(backlog.remove(key, wanted.tag, wanted.mask));
                        prop_assert!(!backlog.remove(key, wanted.tag, wanted.mask));
                    }
                    (_, None) => {
                        let mask = if action == 1 { 1 } else { u64::MAX };
                        let wanted = Wanted { tag, mask, serial };
                        backlog.add(key, wanted);
                        list.push((key, wanted));
                    }
                }
                prop_assert_eq!(backlog.is_empty(), list.is_empty());
            }
        }
    }
}
