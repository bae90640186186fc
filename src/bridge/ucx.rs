//! `NativeUcx`: the library, contexts, memory handles, and the checks of addresses and keys.

use super::native::{Method, natives};
use crate::Result;
use crate::handle::{Handle, Table};
use crate::memory::buffer::{BUFFERS, Buffer, Owner};
use crate::memory::{self, Span};
use crate::ucx::{Context, Library, MemoryHandle, Settings, status, wire};
use std::path::Path;
use std::sync::Arc;

pub(super) static CONTEXTS: Table<Arc<Context>> = Table::new("context");
static MEMORY: Table<Arc<MemoryHandle>> = Table::new("memory handle");

pub fn methods() -> Vec<Method> {
    natives![
        find,
        load_bundled,
        set_log_level,
        create_context,
        config,
        info,
        transports,
        has_cuda,
        registered_pools,
        close_context,
        register,
        allocate,
        memory_address,
        memory_buffer,
        key,
        close_memory,
        check_address,
        check_key,
        allocate_message,
    ]
}

fn describe(library: &Library) -> Vec<String> {
    let (major, minor, patch) = library.version;
    vec![
        format!("{major}.{minor}.{patch}"),
        library.path.clone(),
        (library.source as u8).to_string(),
    ]
}

/// The version, path and source; null if it falls to the bundled UCX.
fn find(home: Option<String>) -> Result<Option<Vec<String>>> {
    Ok(Library::find(home.as_deref().map(Path::new))?.map(describe))
}

fn load_bundled(prefix: String) -> Result<Vec<String>> {
    Library::bundled(Path::new(&prefix)).map(describe)
}

fn library() -> Result<&'static Library> {
    Library::find(None)?.ok_or_else(|| status::error(status::UNSUPPORTED, "UCX is not loaded"))
}

fn set_log_level(level: String) -> Result<()> {
    library()?.set_log_level(&level)
}

fn create_context(
    keys: Vec<String>,
    values: Vec<String>,
    interfaces: Vec<String>,
    ipv6: bool,
    features: i32,
) -> Result<Handle> {
    let settings = Settings {
        entries: keys.into_iter().zip(values).collect(),
        interfaces,
        ipv6,
    };
    Ok(CONTEXTS.insert(Context::new(library()?, &settings, features as u32)?))
}

/// Keys and values in turn.
fn config(context: Handle) -> Result<Vec<String>> {
    Ok(CONTEXTS
        .get(context)?
        .config
        .iter()
        .flat_map(|(key, value)| [key.clone(), value.clone()])
        .collect())
}

fn info(context: Handle) -> Result<String> {
    Ok(CONTEXTS.get(context)?.info())
}

fn transports(context: Handle) -> Result<Vec<String>> {
    Ok(CONTEXTS.get(context)?.transports())
}

fn has_cuda(context: Handle) -> Result<bool> {
    Ok(CONTEXTS.get(context)?.has_cuda)
}

fn registered_pools(context: Handle) -> Result<i32> {
    Ok(CONTEXTS.get(context)?.registered_pools() as i32)
}

fn close_context(context: Handle) -> Result<()> {
    CONTEXTS.remove(context).map(drop)
}

fn register(context: Handle, buffer: Handle, offset: usize, length: usize) -> Result<Handle> {
    let memory =
        MemoryHandle::register(&*CONTEXTS.get(context)?, Span::new(buffer, offset, length)?)?;
    Ok(MEMORY.insert(memory))
}

fn allocate(context: Handle, length: usize) -> Result<Handle> {
    Ok(MEMORY.insert(MemoryHandle::allocate(&*CONTEXTS.get(context)?, length)?))
}

fn memory_address(memory: Handle) -> Result<usize> {
    Ok(MEMORY.get(memory)?.address)
}

/// A host buffer over memory that UCX allocated, which holds that memory.
fn memory_buffer(memory: Handle) -> Result<Handle> {
    let memory = Arc::clone(&*MEMORY.get(memory)?);
    Ok(BUFFERS.insert(Buffer::new(
        memory.address,
        memory.length,
        Owner::Held(memory),
    )))
}

fn key(memory: Handle) -> Result<Vec<u8>> {
    MEMORY.get(memory)?.key()
}

/// The id that workers must recall, or 0.
fn close_memory(memory: Handle) -> Result<u64> {
    Ok(MEMORY.remove(memory)?.close().unwrap_or(0))
}

fn check_address(address: Vec<u8>) -> Result<()> {
    wire::address::check(&address)
}

/// The base address and the size.
fn check_key(key: Vec<u8>) -> Result<Vec<i64>> {
    wire::key::RemoteKey::decode(&key).map(|key| vec![key.base as i64, key.size as i64])
}

fn allocate_message(length: usize, device: bool) -> Result<Handle> {
    if device {
        memory::device::allocate(Handle::NONE, length, Handle::NONE)
    } else {
        memory::allocate_message(length)
    }
}
