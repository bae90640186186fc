//! The libfabric objects that a node's links share, behind safe calls.

use super::hello::Window;
use super::info::{Info, Request};
use super::library::{api, check, error};
use super::resting::Interest;
use super::sys::*;
use crate::Result;
use socket2::SockAddr;
use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::ptr::null_mut;

/// Room for the completions of some eighty endpoints with full queues. Past that, hardware pushes
/// back and software providers grow.
const COMPLETIONS: usize = 1 << 16;

/// The most private data that any provider delivers with a connection event.
const EVENT_DATA: usize = 256;

/// A link's own note and fence each take a place in its send queue.
const RESERVED_SENDS: usize = 2;

pub const AGAIN: isize = -(FI_EAGAIN as isize);
const ERROR_WAITS: isize = -(FI_EAVAIL as isize);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Sends, writes and reads that one link may have pending.
    pub sends: usize,
    pub receives: usize,
    pub inline_bytes: usize,
    pub message_bytes: usize,
}

/// A connection event. Endpoints are named by address, only to be compared.
pub enum Notice {
    Requested(Info, Vec<u8>),
    Connected(*mut fid, Vec<u8>),
    /// With the error number, and the data of a rejection.
    Ended(*mut fid, u32, Vec<u8>),
}

/// What the completion queue gave.
pub enum Batch<'a> {
    Done(&'a [fi_cq_data_entry]),
    Failed(fi_cq_err_entry),
}

/// Registered memory. Dropping it ends the registration.
pub struct Registration {
    _region: Fid<fid_mr>,
    pub descriptor: *mut std::ffi::c_void,
    pub window: Window,
}

/// Fields are dropped in order, children first.
pub struct Domain {
    listener: Option<Fid<fid_pep>>,
    completions: Fid<fid_cq>,
    domain: Fid<fid_domain>,
    notices: Fid<fid_eq>,
    fabric: Fid<fid_fabric>,
    info: Info,
    key_mask: u64,
    pub limits: Limits,
    pub is_on_sockets: bool,
    /// Where the listener listens.
    pub address: SocketAddr,
    /// What to sleep on for connection events and, unless it has a set, for completions.
    descriptors: Vec<Interest>,
    has_poll_set: bool,
}

impl Domain {
    pub fn open(request: &Request) -> Result<Self> {
        let info = Info::find(request)?;
        let mut eq_attr = fi_eq_attr {
            wait_obj: FI_WAIT_FD,
            ..Default::default()
        };
        let has_poll_set = info.is_faster_with_poll();
        let mut cq_attr = fi_cq_attr {
            size: COMPLETIONS,
            format: FI_CQ_FORMAT_DATA,
            wait_obj: if has_poll_set {
                FI_WAIT_POLLFD
            } else {
                FI_WAIT_FD
            },
            ..Default::default()
        };
        let listening = format!("cannot listen on {}", request.address);
        // SAFETY: each call gets live objects and attributes, and stores what it opens. After a
        // failure the locals are dropped in reverse, children first.
        unsafe {
            let entry = &*info.raw();
            let fabric = Fid::open("cannot open the fabric", |out| {
                (api().fi_fabric)(entry.fabric_attr, out, null_mut())
            })?;
            let notices = Fid::open("cannot open an event queue", |out| {
                call!(fabric.raw(), ops.eq_open(&mut eq_attr, out, null_mut()))
            })?;
            let domain = Fid::open("cannot open the domain", |out| {
                call!(fabric.raw(), ops.domain(info.raw(), out, null_mut()))
            })?;
            let completions = Fid::open("cannot open a completion queue", |out| {
                call!(domain.raw(), ops.cq_open(&mut cq_attr, out, null_mut()))
            })?;
            let listener = Fid::open(&listening, |out| {
                call!(fabric.raw(), ops.passive_ep(info.raw(), out, null_mut()))
            })?;
            check(
                call!(listener.fid(), ops.bind(notices.fid(), 0)),
                &listening,
            )?;
            check(call!(listener.raw(), cm.listen()), &listening)?;
            let address = name(|name, length| call!(listener.raw(), cm.getname(name, length)))
                .ok_or_else(|| error(FI_EADDRNOTAVAIL, listening))?;
            let mut descriptors = vec![descriptor(notices.fid())?];
            if !has_poll_set {
                descriptors.push(descriptor(completions.fid())?);
            }
            Ok(Self {
                limits: Limits {
                    sends: (*entry.tx_attr).size.saturating_sub(RESERVED_SENDS).max(1),
                    receives: (*entry.rx_attr).size,
                    inline_bytes: (*entry.tx_attr).inject_size,
                    message_bytes: (*entry.ep_attr).max_msg_size,
                },
                key_mask: u64::MAX >> (64 - 8 * (*entry.domain_attr).mr_key_size.clamp(1, 8)),
                is_on_sockets: info.is_on_sockets(),
                listener: Some(listener),
                completions,
                domain,
                notices,
                fabric,
                info,
                address,
                descriptors,
                has_poll_set,
            })
        }
    }

    /// Frees the port. Nothing may be read from the queues afterwards.
    pub fn stop_listening(&mut self) {
        self.listener = None;
    }

    /// # Safety
    /// The memory must stay mapped for as long as the provider can touch it.
    pub unsafe fn register(
        &self,
        address: usize,
        size: usize,
        writable: bool,
    ) -> Result<Registration> {
        // A write's source is only read, which needs no bit on verbs. Its older versions take
        // `FI_WRITE` for local write access, which read-only memory refuses.
        let written = if writable {
            FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_WRITE
        } else {
            0
        };
        let access = (FI_SEND | FI_REMOTE_READ | written).into();
        // Unless the provider picks keys, random ones keep a stale key from fitting a newer region.
        let key = RandomState::new().hash_one(address) & self.key_mask;
        // SAFETY: the domain is open, and the caller vouches for the memory.
        unsafe {
            let region = Fid::open(&format!("cannot register {size} bytes"), |out| {
                call!(
                    self.domain.raw(),
                    mr.reg(address as _, size, access, 0, key, 0, out, null_mut())
                )
            })?;
            let base = if self.info.has_virtual_addresses() {
                address as u64
            } else {
                0
            };
            Ok(Registration {
                descriptor: match self.is_on_sockets {
                    true => null_mut(),
                    false => (*region.raw()).mem_desc,
                },
                window: Window {
                    base,
                    size: size as u64,
                    key: (*region.raw()).key,
                },
                _region: region,
            })
        }
    }

    /// An endpoint that can [`connect`] to `destination`.
    pub fn endpoint_to(&self, destination: SocketAddr) -> Result<Fid<fid_ep>> {
        self.endpoint(&self.info.towards(self.address, destination))
    }

    /// An endpoint that takes receives. For a [`Notice::Requested`], it can [`accept`].
    pub fn endpoint(&self, info: &Info) -> Result<Fid<fid_ep>> {
        const ACTION: &str = "cannot open an endpoint";
        // SAFETY: the domain and its queues are open, and outlive their endpoints.
        unsafe {
            let endpoint = Fid::open(ACTION, |out| {
                call!(self.domain.raw(), ops.endpoint(info.raw(), out, null_mut()))
            })?;
            let (fid, both) = (endpoint.fid(), (FI_SEND | FI_RECV).into());
            check(call!(fid, ops.bind(self.notices.fid(), 0)), ACTION)?;
            check(call!(fid, ops.bind(self.completions.fid(), both)), ACTION)?;
            check(
                call!(fid, ops.control(FI_ENABLE as i32, null_mut())),
                ACTION,
            )?;
            Ok(endpoint)
        }
    }

    /// Turns down a [`Notice::Requested`] for which no endpoint was opened.
    pub fn reject(&self, request: Info, data: &[u8]) {
        if let Some(listener) = &self.listener {
            // SAFETY: the request is this listener's, and unanswered. If the call fails, the caller
            // has gone.
            unsafe {
                call!(
                    listener.raw(),
                    cm.reject((*request.raw()).handle, data.as_ptr().cast(), data.len())
                )
            };
        }
    }

    pub fn next_notice(&self) -> Option<Notice> {
        #[repr(C)]
        struct Entry(*mut fid, *mut fi_info, [u8; EVENT_DATA]);
        let mut entry = Entry(null_mut(), null_mut(), [0; EVENT_DATA]);
        let mut event = 0;
        loop {
            // SAFETY: the queue is open, and `Entry` is an `fi_eq_cm_entry` with room for its data.
            let read = unsafe {
                // When a handshake's socket ends, the socket providers report whatever `errno`
                // holds. An old `EAGAIN` would have them wait on that socket for ever.
                *libc::__errno_location() = 0;
                call!(
                    self.notices.raw(),
                    ops.read(&mut event, (&raw mut entry).cast(), size_of::<Entry>(), 0)
                )
            };
            if read == ERROR_WAITS {
                return self.failed_notice();
            }
            let length = usize::try_from(read)
                .ok()?
                .saturating_sub(size_of::<fi_eq_cm_entry>());
            let data = entry.2[..length.min(EVENT_DATA)].to_vec();
            return Some(match event {
                // SAFETY: a request's entry is the reader's to free.
                FI_CONNREQ => Notice::Requested(unsafe { Info::adopt(entry.1) }, data),
                FI_CONNECTED => Notice::Connected(entry.0, data),
                FI_SHUTDOWN => Notice::Ended(entry.0, FI_ECONNRESET, Vec::new()),
                _ => continue,
            });
        }
    }

    fn failed_notice(&self) -> Option<Notice> {
        let mut entry = fi_eq_err_entry::default();
        // SAFETY: the queue is open. The data that it points the entry to lasts until the next read.
        unsafe {
            if call!(self.notices.raw(), ops.readerr(&mut entry, 0)) <= 0 {
                return None;
            }
            let data =
                std::ptr::slice_from_raw_parts(entry.err_data.cast::<u8>(), entry.err_data_size);
            let data = data.as_ref().unwrap_or_default().to_vec();
            Some(Notice::Ended(entry.fid, entry.err.unsigned_abs(), data))
        }
    }

    /// Drives the provider's transfers, and takes what has ended.
    #[inline]
    pub fn next_batch<'a>(
        &self,
        room: &'a mut [MaybeUninit<fi_cq_data_entry>],
    ) -> Option<Batch<'a>> {
        let queue = self.completions.raw();
        // SAFETY: the queue is open and has this format. It fills as many entries as it says.
        unsafe {
            match call!(queue, ops.read(room.as_mut_ptr().cast(), room.len())) {
                count @ 1.. => Some(Batch::Done(std::slice::from_raw_parts(
                    room.as_ptr().cast(),
                    count as usize,
                ))),
                ERROR_WAITS => {
                    let mut entry = fi_cq_err_entry::default();
                    (call!(queue, ops.readerr(&mut entry, 0)) > 0).then_some(Batch::Failed(entry))
                }
                _ => None,
            }
        }
    }

    /// Arms the descriptors. False if the provider has something to do first.
    pub fn may_sleep(&self) -> bool {
        let mut queues = [self.notices.fid(), self.completions.fid()];
        // SAFETY: both queues are open, and of this fabric.
        unsafe { call!(self.fabric.raw(), ops.trywait(queues.as_mut_ptr(), 2)) == 0 }
    }

    /// What becomes ready when a queue needs attention, once [`Domain::may_sleep`] has agreed.
    pub fn interests(&self) -> Vec<Interest> {
        let mut all = self.descriptors.clone();
        if self.has_poll_set {
            let mut set = fi_wait_pollfd::default();
            let mut room = Vec::<libc::pollfd>::new();
            // SAFETY: the queue is open. It fills the room if that is enough, and says what it needs.
            while unsafe {
                call!(
                    self.completions.fid(),
                    ops.control(FI_GETWAIT as i32, (&raw mut set).cast())
                )
            } == -(FI_ETOOSMALL as i32)
            {
                room.resize(
                    set.nfds,
                    libc::pollfd {
                        fd: -1,
                        events: 0,
                        revents: 0,
                    },
                );
                set.fd = room.as_mut_ptr().cast();
            }
            // The first only wakes the provider's own blocking calls, and nothing else clears it.
            let open = room.iter().skip(1).filter(|entry| entry.fd >= 0);
            all.extend(open.map(|entry| (entry.fd, entry.events)));
        }
        all
    }
}

/// # Safety
/// The queue must be open, with `FI_WAIT_FD`.
unsafe fn descriptor(queue: *mut fid) -> Result<Interest> {
    let mut fd = -1;
    // SAFETY: such a queue stores one descriptor.
    let result = unsafe { call!(queue, ops.control(FI_GETWAIT as i32, (&raw mut fd).cast())) };
    check(result, "cannot wait on a queue").map(|()| (fd, libc::POLLIN))
}

pub fn connect(endpoint: &Fid<fid_ep>, destination: SocketAddr, data: &[u8]) -> Result<()> {
    let name = SockAddr::from(destination);
    // SAFETY: the endpoint is new, and the provider copies the address and the data.
    let result = unsafe {
        call!(
            endpoint.raw(),
            cm.connect(name.as_ptr().cast(), data.as_ptr().cast(), data.len())
        )
    };
    check(result, "cannot connect")
}

pub fn accept(endpoint: &Fid<fid_ep>, data: &[u8]) -> Result<()> {
    // SAFETY: the endpoint was opened for a request, and the provider copies the data.
    let result = unsafe { call!(endpoint.raw(), cm.accept(data.as_ptr().cast(), data.len())) };
    check(result, "cannot accept")
}

/// The IP address and port that `query`, which is `fi_getname` or `fi_getpeer`, stores.
pub fn name(query: impl FnOnce(*mut std::ffi::c_void, *mut usize) -> i32) -> Option<SocketAddr> {
    // SAFETY: the query is told how much room there is, and the length is kept within it.
    let stored = unsafe {
        SockAddr::try_init(|storage, room| {
            let mut length = *room as usize;
            let result = query(storage.cast(), &mut length);
            *room = (*room).min(length as _);
            Ok(result)
        })
    };
    stored
        .ok()
        .filter(|(result, _)| *result == 0)?
        .1
        .as_socket()
}
