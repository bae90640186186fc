//! Chooses and opens the one UCX of this process.

use super::api::{API, Api, api};
use super::{log, repairs, status};
use crate::transport::loading;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::ffi::CString;
use std::path::Path;
use std::sync::OnceLock;

const NAME: &str = "libucp.so.0";
const OLDEST: (u32, u32) = (1, 12);

static LOADED: OnceLock<Library> = OnceLock::new();

/// Where a UCX came from. The numbers are shared with `dev.pinion.ucx.Ucx.Source`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Process = 0,
    Home = 1,
    System = 2,
    Bundled = 3,
}

/// The UCX that is in use. It stays loaded until the process ends.
#[derive(Debug)]
pub struct Library {
    pub version: (u32, u32, u32),
    pub path: String,
    pub source: Source,
    /// Whether it is the build that `repairs` knows.
    pub repaired: bool,
}

impl Library {
    /// Takes the first of: the process's own, the one under `home`, and the system's on a machine
    /// with RDMA devices. `None` means that it falls to [`Library::bundled`].
    pub fn find(home: Option<&Path>) -> Result<Option<&'static Self>> {
        if let Some(loaded) = LOADED.get() {
            return Ok(Some(loaded));
        }
        if let Some(library) = loading::already_open(NAME) {
            return Self::adopt(library, Source::Process).map(Some);
        }
        if let Some(home) = home {
            let folders = [
                "lib",
                "lib64",
                "lib/x86_64-linux-gnu",
                "lib/aarch64-linux-gnu",
                ".",
            ];
            let path = folders
                .iter()
                .map(|folder| home.join(folder).join(NAME))
                .find(|path| path.exists());
            let path = path.ok_or_else(|| {
                missing(format!(
                    "pinion.ucx.home is {}, which has no lib/{NAME}",
                    home.display()
                ))
            })?;
            return Self::open(&path, Source::Home).map(Some);
        }
        if has_rdma_devices() {
            match Self::open(Path::new(NAME), Source::System) {
                Ok(library) => return Ok(Some(library)),
                Err(error) => tracing::warn!("this machine's RDMA devices will go unused: {error}"),
            }
        }
        Ok(None)
    }

    pub fn bundled(prefix: &Path) -> Result<&'static Self> {
        Self::open(&prefix.join("lib").join(NAME), Source::Bundled)
    }

    fn open(path: &Path, source: Source) -> Result<&'static Self> {
        let mut variables = vec![("UCX_DEBUG_SIGNO", "0"), ("UCX_ERROR_SIGNALS", "")];
        if std::env::var_os("UCX_MEMTYPE_CACHE").is_none() {
            // The cache misses memory from CUDA's pools, and takes it for the host's.
            variables.push(("UCX_MEMTYPE_CACHE", "n"));
        }
        if source == Source::Bundled && std::env::var_os("UCX_MEM_EVENTS").is_none() {
            // The events serve only the cache of registrations, which is off. To get them, UCX
            // patches eight functions of the C library, and with threads waits 50 ms at each.
            variables.push(("UCX_MEM_EVENTS", "n"));
        }
        let open = |path: &Path| {
            // SAFETY: with these variables, UCX's constructors leave the signal handlers alone.
            unsafe { loading::open(path.as_os_str(), &variables) }
                .map_err(|cause| missing(format!("cannot load UCX: {cause}")))
        };
        if source == Source::Home {
            // A moved installation cannot find its own parts, but the loader reuses open ones.
            // Where libucm cannot be opened alone, libucs either finds it or fails.
            let libucm = path.with_file_name("libucm.so.0");
            // SAFETY: libucm calls into libucs, but not from its constructors.
            let _ = unsafe { loading::open_lazily(libucm.as_os_str(), &variables) };
            // Going on after a failure would mix in the system's parts, which ends the process.
            for part in ["libucs.so.0", "libuct.so.0"] {
                open(&path.with_file_name(part))?;
            }
        }
        Self::adopt(open(path)?, source)
    }

    fn adopt(library: libloading::Library, source: Source) -> Result<&'static Self> {
        static ADOPTING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = ADOPTING.lock();
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let library = &std::mem::ManuallyDrop::new(library);
        // SAFETY: the declarations follow ucp.h, and the library is never closed.
        let resolved = unsafe { Api::resolve(library) };
        let too_old = |what: String| missing(format!("{what}; Pinion needs UCX 1.12 or later"));
        let resolved =
            resolved.map_err(|function| too_old(format!("this UCX lacks {function}")))?;
        let path = loading::path_of(resolved.ucp_get_version as usize).unwrap_or_default();
        let mut version = (0, 0, 0);
        // SAFETY: the pointers are to live locals.
        unsafe { (resolved.ucp_get_version)(&mut version.0, &mut version.1, &mut version.2) };
        if (version.0, version.1) < OLDEST {
            return Err(too_old(format!(
                "{path} is UCX {}.{}",
                version.0, version.1
            )));
        }
        let resolved = API.get_or_init(|| resolved);
        // A UCX that someone else loaded keeps their logging, and so does one told to use a file.
        if source != Source::Process && std::env::var_os("UCX_LOG_FILE").is_none() {
            // SAFETY: the handler has UCX's type, and Pinion's library is never unloaded.
            unsafe { (resolved.ucs_log_push_handler)(log::forward) };
        }
        // SAFETY: it is libucp, and neither it nor Pinion's library is ever unloaded.
        let repaired = unsafe { repairs::apply(library) };
        tracing::debug!(
            "using UCX {}.{}.{} from {path}; repaired: {repaired}",
            version.0,
            version.1,
            version.2
        );
        Ok(LOADED.get_or_init(|| Self {
            version,
            path,
            source,
            repaired,
        }))
    }

    /// Whether this is UCX 1.`minor` or later.
    pub fn is_at_least(&self, minor: u32) -> bool {
        (self.version.0, self.version.1) >= (1, minor)
    }

    /// Sets the level of UCX's own messages, by one of the names that `UCX_LOG_LEVEL` takes.
    pub fn set_log_level(&self, level: &str) -> Result<()> {
        let name = CString::new(level)
            .map_err(|_| Error::argument("the log level contains a zero byte"))?;
        // SAFETY: both are C strings.
        let result =
            unsafe { (api().ucs_global_opts_set_value)(c"LOG_LEVEL".as_ptr(), name.as_ptr()) };
        status::check(result, format_args!("cannot set the log level to {level}"))
    }
}

pub(super) fn has_rdma_devices() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

fn missing(message: String) -> Error {
    status::error(status::UNSUPPORTED, message)
}
