//! Sharing a pool and its buffers with another process.

use super::async_pool::AsyncPool;
use super::ticket::{MAGIC, Ticket};
use crate::cuda::{self, Stream};
use crate::handle::Handle;
use crate::memory::Span;
use crate::memory::span::known_range;
use crate::{Error, Result};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

/// Describes a buffer of `pool` for [`import_buffer`], once the work on its stream has ended.
pub fn export_buffer(pool: &AsyncPool, span: &Span) -> Result<Vec<u8>> {
    if span.is_empty() {
        return Err(Error::argument("an empty buffer has no memory to export"));
    }
    let known = known_range(span.address(), span.len())?;
    if known.pool != pool.pool().raw() {
        return Err(Error::argument(
            "the buffer was not allocated from this pool",
        ));
    }
    span.ready_event()?
        .map_or(Ok(()), |event| event.synchronize())?;
    let pointer = pool.pool().export_pointer(known.range.start)?;
    Ok(Ticket {
        pointer,
        offset: span.address() - known.range.start,
        length: span.len(),
    }
    .to_bytes())
}

pub fn import_buffer(pool: Arc<AsyncPool>, bytes: &[u8], stream: Arc<Stream>) -> Result<Handle> {
    let Ticket {
        pointer,
        offset,
        length,
    } = Ticket::parse(bytes)?;
    let start = pool.pool().import_pointer(&pointer)?;
    let free_on = stream.clone();
    // The exporter may free its buffer once ours is closed, so the work on ours must have ended.
    let free = move || {
        free_on
            .synchronize()
            .and(cuda::memory::free(pool.pool().device(), start))
    };
    if let Err(cause) = known_range(start, offset.saturating_add(length)) {
        return free().and(Err(cause));
    }
    Ok(super::adopt(start + offset, length, stream, free, true))
}

/// A Unix socket on which a descriptor waits for a process of the same user. It removes its file.
pub struct Offer {
    listener: UnixListener,
    path: String,
    descriptor: OwnedFd,
}

fn is_same_user(peer: &UnixStream) -> io::Result<bool> {
    // SAFETY: this only reads the process's own user id.
    Ok(net::sockopt::socket_peercred(peer)?.uid.as_raw() == unsafe { libc::geteuid() })
}

impl Offer {
    pub fn new(path: String, descriptor: OwnedFd) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("cannot listen on {path}"), cause);
        let offer = Self {
            listener: UnixListener::bind(&path).map_err(failed)?,
            path: path.clone(),
            descriptor,
        };
        offer.listener.set_nonblocking(true).map_err(failed)?;
        Ok(offer)
    }

    /// Hands the descriptor to a caller, if one is waiting.
    pub fn try_serve(&self) -> Result<bool> {
        let serve = || {
            let (peer, _) = self.listener.accept()?;
            if !is_same_user(&peer)? {
                return Ok(false);
            }
            let descriptors = [self.descriptor.as_fd()];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(net::SendAncillaryMessage::ScmRights(&descriptors));
            net::sendmsg(
                &peer,
                &[IoSlice::new(MAGIC)],
                &mut control,
                net::SendFlags::NOSIGNAL,
            )?;
            Ok::<_, io::Error>(true)
        };
        serve().or_else(|cause| match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::BrokenPipe => Ok(false),
            _ => Err(Error::io(
                format_args!("cannot hand the pool over on {}", self.path),
                cause,
            )),
        })
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Takes the descriptor that an [`Offer`] at `path` has; `None` if there is none yet.
pub fn try_accept_offer(path: &str) -> Result<Option<OwnedFd>> {
    let receive = || {
        let peer = UnixStream::connect(path)?;
        if !is_same_user(&peer)? {
            return Err(io::Error::other("the socket belongs to another user"));
        }
        peer.set_read_timeout(Some(std::time::Duration::from_millis(100)))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut magic) = (RecvAncillaryBuffer::new(&mut space), [0; MAGIC.len()]);
        net::recvmsg(
            &peer,
            &mut [IoSliceMut::new(&mut magic)],
            &mut control,
            net::RecvFlags::CMSG_CLOEXEC,
        )?;
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut sent)) if &magic == MAGIC => Ok(sent.next()),
            _ => Err(io::Error::other("the socket does not offer a pool")),
        }
    };
    receive().or_else(|cause| match cause.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Ok(None),
        ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(None),
        _ => Err(Error::io(
            format_args!("cannot receive a pool from {path}"),
            cause,
        )),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};

    #[test]
    fn a_descriptor_crosses_the_socket() {
        let path = std::env::temp_dir().join(format!("pinion-offer-{}", std::process::id()));
        let name = path.to_str().unwrap();
        assert!(try_accept_offer(name).unwrap().is_none());
        let (mut reader, writer) = io::pipe().unwrap();
        let offer = Offer::new(name.to_owned(), writer.into()).unwrap();
        let received = std::thread::scope(|scope| {
            let taker = scope.spawn(|| (0..100).find_map(|_| try_accept_offer(name).unwrap()));
            while !taker.is_finished() {
                offer.try_serve().unwrap();
            }
            taker.join().unwrap().unwrap()
        });
        drop(offer);
        std::fs::File::from(received).write_all(b"through").unwrap();
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!((text.as_str(), path.exists()), ("through", false));
    }
}
