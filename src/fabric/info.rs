//! Asks libfabric what its providers offer, and picks the one that was requested.

use super::library::{API_VERSION, api, check, error, string};
use super::sys::*;
use crate::{Error, Result};
use socket2::SockAddr;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr::{NonNull, null, null_mut};

/// The registration mode from before there were bits. It stands for all of verbs' rules.
const MR_BASIC: u32 = 1;

/// What to open.
pub struct Request {
    pub provider: String,
    pub domain: String,
    pub address: SocketAddr,
    /// Makes a software provider use virtual addresses and its own keys, as hardware does.
    pub basic_registration: bool,
}

/// Owns a list of `fi_info`, and stands for the first.
pub struct Info(NonNull<fi_info>);

impl Info {
    /// # Safety
    /// `list` must come from libfabric, with all of its attributes, and have no other owner.
    pub unsafe fn adopt(list: *mut fi_info) -> Self {
        Self(NonNull::new(list).expect("libfabric has memory for an fi_info"))
    }

    /// Copies one entry; null gives an empty one.
    ///
    /// # Safety
    /// `entry` must be null or valid.
    unsafe fn copy_of(entry: *const fi_info) -> Self {
        // SAFETY: the caller vouches for the entry, and the copy is new.
        unsafe { Self::adopt((api().fi_dupinfo)(entry)) }
    }

    pub fn raw(&self) -> *mut fi_info {
        self.0.as_ptr()
    }

    /// The provider's name and the domain's.
    fn names(&self) -> (String, String) {
        // SAFETY: an entry has its attributes, whose names are null or C strings.
        unsafe {
            let info = self.0.as_ref();
            (
                string((*info.fabric_attr).prov_name),
                string((*info.domain_attr).name),
            )
        }
    }

    /// Whether a peer names a place in a region by its address rather than by its offset.
    pub fn has_virtual_addresses(&self) -> bool {
        // SAFETY: an entry has its attributes.
        let mode = unsafe { (*self.0.as_ref().domain_attr).mr_mode } as u32;
        mode == MR_BASIC || mode & FI_MR_VIRT_ADDR != 0
    }

    /// Whether each endpoint is one TCP socket. Such a provider carries 64 bits of data with a send
    /// or a write, and needs no registration of local memory.
    pub fn is_on_sockets(&self) -> bool {
        matches!(&*self.names().0, "tcp" | "net")
    }

    /// Whether the provider watches its sockets in the way that its completion queue is waited on.
    /// With epoll, every packet then pays for a wake-up. From 1.18, `tcp` uses epoll regardless.
    pub fn is_faster_with_poll(&self) -> bool {
        // SAFETY: the call has no preconditions.
        let version = unsafe { (api().fi_version)() };
        self.names().0 == "tcp" && (1 << 16 | 10..1 << 16 | 18).contains(&version)
    }

    /// A copy for an endpoint that connects from `source`, on any port, to `destination`.
    pub fn towards(&self, mut source: SocketAddr, destination: SocketAddr) -> Self {
        source.set_port(0);
        // SAFETY: the entry is valid, and the copy is ours to change.
        unsafe {
            let copy = Self::copy_of(self.raw());
            let info = &mut *copy.raw();
            info.handle = null_mut();
            replace(&mut info.src_addr, &mut info.src_addrlen, source);
            replace(&mut info.dest_addr, &mut info.dest_addrlen, destination);
            copy
        }
    }

    /// Finds the requested entry, or says what could be requested instead.
    pub fn find(request: &Request) -> Result<Self> {
        let Request {
            provider,
            domain,
            address,
            ..
        } = request;
        let usable = usable()?;
        let refusal = |what: String| {
            let pairs: Vec<_> = usable.iter().map(|(p, d)| format!("{p} on {d}")).collect();
            let pairs = if pairs.is_empty() {
                "none".into()
            } else {
                pairs.join(", ")
            };
            error(
                FI_ENODATA,
                format!("{what}. Usable providers and domains: {pairs}"),
            )
        };
        let wanted = usable
            .iter()
            .find(|(p, d)| p.eq_ignore_ascii_case(provider) && d.eq_ignore_ascii_case(domain))
            .ok_or_else(|| {
                refusal(format!(
                    "libfabric has no usable provider '{provider}' on domain '{domain}'"
                ))
            })?;
        check_depths(&wanted.0)?;
        // The socket providers name no interface for an address such as 127.0.0.2.
        let fits = |names: (String, String)| {
            names == *wanted || (names.0 == wanted.0 && !usable.contains(&names))
        };
        offers(Some(request))?
            .into_iter()
            .find(|info| fits(info.names()))
            .ok_or_else(|| {
                refusal(format!(
                    "this member's address {} is not on domain '{domain}' of provider '{provider}'",
                    address.ip()
                ))
            })
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list came from libfabric, and this is its only owner.
        unsafe { (api().fi_freeinfo)(self.raw()) };
    }
}

/// libfabric would read `1k` as 1 and a word as 0, without a complaint.
fn check_depths(provider: &str) -> Result<()> {
    for queue in ["TX", "RX"] {
        let name = format!("FI_{}_{queue}_SIZE", provider.to_uppercase());
        if let Ok(text) = std::env::var(&name)
            && !matches!(text.trim().parse(), Ok(1..=i32::MAX))
        {
            return Err(Error::argument(format!(
                "{name}={text:?} must be a plain number above 0, such as 1024"
            )));
        }
    }
    Ok(())
}

/// The pairs of provider and domain that can do all that Pinion needs, best first.
pub fn usable() -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for names in offers(None)?.iter().map(Info::names) {
        // The sockets provider has no descriptor to sleep on unless it runs a thread of its own.
        if names.0 != "sockets" && !pairs.contains(&names) {
            pairs.push(names);
        }
    }
    Ok(pairs)
}

fn offers(request: Option<&Request>) -> Result<Vec<Info>> {
    let hints = hints(request);
    let mut first = null_mut();
    // SAFETY: the hints are valid, and the result goes to a live local.
    let result =
        unsafe { (api().fi_getinfo)(API_VERSION, null(), null(), 0, hints.raw(), &mut first) };
    if result == -(FI_ENODATA as i32) {
        return Ok(Vec::new());
    }
    check(result, "cannot list libfabric's providers")?;
    // SAFETY: the list is new, and lives until its entries have been copied.
    unsafe {
        let list = Info::adopt(first);
        let entries =
            std::iter::successors(Some(list.0), |entry| NonNull::new(entry.as_ref().next));
        Ok(entries.map(|entry| Info::copy_of(entry.as_ptr())).collect())
    }
}

/// Claims only the modes that Pinion obeys. A provider that needs another is not offered.
fn hints(request: Option<&Request>) -> Info {
    // SAFETY: an empty entry has all of its attributes, and is ours to fill.
    unsafe {
        let hints = Info::copy_of(null());
        let info = &mut *hints.raw();
        let directions = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        info.caps = (FI_MSG | FI_RMA | directions).into();
        info.mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
        (*info.ep_attr).type_ = FI_EP_MSG;
        let order = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAW | FI_ORDER_RAW | FI_ORDER_RAS;
        (*info.tx_attr).msg_order = order.into();
        (*info.rx_attr).msg_order = order.into();
        let domain = &mut *info.domain_attr;
        domain.threading = FI_THREAD_DOMAIN;
        domain.data_progress = FI_PROGRESS_MANUAL;
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.cq_data_size = size_of::<u32>();
        domain.mr_mode = match request {
            Some(request) if request.basic_registration => MR_BASIC,
            _ => FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
        } as i32;
        if let Some(&Request { address, .. }) = request {
            info.addr_format = if address.is_ipv4() {
                FI_SOCKADDR_IN
            } else {
                FI_SOCKADDR_IN6
            };
            replace(&mut info.src_addr, &mut info.src_addrlen, address);
        }
        hints
    }
}

/// # Safety
/// `field` must be null or from `malloc`, as the addresses in an `fi_info` are.
unsafe fn replace(field: &mut *mut c_void, length: &mut usize, address: SocketAddr) {
    let address = SockAddr::from(address);
    *length = address.len() as usize;
    // SAFETY: the caller vouches for the old block, and the new one has room for the address.
    unsafe {
        *field = libc::realloc(*field, *length);
        assert!(!field.is_null(), "no memory for an address");
        field.copy_from_nonoverlapping(address.as_ptr().cast(), *length);
    }
}
