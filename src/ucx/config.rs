//! UCX's settings: Pinion's defaults, under whatever the user has set.

use super::api::{api, printed};
use super::library::{Source, has_rdma_devices};
use super::text::{assignment, keys_in, normalize};
use super::{Library, status};
use crate::{Error, Result, cuda};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::{Path, PathBuf};
use ucx1_sys::{ucp_config_t, ucs_config_print_flags_t};

/// What the user asks of a context.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// UCX's keys and their values. Letter case, outer spaces and a `UCX_` prefix do not matter.
    pub entries: Vec<(String, String)>,
    /// The network interfaces to open. With none, only loopback is.
    pub interfaces: Vec<String>,
    /// Whether TCP uses the interfaces' IPv6 addresses, and not their IPv4 ones.
    pub ipv6: bool,
}

/// A key, its value, the first minor version of UCX to have it, and the other keys that set it.
type Preset = (&'static str, &'static str, u32, &'static [&'static str]);

const DEFAULTS: &[Preset] = &[
    // Without it, failure detection moves same-host traffic to TCP.
    (
        "MM_ERROR_HANDLING",
        "y",
        12,
        &["SYSV_ERROR_HANDLING", "POSIX_ERROR_HANDLING"],
    ),
    ("KEEPALIVE_INTERVAL", "1s", 12, &[]),
    // A receive that has part of an eager message never ends if the sender dies.
    ("RNDV_THRESH", "8k", 12, &[]),
    // Never more: it would overrun the segments of a receiver on UCX's defaults.
    ("TCP_TX_SEG_SIZE", "64k", 12, &["TCP_RX_SEG_SIZE"]),
    ("TCP_CM_REUSEADDR", "y", 12, &["CM_REUSEADDR"]),
    // Without failure detection, a peer would name an endpoint by its address, even once it is freed.
    ("PROTO_INDIRECT_ID", "on", 12, &[]),
];

/// UCX counts a put over TCP as offloaded, and so would prefer it to shared memory, which is fifty
/// times faster.
const WITHOUT_RDMA_DEFAULTS: &[Preset] = &[("PREFER_OFFLOAD", "n", 16, &[])];

/// Memory from CUDA's pools cannot be shared between processes, so it is staged through device
/// fragments that can.
const CUDA_DEFAULTS: &[Preset] = &[
    ("RNDV_PIPELINE_ERROR_HANDLING", "y", 19, &[]),
    ("RNDV_FRAG_MEM_TYPES", "cuda", 19, &[]),
    ("CUDA_COPY_ASYNC_MEM_TYPE", "cuda", 19, &[]),
];

/// To learn whether an RDMA device could use it, UCX exports each device buffer that it is given, two
/// or three times. That takes ten times as long as the rest of a short message.
const CUDA_WITHOUT_RDMA_DEFAULTS: &[Preset] = &[("CUDA_COPY_DMABUF", "n", 19, &[])];

/// Large fragments are faster, but unless UCX is repaired, the shortest message takes a whole one.
const LARGE_FRAGMENTS: &[Preset] = &[
    ("RNDV_FRAG_SIZE", "host:512K,cuda:128M", 19, &[]),
    ("RNDV_FRAG_ALLOC_COUNT", "host:128,cuda:1", 19, &[]),
];
const SMALL_FRAGMENTS: &[Preset] = &[("RNDV_FRAG_ALLOC_COUNT", "host:128,cuda:32", 19, &[])];

/// A connection by address to a silent host would block its worker until TCP gives up. Unless UCX
/// is repaired, though, it can crash when a connection that it has not waited for fails.
const REPAIRED_DEFAULTS: &[Preset] = &[("TCP_CONN_NB", "y", 22, &["CONN_NB"])];

/// The jar's UCX has no hooks on CUDA's frees, so its cache could give a peer the key to an earlier
/// buffer at the same address. Without RDMA, registering again is cheap.
const BUNDLED_DEFAULTS: &[Preset] = &[("RCACHE_ENABLE", "n", 22, &[])];

/// A `ucp_config_t`, and what has been set in it.
pub(super) struct Config {
    pub raw: *mut ucp_config_t,
    applied: BTreeMap<String, String>,
}

impl Config {
    pub fn new(library: &Library, settings: &Settings) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: both names may be null.
        let read = unsafe { (api().ucp_config_read)(std::ptr::null(), std::ptr::null(), &mut raw) };
        status::check(
            read,
            "UCX rejects a UCX_* environment variable or a ucx.conf entry",
        )?;
        let mut config = Self {
            raw,
            applied: BTreeMap::new(),
        };

        let given: BTreeMap<_, _> = settings
            .entries
            .iter()
            .map(|(key, value)| (normalize(key), value.trim()))
            .collect();
        let outside = outside_keys(library);
        let is_set = |key: &str| given.contains_key(key) || outside.iter().any(|set| set == key);

        let (has_gpu, has_rdma) = (cuda::available().is_ok(), has_rdma_devices());
        let presets = [
            (true, DEFAULTS),
            (library.repaired, REPAIRED_DEFAULTS),
            (has_gpu, CUDA_DEFAULTS),
            (has_gpu && library.repaired, LARGE_FRAGMENTS),
            (has_gpu && !library.repaired, SMALL_FRAGMENTS),
            (!has_rdma, WITHOUT_RDMA_DEFAULTS),
            (has_gpu && !has_rdma, CUDA_WITHOUT_RDMA_DEFAULTS),
            (library.source == Source::Bundled, BUNDLED_DEFAULTS),
        ];
        let applicable = presets.into_iter().filter(|(applies, _)| *applies);
        for (key, value, since, others) in applicable.flat_map(|(_, presets)| presets) {
            if library.is_at_least(*since)
                && !is_set(key)
                && !others.iter().any(|other| is_set(other))
            {
                config.suggest(library, key, value);
            }
        }
        if let Ok(families) = std::env::var("UCX_TCP_AF_PRIO") {
            config.applied.insert("TCP_AF_PRIO".into(), families);
        }
        if settings.ipv6 && library.is_at_least(13) {
            config.suggest(library, "TCP_AF_PRIO", "inet6");
            config.applied.insert("TCP_AF_PRIO".into(), "inet6".into());
        }
        if !is_set("TLS") && !may_read_other_processes() {
            tracing::info!(
                "process_vm_readv is denied, so large same-host messages take an extra copy"
            );
            config.set("TLS", "^cma")?;
        }
        if !settings.interfaces.is_empty() {
            let devices = settings
                .interfaces
                .iter()
                .flat_map(|name| devices_of(Path::new("/sys/class/net"), name));
            config.set("NET_DEVICES", &devices.collect::<Vec<_>>().join(","))?;
        } else if !is_set("NET_DEVICES") {
            config.set("NET_DEVICES", "lo")?;
        }
        for (key, value) in &given {
            config.set(key, value)?;
        }
        Ok(config)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let text = |text| {
            CString::new(text).map_err(|_| Error::argument("a UCX setting contains a zero byte"))
        };
        let (name, content) = (text(key)?, text(value)?);
        // SAFETY: the configuration is alive, and UCX copies both strings.
        let result =
            unsafe { (api().ucp_config_modify)(self.raw, name.as_ptr(), content.as_ptr()) };
        status::check(
            result,
            format_args!("UCX rejects the setting {key:?} = {value:?}"),
        )?;
        self.applied.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    /// Sets a default, which this build of UCX is free to lack.
    fn suggest(&mut self, library: &Library, key: &str, value: &str) {
        // Older releases know a transport's own keys only without its prefix.
        let key = if library.is_at_least(15) {
            key
        } else {
            key.trim_start_matches("TCP_")
        };
        if let Err(error) = self.set(key, value) {
            tracing::debug!("{error}");
        }
    }

    /// The value of each protocol setting, and of each transport setting that was made here.
    pub fn values(&self) -> BTreeMap<String, String> {
        let flags = ucs_config_print_flags_t::UCS_CONFIG_PRINT_CONFIG.0;
        // SAFETY: the configuration is alive.
        let text = printed(|stream| unsafe {
            (api().ucp_config_print)(self.raw, stream, c"".as_ptr(), flags)
        });
        let mut values = self.applied.clone();
        values.extend(
            text.lines()
                .filter_map(assignment)
                .map(|(key, value)| (key.into(), value.into())),
        );
        values
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        // SAFETY: the configuration is owned, and a context keeps no pointer into it.
        unsafe { (api().ucp_config_release)(self.raw) };
    }
}

/// The keys that the user has set in the environment or in one of UCX's files.
fn outside_keys(library: &Library) -> Vec<String> {
    let variables = std::env::vars_os()
        .filter_map(|(name, _)| Some(name.to_str()?.strip_prefix("UCX_")?.to_owned()));
    let mut keys: Vec<_> = variables.collect();
    let folders = ["HOME", "UCX_CONFIG_DIR"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    for folder in folders.chain([
        ".".into(),
        Path::new(&library.path).with_file_name("../etc/ucx"),
    ]) {
        let file = std::fs::read(folder.join("ucx.conf")).unwrap_or_default();
        keys.extend(keys_in(&file));
    }
    keys
}

/// An interface, and the ports of the RDMA device behind it.
fn devices_of(interfaces: &Path, name: &str) -> Vec<String> {
    let names = |folder: PathBuf| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
    };
    let adapters = interfaces.join(name).join("device/infiniband");
    let mut devices = vec![name.to_owned()];
    for adapter in names(adapters.clone()) {
        devices.extend(
            names(adapters.join(&adapter).join("ports")).map(|port| format!("{adapter}:{port}")),
        );
    }
    devices
}

/// UCX tests only the writing call, and a container's filter may deny either. A process that is
/// not dumpable, as after `setcap`, can read itself but cannot be read by its peers.
fn may_read_other_processes() -> bool {
    let (mut from, mut to) = (0u8, 0u8);
    let vector = |byte: &mut u8| libc::iovec {
        iov_base: (&raw mut *byte).cast(),
        iov_len: 1,
    };
    // SAFETY: each vector describes one live byte of this process.
    unsafe {
        libc::prctl(libc::PR_GET_DUMPABLE) == 1
            && libc::process_vm_readv(
                libc::getpid(),
                &vector(&mut to),
                1,
                &vector(&mut from),
                1,
                0,
            ) == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_brings_its_own_rdma_ports_and_no_others() {
        let root = std::env::temp_dir().join(format!("pinion-interfaces-{}", std::process::id()));
        for folder in [
            "eth0/device/infiniband/mlx5_0/ports/1",
            "eth1/device/infiniband/mlx5_1/ports/1",
            "docker0",
            "flannel.1",
        ] {
            std::fs::create_dir_all(root.join(folder)).unwrap();
        }
        let found = (devices_of(&root, "eth0"), devices_of(&root, "docker0"));
        std::fs::remove_dir_all(root).unwrap();
        assert_eq!(
            found,
            (
                vec!["eth0".into(), "mlx5_0:1".into()],
                vec!["docker0".into()]
            )
        );
    }
}
