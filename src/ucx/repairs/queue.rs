//! The one shared-memory queue through which all processes of a host send to a worker.

use super::{LaneFunction, MM_FLUSH, MM_PROGRESS};
use crate::ucx::status::{self, Status};
use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Instant;

const FLUSH_CANCEL: c_uint = 1;
/// The bit of a queue's head that asks senders for a signal.
const ARMED: u64 = 1 << 63;
/// A live sender fills its slot in microseconds.
const ABANDONED_AFTER_MILLIS: u64 = 1000;
/// For how many such periods to wait if all that is known is that some sender has left.
const LOOKS_WITHOUT_PROOF: u8 = 30;

/// The start of `uct_mm_ep_t`.
#[repr(C)]
pub struct Lane {
    interface: *mut Interface,
    peer: *mut Queue,
}

/// The start of `uct_mm_iface_t`.
#[repr(C)]
pub struct Interface {
    _base: [u8; 1336],
    queue: *mut Queue,
    slots: *mut u8,
    next_slot: *mut u8,
    next_index: u64,
    lap_shift: u8,
    index_mask: u32,
    _between: [u8; 84],
    slot_bytes: u32,
}

/// `uct_mm_fifo_ctl_t`.
#[repr(C)]
struct Queue {
    head: AtomicU64,
    _signal: [u8; 120],
    tail: AtomicU64,
    owner: i32,
    /// In UCX's padding, which starts as zeros and which no sender touches.
    notes: Notes,
}

#[repr(C)]
struct Notes {
    idle_polls: u8,
    /// How often it has looked into the slot that it waits at.
    looks: u8,
    /// A process whose lane was discarded while slots were unread, and the head at that time.
    lost: i32,
    lost_head: u64,
    /// When the queue was last seen empty, in seconds of the calendar.
    emptied: i64,
    /// The slot that the reader waits at, and when to look into that; 0 if it does not wait.
    index: u64,
    due_millis: u64,
}

const _: () =
    assert!(std::mem::offset_of!(Interface, slot_bytes) == 1460 && size_of::<Queue>() <= 192);

/// UCX discards a lane only once its peer's queue has room, which a dead peer never makes. Until
/// then it keeps the lane's requests and mappings, and its worker cannot sleep. Shared memory has
/// nothing in flight, so there is nothing to wait for.
pub unsafe extern "C" fn flush(lane: *mut Lane, flags: c_uint, done: *mut c_void) -> Status {
    // SAFETY: UCX passes a live lane from inside its worker, and the build has been recognized.
    unsafe {
        if flags & FLUSH_CANCEL == 0 {
            return MM_FLUSH.function::<LaneFunction<_>>()(lane, flags, done);
        }
        let Interface {
            queue, next_index, ..
        } = *(*lane).interface;
        let (head, peer) = ((*queue).head.load(Acquire) & !ARMED, (*(*lane).peer).owner);
        let notes = &mut (*queue).notes;
        if head > next_index && (notes.lost_head <= next_index || state(peer) != State::Running) {
            (notes.lost, notes.lost_head) = (peer, head);
        }
    }
    status::OK
}

/// A sender takes a slot, fills it, and then marks it. If it dies in between, UCX waits at that
/// slot for ever, and the worker hears from no other process of its host again.
pub unsafe extern "C" fn progress(interface: *mut Interface) -> c_uint {
    // SAFETY: UCX passes a live interface from inside its worker, and the build has been recognized.
    unsafe {
        let count = MM_PROGRESS.function::<unsafe extern "C" fn(_) -> c_uint>()(interface);
        if count != 0 {
            return count;
        }
        // Reading the head slows the senders down, so it is rare.
        let polls = &raw mut (*(*interface).queue).notes.idle_polls;
        *polls = (*polls).wrapping_add(1);
        (*polls == 0 && skip_abandoned(&mut *interface)).into()
    }
}

/// A slot does not say who took it. It counts as abandoned if it has been unmarked for a second, a
/// sender has died that may have taken it, and no sender is stopped.
///
/// # Safety
/// The interface must be alive, and this thread inside its worker.
#[cold]
unsafe fn skip_abandoned(interface: &mut Interface) -> bool {
    static EPOCH: OnceLock<Instant> = OnceLock::new();
    let (index, queue) = (interface.next_index, interface.queue);
    // SAFETY: only the queue's reader uses the notes, and a slot starts with its flags.
    let (head, notes, flags) = unsafe {
        (
            &(*queue).head,
            &mut (*queue).notes,
            AtomicU8::from_ptr(interface.next_slot),
        )
    };
    if head.load(Acquire) & !ARMED <= index {
        // SAFETY: a null pointer asks for the result alone.
        let now = unsafe { libc::time(std::ptr::null_mut()) };
        if notes.emptied != now {
            notes.emptied = now;
        }
        return false;
    }
    let now = EPOCH.get_or_init(Instant::now).elapsed().as_millis() as u64;
    let waited = notes.index == index && notes.due_millis != 0;
    if waited && now < notes.due_millis {
        return false;
    }
    (notes.index, notes.due_millis) = (index, now + ABANDONED_AFTER_MILLIS);
    notes.looks = if waited {
        notes.looks.saturating_add(1)
    } else {
        0
    };
    let Some(file) = waited.then(|| mapped_at(queue as usize)).flatten() else {
        return false;
    };
    let died = (index < notes.lost_head && state(notes.lost) == State::Dead)
        || file.was_left_by_the_dead(notes.emptied, notes.looks >= LOOKS_WITHOUT_PROOF);
    let mark = (index >> interface.lap_shift) as u8 & 1;
    if !died || file.has_a_stopped_user() || flags.load(Acquire) & 1 == mark {
        return false;
    }
    // The mark keeps the slot from passing for a message on the next lap.
    flags.store(mark, Relaxed);
    interface.next_index += 1;
    let place = interface.next_index as usize & interface.index_mask as usize;
    // SAFETY: the mask keeps the place among the slots, and the queue is alive.
    unsafe {
        interface.next_slot = interface.slots.add(place * interface.slot_bytes as usize);
        (*queue).tail.store(interface.next_index, Release);
    }
    tracing::debug!("skipped the message that a peer was writing when it died");
    true
}

#[derive(PartialEq, Eq)]
enum State {
    Running,
    /// By a signal, a debugger or a disk.
    Stopped,
    Dead,
}

fn state(process: impl std::fmt::Display) -> State {
    let stat = match std::fs::read(format!("/proc/{process}/stat")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return State::Dead,
        other => other.unwrap_or_default(),
    };
    match stat.rsplit(|byte| *byte == b')').next() {
        Some([_, b'Z' | b'X', ..]) => State::Dead,
        Some([_, b'T' | b't' | b'D', ..]) => State::Stopped,
        _ => State::Running,
    }
}

/// What a mapping is of.
#[derive(PartialEq, Eq)]
struct File {
    device: String,
    inode: u64,
    is_system_v: bool,
}

/// The start and the file of each mapping of a process.
fn mappings(process: &str) -> Vec<(usize, File)> {
    let text = std::fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let mapping = |line: &str| {
        let mut words = line.split_whitespace();
        let start = usize::from_str_radix(words.next()?.split('-').next()?, 16).ok()?;
        let file = File {
            device: words.nth(2)?.into(),
            inode: words.next()?.parse().ok()?,
            is_system_v: words.next()?.starts_with("/SYSV"),
        };
        Some((start, file))
    };
    String::from_utf8_lossy(&text)
        .lines()
        .filter_map(mapping)
        .collect()
}

fn mapped_at(address: usize) -> Option<File> {
    let found = mappings("self")
        .into_iter()
        .find(|(start, _)| *start == address);
    Some(found?.1)
}

impl File {
    /// A sender that this worker has no lane to shows its death only to the kernel, which notes the
    /// last process to attach or detach a System V segment.
    fn was_left_by_the_dead(&self, since: i64, patience_spent: bool) -> bool {
        // SAFETY: zeros are a valid `shmid_ds`, which the call fills. The inode is the segment's id.
        let (result, segment) = unsafe {
            let mut segment: libc::shmid_ds = std::mem::zeroed();
            (
                libc::shmctl(self.inode as _, libc::IPC_STAT, &mut segment),
                segment,
            )
        };
        let overwritten = patience_spent && segment.shm_atime >= segment.shm_dtime;
        self.is_system_v
            && result == 0
            && segment.shm_dtime >= since.max(1)
            && (overwritten || state(segment.shm_lpid) == State::Dead)
    }

    fn has_a_stopped_user(&self) -> bool {
        let names = |folder: &str| {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            entries
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect::<Vec<_>>()
        };
        let is_stopped = |process: &&String| {
            let threads = names(&format!("/proc/{process}/task"));
            threads
                .iter()
                .any(|thread| state(format_args!("{process}/task/{thread}")) == State::Stopped)
        };
        names("/proc")
            .iter()
            .filter(is_stopped)
            .any(|process| mappings(process).iter().any(|(_, file)| file == self))
    }
}
