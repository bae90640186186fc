//! Checks the structure of a worker address, which UCX itself would read without any bounds.

use super::Reader;
use crate::Result;
use crate::ucx::status;

pub const MAX_BYTES: usize = 1 << 20;
/// UCX's `UCP_MAX_RESOURCES`, the size of the tables that it unpacks into.
const MAX_ENTRIES: usize = 128;

const HAS_NAME: u8 = 1;
const HAS_UUID: u8 = 2;
const HAS_CLIENT_ID: u8 = 4;
const LAST: u8 = 0x80;
const EMPTY_DEVICE: u8 = 0x80;
const HAS_PATHS: u8 = 0x40;
const HAS_SYSTEM_DEVICE: u8 = 0x20;
const HAS_ENDPOINTS: u8 = 0x40;

pub fn check(address: &[u8]) -> Result<()> {
    let mut reader = Reader(address);
    let problem = match walk(&mut reader) {
        _ if address.len() > MAX_BYTES => "it is longer than 1 MiB",
        None => "it ends too early",
        Some(Err(problem)) => problem,
        // Some releases reserve a few more bytes than they fill.
        Some(Ok(())) if reader.0.len() > 8 => "more bytes follow its end",
        Some(Ok(())) => return Ok(()),
    };
    let length = address.len();
    Err(status::error(
        status::INVALID_ADDRESS,
        format!("these {length} bytes are not a UCX worker address: {problem}"),
    ))
}

/// The random id of the worker, by which UCX pairs endpoints up.
pub fn worker_id(address: &[u8]) -> Option<u64> {
    let mut reader = Reader(address);
    let (_, flags) = header(&mut reader)?.ok()?;
    reader.u64().filter(|_| flags & HAS_UUID != 0)
}

/// Whether the address is of the second version, and its flags.
fn header(reader: &mut Reader) -> Option<Result<(bool, u8), &'static str>> {
    let header = reader.u8()?;
    Some(match header & 0xf {
        0 => Ok((false, header >> 4 | HAS_UUID)),
        1 => Ok((true, reader.u8()?)),
        _ => Err("its version is unknown"),
    })
}

fn walk(reader: &mut Reader) -> Option<Result<(), &'static str>> {
    let (second_version, flags) = match header(reader)? {
        Ok(header) => header,
        Err(problem) => return Some(Err(problem)),
    };
    // The second version continues a field that is all ones in the next byte.
    let extended = |reader: &mut Reader, byte: u8, mask: u8| {
        Some(usize::from(if second_version && byte & mask == mask {
            reader.u8()?
        } else {
            byte & mask
        }))
    };
    reader.take(8 * (flags & (HAS_UUID | HAS_CLIENT_ID)).count_ones() as usize)?;
    if flags & HAS_NAME != 0 {
        let length = reader.u8()?;
        reader.take(length.into())?;
    }
    let mut entries = 0;
    for _ in 0..MAX_ENTRIES {
        let domain = reader.u8()?;
        if extended(reader, domain, if second_version { 0x7f } else { 0x1f })? >= u64::BITS as usize
        {
            return Some(Err("it names a memory domain that cannot exist"));
        }
        let device = reader.u8()?;
        let length = extended(reader, device, 0x1f)?;
        reader.take((device & (HAS_PATHS | HAS_SYSTEM_DEVICE)).count_ones() as usize + length)?;
        let mut more = domain & EMPTY_DEVICE == 0;
        while more {
            // The transport's checksum and its attributes.
            reader.take(2 + if second_version { 8 } else { 16 })?;
            let interface = reader.u8()?;
            let length = extended(reader, interface, 0x3f)?;
            reader.take(length)?;
            entries += 1;
            if interface & HAS_ENDPOINTS != 0 || entries > MAX_ENTRIES {
                return Some(Err("its list of transports is corrupt"));
            }
            more = interface & LAST == 0;
        }
        if device & LAST != 0 {
            return Some(if entries == 0 {
                Err("it has no transports")
            } else {
                Ok(())
            });
        }
    }
    Some(Err("it has too many devices"))
}
