//! Posts sends, receives, writes and reads, and reports their ends.

use super::domain::{AGAIN, Batch};
use super::flow::Held;
use super::library::{check, describe, error};
use super::node::{Id, Link, Node, State};
use super::region;
use super::sys::*;
use crate::transport::{Context, Key};
use crate::{Error, Result};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

const BATCH: usize = 64;

/// From this size, the answer to a transfer takes longer than an idle thread spins.
const BULKY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send,
    Receive,
    Write,
    Read,
    /// A receive for a message that has none.
    Spare,
    /// A write that carries only credit.
    Note,
    Fence,
    /// A connect or a close, which the provider never sees as work.
    Wait,
}

impl Action {
    /// Whether the node posted it for itself, and so reports nothing.
    pub(super) fn is_own(self) -> bool {
        matches!(self, Self::Spare | Self::Note | Self::Fence)
    }
}

/// A send, receive, write or read to post. Without a region it is empty.
#[derive(Clone, Copy, Debug)]
pub struct Post {
    pub action: Action,
    pub region: Option<Id>,
    pub offset: usize,
    pub length: usize,
    /// A send's immediate, or where a write or read starts in the peer's window.
    pub argument: u64,
    /// The key of the peer's window.
    pub key: u64,
    /// Whether a write completes only once it has landed.
    pub signaled: bool,
    /// Whether the provider copies a write's bytes within the call.
    pub inline: bool,
}

/// What the provider is told beside the local memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Target {
    /// What the peer's completion carries.
    data: u64,
    address: u64,
    key: u64,
    flags: u32,
}

/// An entry of the request table.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub link: Id,
    pub action: Action,
    pub serial: u64,
    region: Option<Id>,
    pub address: usize,
    pub length: usize,
    descriptor: *mut c_void,
}

impl Work {
    pub fn bare(link: Id, action: Action) -> Self {
        Self {
            link,
            action,
            serial: u64::MAX,
            region: None,
            address: 0,
            length: 0,
            descriptor: null_mut(),
        }
    }

    /// Hands the work to the provider. All work asks for a completion, which is what frees its
    /// memory and its place in the queue.
    ///
    /// # Safety
    /// The endpoint must be open, and the memory and context must last until that completion.
    #[inline]
    unsafe fn submit(mut self, endpoint: *mut fid_ep, context: *mut Context, to: Target) -> isize {
        let piece = iovec {
            iov_base: self.address as _,
            iov_len: self.length,
        };
        let flags = u64::from(to.flags | FI_COMPLETION);
        let with_data = flags | u64::from(FI_REMOTE_CQ_DATA);
        let message = fi_msg {
            msg_iov: &piece,
            desc: &mut self.descriptor,
            iov_count: usize::from(self.length > 0),
            addr: 0,
            context: context.cast(),
            data: to.data,
        };
        let target = fi_rma_iov {
            addr: to.address,
            len: self.length,
            key: to.key,
        };
        let access = fi_msg_rma {
            msg_iov: message.msg_iov,
            desc: message.desc,
            iov_count: message.iov_count,
            addr: 0,
            rma_iov: &target,
            rma_iov_count: 1,
            context: message.context,
            data: to.data,
        };
        // SAFETY: the caller vouches for what outlasts the call. Pinion does not claim
        // `FI_ASYNC_IOV`, so the provider copies the rest.
        unsafe {
            match self.action {
                Action::Send => call!(endpoint, msg.sendmsg(&message, with_data)),
                Action::Receive | Action::Spare => call!(endpoint, msg.recvmsg(&message, flags)),
                Action::Write => call!(endpoint, rma.writemsg(&access, flags)),
                Action::Note => call!(endpoint, rma.writemsg(&access, with_data)),
                Action::Read | Action::Fence => call!(endpoint, rma.readmsg(&access, flags)),
                Action::Wait => unreachable!("a wait is not posted"),
            }
        }
    }
}

impl Link {
    /// Hands work to the endpoint, if there is one, and counts it. False if the provider is full.
    ///
    /// # Safety
    /// As for [`Work::submit`].
    #[inline]
    unsafe fn start(&mut self, work: Work, context: *mut Context, mut to: Target) -> Result<bool> {
        let Some(endpoint) = &self.endpoint else {
            return Ok(false);
        };
        if let (Some(flow), Action::Send) = (&self.flow, work.action) {
            to.data |= flow.credit.stamp();
        }
        // SAFETY: the endpoint is open, and the caller vouches for the rest.
        match unsafe { work.submit(endpoint.raw(), context, to) } {
            AGAIN => return Ok(false),
            result => check(
                result as i32,
                format_args!("cannot post to member {}", self.member),
            )?,
        }
        self.watch.unconfirmed |= matches!(work.action, Action::Send | Action::Write);
        match (&mut self.flow, work.action) {
            (Some(flow), Action::Send) => flow.credit.sent_message(),
            (Some(flow), Action::Receive) => flow.credit.offered += 1,
            _ => {}
        }
        Ok(true)
    }
}

impl Node {
    /// Returns the operation's key, or `None` if the queue is full. Its result is the immediate and
    /// the length.
    #[inline]
    pub fn post(&mut self, id: Id, post: Post) -> Result<Option<Key>> {
        let limits = self.domain.limits;
        let mut work = Work {
            serial: self.serial,
            length: post.length,
            ..Work::bare(id, post.action)
        };
        match post.region {
            Some(region) => {
                let found = self.regions.get(region).ok_or_else(region::closed)?;
                let to_write = matches!(post.action, Action::Receive | Action::Read);
                (work.address, work.descriptor) =
                    found.locate(post.offset, post.length, to_write)?;
                work.region = Some(region);
            }
            None => work.length = 0,
        }
        let receives = post.action == Action::Receive;
        let most = if post.inline {
            limits.inline_bytes
        } else {
            limits.message_bytes
        };
        if work.length > most {
            return Err(too_long(&post, most));
        }
        if !receives {
            self.join_burst(id, work.length);
        }
        let link = self
            .links
            .get_mut(id)
            .ok_or_else(|| unready(State::Closing))?;
        if link.state == State::Closing || !(receives || link.state == State::Open) {
            return Err(unready(link.state));
        }
        // The socket providers would queue sends without bound.
        let is_full = match receives {
            true => link.receiving >= limits.receives,
            false => link.sending >= limits.sends,
        };
        if is_full {
            return Ok(None);
        }
        let landing = if post.signaled {
            FI_DELIVERY_COMPLETE
        } else {
            0
        };
        let target = Target {
            data: if post.action == Action::Send {
                post.argument
            } else {
                0
            },
            address: post.argument,
            key: post.key,
            flags: landing | if post.inline { FI_INJECT } else { 0 },
        };
        let is_delayed = link.flow.as_ref().is_some_and(|flow| flow.delays(&work));
        if !is_delayed && link.endpoint.is_some() {
            // SAFETY: the table keeps the context, and the region its memory, until the work ends.
            if !unsafe { link.start(work, self.table.next_context(), target) }? {
                return Ok(None);
            }
        }
        let key = self.table.insert(work);
        link.receiving += usize::from(receives);
        link.sending += usize::from(!receives);
        if link.state != State::Open {
            link.attempts.receives.push(key);
        }
        match link.flow.as_mut().filter(|_| is_delayed) {
            Some(flow) if receives => flow.parked.push_back(key),
            Some(flow) => {
                let copy = (post.inline && work.length > 0).then(|| {
                    // SAFETY: the range is inside an open region.
                    unsafe { std::slice::from_raw_parts(work.address as *const u8, work.length) }
                        .into()
                });
                flow.held.push_back(Held { key, target, copy });
            }
            None => {}
        }
        if let Some(region) = work.region {
            self.regions[region].users += 1;
        }
        self.sending += usize::from(!receives);
        self.serial += 1;
        self.unpolled = true;
        self.review(id);
        Ok(Some(key))
    }

    pub(super) fn work(&mut self, key: Key) -> Work {
        *self.table.get_mut(key).expect("waiting work is pending")
    }

    /// Posts work that has waited in the table, and that no endpoint has. False if it must wait on.
    pub(super) fn post_late(&mut self, key: Key, work: Work, target: Target) -> bool {
        let context = self.table.context(key);
        // SAFETY: as in `post`. The bytes of an inline write are needed only within the call.
        unsafe { self.start_or_fault(work, context, target) }
    }

    /// Posts work of the node's own, unless the provider has no room.
    ///
    /// # Safety
    /// The memory must last until the work or the endpoint has ended.
    pub(super) unsafe fn post_own(&mut self, work: Work, target: Target) -> Option<Key> {
        let context = self.table.next_context();
        // SAFETY: the table keeps the context, and the caller vouches for the memory.
        unsafe { self.start_or_fault(work, context, target) }.then(|| self.table.insert(work))
    }

    /// Posts a note or a fence, unless the provider has no room.
    pub(super) fn post_on_scratch(&mut self, id: Id, action: Action, data: u64) -> bool {
        let work = Work {
            address: self.scratch.word.as_ptr() as usize,
            length: 1,
            descriptor: self.scratch.registration.descriptor,
            ..Work::bare(id, action)
        };
        let peer = self.links[id].peer;
        let target = Target {
            data,
            address: peer.base,
            key: peer.key,
            flags: 0,
        };
        // SAFETY: the scratch memory outlives every endpoint.
        unsafe { self.post_own(work, target) }.is_some()
    }

    /// # Safety
    /// As for [`Work::submit`].
    unsafe fn start_or_fault(&mut self, work: Work, context: *mut Context, target: Target) -> bool {
        self.unpolled = true;
        let link = &mut self.links[work.link];
        // SAFETY: the caller vouches for it.
        unsafe { link.start(work, context, target) }.unwrap_or_else(|_| {
            self.fault(work.link, self.links[work.link].lost());
            false
        })
    }

    /// Takes one batch from the completion queue. False if it was empty.
    #[inline]
    pub(super) fn read_completions(&mut self) -> bool {
        let mut room = [const { MaybeUninit::uninit() }; BATCH];
        let Some(batch) = self.domain.next_batch(&mut room) else {
            return false;
        };
        if self.shaking_hands {
            self.read_notices();
        }
        match batch {
            Batch::Done(entries) => entries.iter().for_each(|entry| self.succeeded(entry)),
            Batch::Failed(entry) => self.failed(&entry),
        }
        true
    }

    #[inline]
    fn succeeded(&mut self, entry: &fi_cq_data_entry) {
        if entry.flags & u64::from(FI_REMOTE_WRITE) != 0 {
            return self.note_arrived(entry.data);
        }
        let Some((key, work)) = self.work_of(entry.op_context) else {
            return;
        };
        let id = work.link;
        let link = &mut self.links[id];
        match work.action {
            Action::Receive => {
                if let Some(flow) = &mut link.flow {
                    flow.credit.hear(entry.data);
                    flow.credit.fill(entry.len);
                }
                self.complete(key, entry.data as u32, entry.len);
                self.review(id);
            }
            Action::Send | Action::Write | Action::Read => self.complete(key, 0, work.length),
            own => {
                self.finish(key);
                match own {
                    Action::Spare => self.spare_ended(id, Some((entry.data, entry.len))),
                    Action::Note => self.note_sent(id),
                    _ => self.links[id].watch.fence_returned(),
                }
                return self.advance(id);
            }
        }
        match self.links[id].state {
            State::Open => {}
            State::Closing => self.advance(id),
            _ => self.received_early(id, key),
        }
    }

    /// Reports that a user's work has succeeded.
    #[inline]
    pub(super) fn complete(&mut self, key: Key, immediate: u32, length: usize) {
        self.events.done(key, [immediate.into(), length as u64, 0]);
        self.bulky = length >= BULKY_BYTES;
        self.finish(key);
    }

    #[inline]
    fn work_of(&mut self, context: *mut c_void) -> Option<(Key, Work)> {
        // SAFETY: the provider returns null or a context of the table, which keeps them all. It
        // writes to none but the scratch part.
        let key = (!context.is_null()).then(|| unsafe { (*context.cast::<Context>()).key })?;
        Some((key, *self.table.get_mut(key)?))
    }

    #[cold]
    fn failed(&mut self, entry: &fi_cq_err_entry) {
        let code = entry.err.unsigned_abs();
        match self.work_of(entry.op_context) {
            Some((key, work)) if work.action == Action::Spare && code == FI_ECANCELED => {
                self.finish(key);
                self.spare_ended(work.link, None);
                self.advance(work.link);
            }
            Some((key, _)) => self.fail(key, code),
            None => tracing::debug!(
                "libfabric reported an error for no operation: {}",
                describe(code)
            ),
        }
    }

    /// As on hardware, any failure ends the link. Work that was only caught up in that stays in the
    /// table, to fail with the link's cause.
    #[cold]
    pub(super) fn fail(&mut self, key: Key, code: u32) {
        let work = self.work(key);
        let link = &self.links[work.link];
        if !link.is_up() {
            return;
        }
        let lost = matches!(
            code,
            FI_ECANCELED | FI_ECONNRESET | FI_ENOTCONN | FI_ECONNABORTED | FI_ESHUTDOWN
        );
        if lost || code == libc::EPIPE as u32 || work.action.is_own() {
            return self.fault(work.link, link.lost());
        }
        let (member, length) = (link.member, work.length);
        let message = match code {
            FI_ETRUNC => format!(
                "a message from member {member} is longer than its receive of {length} bytes"
            ),
            _ => format!(
                "a transfer of {length} bytes with member {member} failed: {}",
                describe(code)
            ),
        };
        self.events.failed(key, &error(code, &message));
        if code == FI_ETRUNC {
            // The provider's own shutdown may have been read first, and says less.
            self.links[work.link].fault = None;
        }
        self.fault(
            work.link,
            error(
                FI_ECONNRESET,
                format!("the connection has ended, because {message}"),
            ),
        );
        self.finish(key);
    }

    /// Takes work out of the table, and gives back what it held.
    #[inline]
    pub(super) fn finish(&mut self, key: Key) -> Option<Work> {
        let work = self.table.remove(key)?;
        let link = &mut self.links[work.link];
        match work.action {
            Action::Receive => link.receiving -= 1,
            Action::Send | Action::Write | Action::Read => {
                link.sending -= 1;
                self.sending -= 1;
            }
            Action::Spare | Action::Note | Action::Fence | Action::Wait => {}
        }
        if let Some(region) = work.region {
            self.regions[region].users -= 1;
            self.retire_if_unused(region);
        }
        Some(work)
    }
}

#[cold]
fn too_long(post: &Post, most: usize) -> Error {
    let what = if post.inline {
        "an inline write"
    } else {
        "one transfer"
    };
    Error::argument(format!(
        "{} bytes are more than the {most} that the provider allows in {what}",
        post.length
    ))
}

#[cold]
fn unready(state: State) -> Error {
    Error::state(match state {
        State::Closing => "the endpoint is closed",
        _ => "the endpoint is not connected yet, and takes only receives",
    })
}
