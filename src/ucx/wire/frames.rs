//! The headers of a UCXX multi-frame message. All of them travel before the first frame.

use super::Reader;
use crate::ucx::status;
use crate::{Error, Result};

pub const HEADER_BYTES: usize = 1209;
pub const PER_HEADER: usize = 100;
/// The most frames in one message.
pub const MAX_FRAMES: usize = 1 << 20;
/// More than a process can address.
const IMPOSSIBLE_BYTES: u64 = 1 << 47;
const KINDS_AT: usize = 9;
const SIZES_AT: usize = KINDS_AT + 4 * PER_HEADER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub size: usize,
    pub device: bool,
}

/// A message without frames still has one header.
pub fn encode(frames: &[Frame]) -> impl Iterator<Item = Vec<u8>> {
    let count = frames.len().div_ceil(PER_HEADER).max(1);
    (0..count).map(move |index| {
        let described = &frames[index * PER_HEADER..frames.len().min((index + 1) * PER_HEADER)];
        let mut header = vec![0; HEADER_BYTES];
        header[0] = (index + 1 < count).into();
        header[1..KINDS_AT].copy_from_slice(&(described.len() as u64).to_le_bytes());
        for (slot, frame) in described.iter().enumerate() {
            header[KINDS_AT + 4 * slot] = frame.device.into();
            header[SIZES_AT + 8 * slot..][..8].copy_from_slice(&(frame.size as u64).to_le_bytes());
        }
        header
    })
}

/// The frames that a message's headers have announced so far.
#[derive(Debug, Default)]
pub struct Announced {
    pub frames: Vec<Frame>,
    bytes: usize,
}

impl Announced {
    /// Reads one header, and returns whether another follows.
    pub fn add(&mut self, header: &[u8], max_bytes: usize) -> Result<bool> {
        let corrupt = |problem| {
            status::error(
                status::INVALID_PARAM,
                format!("not a multi-frame header: {problem}"),
            )
        };
        let too_much = |what| {
            status::error(
                status::EXCEEDS_LIMIT,
                format!("the peer announced more than {what}"),
            )
        };
        if header.len() != HEADER_BYTES {
            return Err(corrupt(format!(
                "it has {} bytes rather than {HEADER_BYTES}",
                header.len()
            )));
        }
        let (more, count) = (header[0], Reader(&header[1..]).u64().unwrap_or_default());
        // Only a full header may be followed by another, so their number is bounded too.
        if more > 1 || count > PER_HEADER as u64 || (more == 1 && count != PER_HEADER as u64) {
            return Err(corrupt(format!(
                "it announces {count} frames, with continuation flag {more}"
            )));
        }
        if self.frames.len() + count as usize > MAX_FRAMES {
            return Err(too_much(format!("{MAX_FRAMES} frames")));
        }
        let (mut kinds, mut sizes) = (Reader(&header[KINDS_AT..]), Reader(&header[SIZES_AT..]));
        for (kind, size) in std::iter::from_fn(|| kinds.u32().zip(sizes.u64())).take(count as usize)
        {
            self.bytes = self.bytes.saturating_add(size as usize);
            // No honest peer has a frame that large, so none will come for a receive to wait for.
            if size >= IMPOSSIBLE_BYTES {
                return Err(too_much(format!(
                    "maxMessageBytes ({max_bytes}) in one multi-frame message"
                )));
            }
            self.frames.push(Frame {
                size: size as usize,
                device: kind != 0,
            });
        }
        Ok(more == 1)
    }

    /// The refusal of a message that is longer than `max_bytes` in all.
    pub fn past(&self, max_bytes: usize) -> Option<Error> {
        let bytes = self.bytes;
        let text = || {
            format!(
                "the peer announced frames of {bytes} bytes in all; maxMessageBytes is {max_bytes}"
            )
        };
        (bytes > max_bytes).then(|| status::error(status::EXCEEDS_LIMIT, text()))
    }
}
