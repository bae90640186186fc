//! The bytes that name an exported buffer to another process.

use crate::cuda::SHARED_POINTER_BYTES;
use crate::{Error, Result};

/// Marks the description of a buffer, and its layout: the driver's data, then offset, length and
/// checksum as little-endian 64-bit numbers.
pub const MAGIC: &[u8; 8] = b"pinion\0\x01";
const TICKET_BYTES: usize = MAGIC.len() + SHARED_POINTER_BYTES + 24;

/// FNV-1a. It keeps damaged bytes away from the driver, and is no defence against forgery.
fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf29ce484222325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3)
    })
}

#[derive(Debug, PartialEq)]
pub struct Ticket {
    pub pointer: [u8; SHARED_POINTER_BYTES],
    pub offset: usize,
    pub length: usize,
}

impl Ticket {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [
            MAGIC,
            &self.pointer[..],
            &self.offset.to_le_bytes(),
            &self.length.to_le_bytes(),
        ]
        .concat();
        bytes.extend(checksum(&bytes).to_le_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let fields = || {
            let (body, sum) = bytes.split_last_chunk()?;
            let (pointer, rest) = body.strip_prefix(MAGIC)?.split_first_chunk()?;
            let (offset, length) = rest.split_first_chunk()?;
            let (offset, length) = (
                usize::from_le_bytes(*offset),
                usize::from_le_bytes(length.try_into().ok()?),
            );
            (checksum(body) == u64::from_le_bytes(*sum)).then_some(Self {
                pointer: *pointer,
                offset,
                length,
            })
        };
        fields().ok_or_else(|| {
            let found = bytes.len();
            Error::argument(format!("these {found} bytes are not the {TICKET_BYTES} of an exported buffer, or are damaged"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_ticket_survives_and_damage_is_refused(
            pointer: [u8; 64], offset: usize, length: usize, at in 0..TICKET_BYTES, flip in 1..=255u8
        ) {
            let ticket = Ticket { pointer, offset, length };
            let mut bytes = ticket.to_bytes();
            prop_assert_eq!(Ticket::parse(&bytes).unwrap(), ticket);
            prop_assert!(Ticket::parse(&bytes[..at]).is_err());
            bytes[at] ^= flip;
            prop_assert!(Ticket::parse(&bytes).is_err());
        }
    }
}
