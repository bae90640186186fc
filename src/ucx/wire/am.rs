//! The header of a UCXX active message.

use super::Reader;
use crate::ucx::status;
use crate::{Error, Result};

/// The one UCP message id that UCXX uses.
pub const ID: u32 = 0;
/// A host message with no callback and no user header.
pub const PLAIN: &[u8] = &[0; 14];
/// A longer user header could overrun a transport's segment, which is fatal in UCX.
pub const MAX_USER_HEADER: usize = 4096;
const OWNER_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header<'a> {
    /// Whether the payload left from device memory.
    pub device: bool,
    /// The owner and id of the receiver's callback.
    pub callback: Option<(&'a [u8], u64)>,
    /// Whether a receiver without that kind of memory must fail, rather than use host memory.
    pub strict: bool,
    pub user: &'a [u8],
}

impl<'a> Header<'a> {
    pub fn encode(&self) -> Result<Vec<u8>> {
        if self.user.len() > MAX_USER_HEADER {
            let length = self.user.len();
            return Err(Error::argument(format!(
                "the header has {length} bytes; the limit is {MAX_USER_HEADER}"
            )));
        }
        let mut bytes = Vec::with_capacity(86 + self.user.len());
        bytes.extend(u32::from(self.device).to_le_bytes());
        bytes.push(self.callback.is_some().into());
        if let Some((owner, id)) = self.callback {
            if owner.len() >= OWNER_BYTES || owner.contains(&0) {
                return Err(Error::argument(
                    "a callback's owner must be at most 63 bytes, none of them zero",
                ));
            }
            bytes.extend(owner);
            bytes.resize(bytes.len() + OWNER_BYTES - owner.len(), 0);
            bytes.extend(id.to_le_bytes());
        }
        bytes.push(self.strict.into());
        bytes.extend((self.user.len() as u64).to_le_bytes());
        bytes.extend(self.user);
        Ok(bytes)
    }

    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        Self::read(&mut Reader(bytes)).ok_or_else(|| {
            let length = bytes.len();
            status::error(
                status::INVALID_PARAM,
                format!("an active message came with a corrupt header of {length} bytes"),
            )
        })
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let device = reader.u32().filter(|kind| *kind <= 2)? != 0;
        let callback = match reader.u8()? {
            0 => None,
            1 => Some((
                reader.take(OWNER_BYTES)?.split(|byte| *byte == 0).next()?,
                reader.u64()?,
            )),
            _ => return None,
        };
        // Earlier releases of UCXX stop before the policy, or before the user header.
        let strict = reader.u8().is_some_and(|policy| policy != 0);
        let length = if reader.0.is_empty() {
            0
        } else {
            reader.u64()?
        };
        Some(Self {
            device,
            callback,
            strict,
            user: reader.take(length.try_into().ok()?)?,
        })
    }
}
