//! A remote key, as UCXX serializes it.

use super::Reader;
use crate::Result;
use crate::ucx::status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteKey<'a> {
    /// The output of `ucp_rkey_pack`.
    pub packed: &'a [u8],
    pub base: u64,
    pub size: u64,
}

/// Ends the packed part of a key that Pinion made, after the id of its handle. UCX stops before both.
const MARK: &[u8] = b"pinion/1";

/// Appends the id of a memory handle to what UCX has packed for it.
pub fn name_handle(packed: &[u8], id: u64) -> Vec<u8> {
    [packed, &id.to_le_bytes(), MARK].concat()
}

impl<'a> RemoteKey<'a> {
    /// The id of the memory handle, if its owner is Pinion.
    pub fn handle(&self) -> Option<u64> {
        Some(u64::from_le_bytes(
            *self.packed.strip_suffix(MARK)?.last_chunk()?,
        ))
    }

    pub fn encode(&self) -> Vec<u8> {
        let length = (self.packed.len() as u64).to_le_bytes();
        let body = [
            &length,
            self.packed,
            &self.base.to_le_bytes(),
            &self.size.to_le_bytes(),
        ]
        .concat();
        [&hash(&body).to_le_bytes(), body.as_slice()].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let intact = reader.u64().is_some_and(|stored| stored == hash(reader.0));
        let problem = match Self::read(&mut reader) {
            None => "it is truncated",
            Some(_) if !intact || !reader.0.is_empty() => "its checksum or length is wrong",
            Some(key)
                if key.base.checked_add(key.size).is_none() || (key.base == 0 && key.size > 0) =>
            {
                "its address range is impossible"
            }
            Some(key) if walk(&mut Reader(key.packed)).is_none() => "UCX's part of it is corrupt",
            Some(key) => return Ok(key),
        };
        let length = bytes.len();
        Err(status::error(
            status::INVALID_PARAM,
            format!("these {length} bytes are not a remote key: {problem}"),
        ))
    }

    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let length = reader.u64()?.try_into().ok()?;
        Some(Self {
            packed: reader.take(length)?,
            base: reader.u64()?,
            size: reader.u64()?,
        })
    }
}

/// UCX's part: a map of memory domains, a memory type, and a sized key for each domain.
fn walk(reader: &mut Reader) -> Option<()> {
    // Host, CUDA and managed CUDA memory. UCX indexes its tables with this byte.
    const MEMORY_TYPES: u8 = 3;
    let domains = reader.u64()?;
    reader.u8().filter(|kind| *kind < MEMORY_TYPES)?;
    for _ in 0..domains.count_ones() {
        let length = reader.u8()?;
        reader.take(length.into())?;
    }
    Some(())
}

/// libstdc++'s hash of a string, which is MurmurHash64A with a fixed seed.
pub fn hash(bytes: &[u8]) -> u64 {
    const M: u64 = 0xc6a4_a793_5bd1_e995;
    let mix = |value: u64| value ^ (value >> 47);
    let (words, tail) = bytes.as_chunks::<8>();
    let mut hash = 0xc70f_6907 ^ (bytes.len() as u64).wrapping_mul(M);
    for word in words {
        hash =
            (hash ^ mix(u64::from_le_bytes(*word).wrapping_mul(M)).wrapping_mul(M)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        hash = (hash
            ^ tail
                .iter()
                .rfold(0, |value, byte| value << 8 | u64::from(*byte)))
        .wrapping_mul(M);
    }
    mix(mix(hash).wrapping_mul(M))
}
