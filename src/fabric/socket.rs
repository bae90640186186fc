//! The TCP socket under a socket provider's endpoint, for what libfabric has no call for.

use super::domain::name;
use super::sys::*;
use socket2::{SockRef, TcpKeepalive};
use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

/// How long a peer's host may leave packets unanswered. A stopped process's kernel still answers.
pub const SILENCE: Duration = Duration::from_secs(10);

/// How soon, and how often, an idle connection asks for an answer.
const KEEPALIVE: Duration = Duration::from_secs(2);

/// Linux's default ceiling for descriptors.
const MOST_DESCRIPTORS: u64 = 1 << 20;

type Ends = [SocketAddr; 2];

/// Must not outlive its endpoint or listener.
pub struct Socket(RawFd);

/// The connected sockets of this process.
pub struct Sockets(HashMap<Ends, RawFd>);

/// The numbers that may be open descriptors.
fn descriptors() -> Vec<RawFd> {
    match std::fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect(),
        // Listing takes a descriptor, and there may be none left.
        Err(_) => {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
            (0..limit.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS) as RawFd).collect()
        }
    }
}

/// `query` is `getsockname` or `getpeername`.
fn address_of(
    fd: RawFd,
    query: unsafe extern "C" fn(RawFd, *mut libc::sockaddr, *mut libc::socklen_t) -> i32,
) -> Option<SocketAddr> {
    // SAFETY: `name` gives the room, and any number may be asked about.
    name(|name, length| unsafe { query(fd, name.cast(), &mut (*length as libc::socklen_t)) })
}

/// The TCP sockets whose own address this is, each with its peer's unless it listens.
fn sockets_at(address: SocketAddr) -> impl Iterator<Item = (Socket, Option<SocketAddr>)> {
    let is_there = move |fd: &RawFd| address_of(*fd, libc::getsockname) == Some(address);
    let found = descriptors().into_iter().filter(is_there);
    let found = found.map(|fd| (Socket(fd), address_of(fd, libc::getpeername)));
    found.filter(|(socket, _)| socket.info().tcpi_state != 0)
}

/// A socket provider's listener, for the callers that it has accepted and not yet reported.
pub struct Callers {
    address: SocketAddr,
    /// A listener may take a port on which other code still has connections. These are their
    /// peers.
    foreign: Vec<SocketAddr>,
}

impl Callers {
    /// The listener must not have accepted anything yet.
    pub fn of(address: SocketAddr) -> Self {
        Self {
            address,
            foreign: sockets_at(address).filter_map(|(_, peer)| peer).collect(),
        }
    }

    /// Shuts down the listener, which must be open, and all that it has accepted. Returns how many
    /// sockets that was.
    pub fn hang_up(&self) -> usize {
        let is_ours =
            |peer: &Option<SocketAddr>| peer.is_none_or(|peer| !self.foreign.contains(&peer));
        let ours = sockets_at(self.address).filter(|(_, peer)| is_ours(peer));
        ours.map(|(socket, _)| socket.shut_down()).count()
    }
}

impl Sockets {
    pub fn list() -> Self {
        let ends = |fd| {
            Some([
                address_of(fd, libc::getsockname)?,
                address_of(fd, libc::getpeername)?,
            ])
        };
        Self(
            (descriptors()
                .into_iter()
                .filter_map(|fd| Some((ends(fd)?, fd))))
            .collect(),
        )
    }

    /// Finds an endpoint's socket, unless its connection is gone, and turns on its keep-alives.
    pub fn of(&self, endpoint: &Fid<fid_ep>) -> Option<Socket> {
        // SAFETY: the endpoint is open, and `name` gives the room.
        let ends = unsafe {
            [
                name(|name, length| call!(endpoint.raw(), cm.getname(name, length)))?,
                name(|name, length| call!(endpoint.raw(), cm.getpeer(name, length)))?,
            ]
        };
        let socket = Socket(*self.0.get(&ends)?);
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        let keepalive = keepalive.with_interval(KEEPALIVE);
        if let Err(error) = SockRef::from(&socket.fd()).set_tcp_keepalive(&keepalive) {
            tracing::warn!("a lost link will not be noticed while it is idle: {error}");
        }
        Some(socket)
    }
}

impl Socket {
    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the socket was found by addresses that only the provider's can have, and that keeps
        // it open while this value lives.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }

    pub fn shut_down(&self) {
        // It fails only if the connection has ended already.
        let _ = SockRef::from(&self.fd()).shutdown(Shutdown::Both);
    }

    /// While corked, the kernel sends only full segments, or what has waited for 200 ms.
    pub fn set_cork(&self, corked: bool) {
        // It fails only if the connection has ended already.
        let _ = rustix::net::sockopt::set_tcp_cork(self.fd(), corked);
    }

    /// What the kernel does not report reads as 0, which passes for a lively connection.
    fn info(&self) -> libc::tcp_info {
        // SAFETY: the structure has only integers, and the call is told its size.
        unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let mut length = size_of_val(&info) as libc::socklen_t;
            let room = (&raw mut info).cast();
            libc::getsockopt(self.0, libc::SOL_TCP, libc::TCP_INFO, room, &mut length);
            info
        }
    }

    /// The time since the last byte came in.
    pub fn quiet_for(&self) -> Duration {
        Duration::from_millis(self.info().tcpi_last_data_recv.into())
    }

    /// Whether the peer's host was asked more than once, and has said nothing for [`SILENCE`].
    ///
    /// `TCP_USER_TIMEOUT` would also end a connection whose peer is only paused with a full buffer.
    /// An answer that takes no data does not reset the kernel's count of retransmissions, so
    /// `answered` keeps the count at the last answer between calls.
    pub fn is_cut(&self, answered: &mut u8) -> bool {
        let info = self.info();
        let silent = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
        let silent = Duration::from_millis(silent.into());
        if silent < KEEPALIVE || info.tcpi_retransmits < *answered {
            *answered = info.tcpi_retransmits;
        }
        silent >= SILENCE && info.tcpi_probes.max(info.tcpi_retransmits - *answered) > 1
    }
}
