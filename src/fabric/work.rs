//! Posts sends, receives, writes and reads, and reports their ends.

use super::domain::{AGAIN, Batch};
use super::library::{check, describe, error};
use super::node::{Id, Node, State};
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
    Probe,
    Fence,
    /// A connect or a close, which the provider never sees as work.
    Wait,
}

impl Action {
    /// Whether the node posted it for itself, and so reports nothing.
    pub(super) fn is_own(self) -> bool {
        matches!(self, Self::Probe | Self::Fence)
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

/// An entry of the request table.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub link: Id,
    pub action: Action,
    pub serial: u64,
    region: Option<Id>,
    address: usize,
    length: usize,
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
    unsafe fn submit(
        mut self,
        endpoint: *mut fid_ep,
        context: *mut Context,
        argument: u64,
        key: u64,
        flags: u32,
    ) -> isize {
        let piece = iovec {
            iov_base: self.address as _,
            iov_len: self.length,
        };
        let flags = u64::from(flags | FI_COMPLETION);
        let message = fi_msg {
            msg_iov: &piece,
            desc: &mut self.descriptor,
            iov_count: usize::from(self.length > 0),
            addr: 0,
            context: context.cast(),
            data: argument,
        };
        let target = fi_rma_iov {
            addr: argument,
            len: self.length,
            key,
        };
        let access = fi_msg_rma {
            msg_iov: message.msg_iov,
            desc: message.desc,
            iov_count: message.iov_count,
            addr: 0,
            rma_iov: &target,
            rma_iov_count: 1,
            context: message.context,
            data: 0,
        };
        // SAFETY: the caller vouches for what outlasts the call. Pinion does not claim
        // `FI_ASYNC_IOV`, so the provider copies the rest.
        unsafe {
            match self.action {
                Action::Send => call!(
                    endpoint,
                    msg.sendmsg(&message, flags | u64::from(FI_REMOTE_CQ_DATA))
                ),
                Action::Receive => call!(endpoint, msg.recvmsg(&message, flags)),
                Action::Write | Action::Probe => call!(endpoint, rma.writemsg(&access, flags)),
                Action::Read | Action::Fence => call!(endpoint, rma.readmsg(&access, flags)),
                Action::Wait => unreachable!("a wait is not posted"),
            }
        }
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
                work.address = found.locate(post.offset, post.length)?;
                (work.region, work.descriptor) = (Some(region), found.registration.descriptor);
                if matches!(post.action, Action::Receive | Action::Read) {
                    found.memory.writable()?;
                }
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
        let link = self
            .links
            .get_mut(id)
            .ok_or_else(|| unready(State::Closing))?;
        if link.state == State::Closing || !(receives || link.state == State::Open) {
            return Err(unready(link.state));
        }
        let (pending, room) = match receives {
            true => (&mut link.receiving, limits.receives),
            false => (&mut link.sending, limits.sends),
        };
        // The socket providers would queue sends without bound.
        if *pending >= room {
            return Ok(None);
        }
        if let Some(endpoint) = &link.endpoint {
            let flags = if post.signaled {
                FI_DELIVERY_COMPLETE
            } else {
                0
            } | if post.inline { FI_INJECT } else { 0 };
            let context = self.table.next_context();
            // SAFETY: the table keeps the context, and the region its memory, until the work ends.
            match unsafe { work.submit(endpoint.raw(), context, post.argument, post.key, flags) } {
                0 => {}
                AGAIN => return Ok(None),
                result => check(
                    result as i32,
                    format_args!("cannot post to member {}", link.member),
                )?,
            }
        }
        *pending += 1;
        let key = self.table.insert(work);
        if link.state != State::Open {
            link.attempts.receives.push(key);
        }
        link.watch.unconfirmed |= matches!(post.action, Action::Send | Action::Write);
        if let Some(region) = work.region {
            self.regions[region].users += 1;
        }
        self.sending += usize::from(!receives);
        self.serial += 1;
        self.unpolled = true;
        Ok(Some(key))
    }

    /// Gives a receive to the endpoint of a new attempt to connect.
    pub(super) fn post_again(&mut self, endpoint: *mut fid_ep, key: Key) -> Result<()> {
        let work = *self
            .table
            .get_mut(key)
            .expect("a link's receives are pending");
        // SAFETY: the endpoint is new, and the last one has given up the context.
        let result = unsafe { work.submit(endpoint, self.table.context(key), 0, 0, 0) };
        check(result as i32, "cannot post the first receives")
    }

    /// Posts a probe or a fence, unless the provider has no room.
    pub(super) fn post_own(&mut self, id: Id, action: Action) -> bool {
        let link = &self.links[id];
        let Some(endpoint) = &link.endpoint else {
            return false;
        };
        let work = Work {
            address: self.scratch.word.as_ptr() as usize,
            length: 1,
            descriptor: self.scratch.registration.descriptor,
            ..Work::bare(id, action)
        };
        let context = self.table.next_context();
        // SAFETY: the table keeps the context, and the scratch memory outlives every endpoint.
        let result =
            unsafe { work.submit(endpoint.raw(), context, link.peer.base, link.peer.key, 0) };
        self.unpolled = true;
        match result {
            0 => drop(self.table.insert(work)),
            AGAIN => {}
            _ => self.fault(id, link.lost()),
        }
        result == 0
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
        let Some((key, work)) =
            key_of(entry.op_context).and_then(|key| Some((key, self.finish(key)?)))
        else {
            return;
        };
        if work.action.is_own() {
            return self.own_work_done(work.link, work.action);
        }
        let (immediate, length) = match work.action {
            Action::Receive => (entry.data, entry.len),
            _ => (0, work.length),
        };
        self.events.done(key, [immediate, length as u64, 0]);
        self.bulky = length >= BULKY_BYTES;
        let link = &mut self.links[work.link];
        link.watch.moved = true;
        match link.state {
            State::Open => {}
            State::Closing => self.advance(work.link),
            _ => self.received_early(work.link, key),
        }
    }

    /// As on hardware, any failure ends the link. Work that was only caught up in that stays in the
    /// table, to fail with the link's cause.
    #[cold]
    fn failed(&mut self, entry: &fi_cq_err_entry) {
        let code = entry.err.unsigned_abs();
        let Some((key, work)) =
            key_of(entry.op_context).and_then(|key| Some((key, *self.table.get_mut(key)?)))
        else {
            return tracing::debug!(
                "libfabric reported an error for no operation: {}",
                describe(code)
            );
        };
        let link = &self.links[work.link];
        if !matches!(link.state, State::Open | State::Closing) {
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
            Action::Probe | Action::Fence | Action::Wait => {}
        }
        if let Some(region) = work.region {
            self.regions[region].users -= 1;
            self.retire_if_unused(region);
        }
        Some(work)
    }
}

#[inline]
fn key_of(context: *mut c_void) -> Option<Key> {
    // SAFETY: the provider returns null or a context of the table, which keeps them all. It writes
    // to none but the scratch part.
    (!context.is_null()).then(|| unsafe { (*context.cast::<Context>()).key })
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
