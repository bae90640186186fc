//! A UCX context, and the pinned pools that are registered with it.

use super::api::{Zeroed, api, fields, printed};
use super::config::{Config, Settings};
use super::text::transports_in;
use super::{Library, log, status};
use crate::memory::Span;
use crate::{Error, Result, cuda};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use ucx1_sys::*;

/// The bits of `ucp_feature`.
pub mod feature {
    use ucx1_sys::ucp_feature;

    pub const TAG: u32 = ucp_feature::UCP_FEATURE_TAG.0;
    pub const RMA: u32 = ucp_feature::UCP_FEATURE_RMA.0;
    pub const WAKEUP: u32 = ucp_feature::UCP_FEATURE_WAKEUP.0;
    pub const STREAM: u32 = ucp_feature::UCP_FEATURE_STREAM.0;
    pub const AM: u32 = ucp_feature::UCP_FEATURE_AM.0;
    pub const DEFAULT: u32 = TAG | RMA | WAKEUP | STREAM | AM;
}

/// Shared by its workers and memory handles, and cleaned up after the last of them.
pub struct Context {
    pub(super) raw: ucp_context_h,
    pub(super) library: &'static Library,
    pub features: u32,
    pub config: BTreeMap<String, String>,
    /// Whether UCX can move device memory.
    pub has_cuda: bool,
    /// By region; null where UCX refused.
    pools: Mutex<BTreeMap<u64, ucp_mem_h>>,
}

// SAFETY: the context is made for sharing between threads, and so are its registrations.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(library: &'static Library, settings: &Settings, features: u32) -> Result<Arc<Self>> {
        log::checking_settings(|| Self::open(library, settings, features))
    }

    fn open(library: &'static Library, settings: &Settings, features: u32) -> Result<Arc<Self>> {
        let config = Config::new(library, settings)?;
        let values = config.values();
        if values.get("UNIFIED_MODE").is_some_and(|value| value == "y") {
            return Err(Error::argument(
                "UNIFIED_MODE is not supported: its addresses cannot be checked",
            ));
        }
        let features = features | feature::WAKEUP;
        let params = ucp_params_t {
            field_mask: fields!(ucp_params_field: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED),
            // Closing an endpoint takes active messages of its own, and watching a sender takes a stream.
            features: (features | feature::AM | feature::STREAM).into(),
            mt_workers_shared: 1,
            ..Zeroed::zeroed()
        };
        let mut raw = std::ptr::null_mut();
        let mut attributes = ucp_context_attr_t {
            field_mask: fields!(ucp_context_attr_field: UCP_ATTR_FIELD_MEMORY_TYPES),
            ..Zeroed::zeroed()
        };
        // SAFETY: the pointers are to live values, and the context is queried only if it exists.
        unsafe {
            let result = (api().ucp_init_version)(
                UCP_API_MAJOR,
                UCP_API_MINOR,
                &params,
                config.raw,
                &mut raw,
            );
            let [transports, devices] =
                ["TLS", "NET_DEVICES"].map(|key| values.get(key).map_or("", String::as_str));
            status::check(
                result,
                format_args!("cannot start UCX with TLS={transports} and NET_DEVICES={devices}"),
            )?;
            (api().ucp_context_query)(raw, &mut attributes);
        }
        let has_cuda =
            attributes.memory_types & (1 << ucs_memory_type::UCS_MEMORY_TYPE_CUDA as u32) != 0;
        Ok(Arc::new(Self {
            raw,
            library,
            features,
            config: values,
            has_cuda,
            pools: Mutex::default(),
        }))
    }

    /// UCX's description of its memory domains and resources.
    pub fn info(&self) -> String {
        // SAFETY: the context is alive.
        printed(|stream| unsafe { (api().ucp_context_print_info)(self.raw, stream) })
    }

    pub fn transports(&self) -> Vec<String> {
        transports_in(&self.info(), "resource")
    }

    /// Refuses an address off this host's loopback, unless a network has been opened. It also
    /// refuses one of the other IP version, with which UCX's TCP transport would overrun its heap.
    pub(super) fn allow(&self, address: IpAddr) -> Result<()> {
        let ipv6 = self
            .config
            .get("TCP_AF_PRIO")
            .is_some_and(|families| families.starts_with("inet6"));
        if address.is_ipv6() != ipv6 {
            return Err(Error::argument(format!(
                "this context speaks IPv{}, so it cannot use {address}: the address given to \
                 Context.builder().network(...) chooses the version",
                if ipv6 { 6 } else { 4 }
            )));
        }
        if address.to_canonical().is_loopback()
            || self
                .config
                .get("NET_DEVICES")
                .is_none_or(|devices| devices != "lo")
        {
            return Ok(());
        }
        Err(Error::argument(format!(
            "{address} is not a loopback address, and this context has opened no network: \
             use Context.builder().network(...) or set UCX_NET_DEVICES"
        )))
    }

    /// Registers host or device memory. With no address, UCX allocates it.
    pub(super) fn map(
        &self,
        address: Option<usize>,
        length: usize,
        device: bool,
    ) -> Result<ucp_mem_h> {
        self.map_as(address, length, self.memory_type(device)?)
    }

    pub(super) fn map_as(
        &self,
        address: Option<usize>,
        length: usize,
        memory_type: ucs_memory_type,
    ) -> Result<ucp_mem_h> {
        let params = ucp_mem_map_params_t {
            field_mask: fields!(ucp_mem_map_params_field: UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE),
            address: address.unwrap_or(0) as _,
            length: length as _,
            flags: if address.is_some() {
                0
            } else {
                UCP_MEM_MAP_ALLOCATE as _
            },
            prot: 0,
            memory_type,
        };
        let mut handle = std::ptr::null_mut();
        // SAFETY: the pointers are to live locals; registering touches no contents.
        let mut map = || unsafe { (api().ucp_mem_map)(self.raw, &params, &mut handle) };
        let result = match memory_type {
            // Given a context, UCX would pin it for CUDA. That fails for ranges that overlap, breaks
            // copies that cross the range's end, and is not undone on a thread without a context.
            ucs_memory_type::UCS_MEMORY_TYPE_HOST => cuda::without_context(map)?,
            _ => map(),
        };
        status::check(
            result,
            format_args!("cannot register {length} bytes with UCX"),
        )
        .map(|()| handle)
    }

    /// # Safety
    /// `handle` must come from [`map`](Self::map), and be of no further use.
    pub(super) unsafe fn unmap(&self, handle: ucp_mem_h) {
        if !handle.is_null() {
            // SAFETY: the caller vouches for it.
            unsafe { (api().ucp_mem_unmap)(self.raw, handle) };
        }
    }

    #[inline]
    pub(super) fn memory_type(&self, device: bool) -> Result<ucs_memory_type> {
        match (device, self.has_cuda) {
            (false, _) => Ok(ucs_memory_type::UCS_MEMORY_TYPE_HOST),
            (true, true) => Ok(ucs_memory_type::UCS_MEMORY_TYPE_CUDA),
            (true, false) => Err(status::error(
                status::UNSUPPORTED,
                "this context cannot move device memory: its UCX lacks CUDA support, or TLS leaves out cuda_copy",
            )),
        }
    }

    /// The registration of the whole pinned pool that `span` lies in, made at its first use. Null
    /// for other memory, which UCX registers by itself.
    pub(super) fn registration(self: &Arc<Self>, span: &Span) -> ucp_mem_h {
        let Some(region) = span.region().filter(|_| self.library.is_at_least(15)) else {
            return std::ptr::null_mut();
        };
        let id = region.id();
        *self.pools.lock().entry(id).or_insert_with(|| {
            let context = Arc::downgrade(self);
            region.on_release(move || {
                let Some(context) = context.upgrade() else {
                    return;
                };
                let handle = context.pools.lock().remove(&id);
                // SAFETY: a transfer holds its region, so none is using the registration.
                unsafe { context.unmap(handle.unwrap_or_default()) };
            });
            self.map(Some(region.address()), region.len(), false)
                .unwrap_or_else(|error| {
                    tracing::warn!("the pinned pool will be registered piece by piece: {error}");
                    std::ptr::null_mut()
                })
        })
    }

    /// How many pinned pools are registered now.
    pub fn registered_pools(&self) -> usize {
        self.pools
            .lock()
            .values()
            .filter(|handle| !handle.is_null())
            .count()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: workers and memory handles hold the context, so all of them are gone.
        unsafe {
            for handle in std::mem::take(self.pools.get_mut()).into_values() {
                self.unmap(handle);
            }
            (api().ucp_cleanup)(self.raw);
        }
    }
}
