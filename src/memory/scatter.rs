//! Many copies at once, given by address.
//!
//! A driver call costs more than moving 4 KiB, so small copies are gathered into one kernel.

use super::host::{internal, pageable};
use super::raw_use::RawUse;
use super::span::known_in_context;
use super::{buffer, streams};
use crate::cuda::{self, Piece, Stream, holds};
use crate::handle::Handle;
use crate::{Error, Result};
use std::ops::Range;
use std::sync::Arc;

/// Fewer copies than this are quicker one by one.
const FEWEST_TO_GATHER: usize = 8;
/// From this size on, a copy engine is as quick as the kernel.
const LARGE: usize = 1 << 20;
/// The most that one block of the kernel moves.
const PIECE: usize = 32 << 10;
const PIECES_PER_LAUNCH: usize = 32_768;

/// Queues the copies, with the result that they would have one after another.
///
/// Nothing is queued unless every range is inside a CUDA allocation or Pinion's pageable memory.
pub fn copy_many(mut copies: Vec<Piece>, stream: Handle) -> Result<()> {
    copies.retain(|copy| copy.size > 0);
    if copies.iter().any(|copy| copy.to == 0 || copy.from == 0) {
        return Err(Error::argument("a copy's address is 0"));
    }
    if copies.is_empty() {
        return Ok(());
    }
    let stream = streams::resolve(stream)?;
    let ranges = sorted_ranges(&copies)?;
    let visible = stream.device().run(|| check_ranges(&ranges))?;
    let (merged, independent) = merge(&ranges);
    let raw_use = RawUse::new(merged, &stream);
    let gather = visible && independent && copies.len() >= FEWEST_TO_GATHER;
    let queued = enqueue(&copies, gather, &stream);
    holds::keep(&stream, raw_use).and(queued)
}

/// Every range by its start, and whether it is written.
fn sorted_ranges(copies: &[Piece]) -> Result<Vec<(Range<usize>, bool)>> {
    if copies
        .iter()
        .any(|copy| copy.to.max(copy.from).checked_add(copy.size).is_none())
    {
        return Err(Error::argument(
            "a copy passes the end of the address space",
        ));
    }
    let written = copies
        .iter()
        .map(|copy| (copy.to..copy.to + copy.size, true));
    let read = copies
        .iter()
        .map(|copy| (copy.from..copy.from + copy.size, false));
    let mut ranges: Vec<_> = written.chain(read).collect();
    // The stable sort is linear on the ascending runs that callers usually bring.
    ranges.sort_by_key(|(range, _)| range.start);
    Ok(ranges)
}

/// Fails on a range that is not valid memory; gives whether a kernel can reach them all.
fn check_ranges(ranges: &[(Range<usize>, bool)]) -> Result<bool> {
    let (mut checked_to, mut visible) = (0, true);
    for (range, _) in ranges {
        if range.end > checked_to {
            match known_in_context(range.start, range.len()) {
                Ok(known) => {
                    (checked_to, visible) = (known.range.end, visible && known.kernel_visible)
                }
                Err(_) if pageable::contains(range) => visible = false,
                Err(cause) => return Err(cause),
            }
        }
    }
    Ok(visible)
}

/// The union of the ranges, and whether no written range overlaps another range.
fn merge(ranges: &[(Range<usize>, bool)]) -> (Vec<Range<usize>>, bool) {
    let mut merged = Vec::<Range<usize>>::new();
    let (mut written_to, mut independent) = (0, true);
    for (range, written) in ranges {
        let used_to = merged.last().map_or(0, |last| last.end);
        independent &= range.start >= if *written { used_to } else { written_to };
        if *written {
            written_to = written_to.max(range.end);
        }
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range.clone()),
        }
    }
    (merged, independent)
}

/// Cuts a copy so that as much as possible is aligned for the kernel's widest step.
fn cut(copy: Piece, pieces: &mut Vec<Piece>) {
    let alignment = if copy.to % 16 == copy.from % 16 {
        16
    } else {
        4
    };
    let head = (copy.to.wrapping_neg() % alignment).min(copy.size);
    let body_end = copy.size - (copy.size - head) % alignment;
    let bounds = (head..body_end).step_by(PIECE).chain([body_end, copy.size]);
    let mut start = 0;
    for end in bounds {
        if end > start {
            pieces.push(Piece {
                to: copy.to + start,
                from: copy.from + start,
                size: end - start,
            });
        }
        start = end;
    }
}

fn enqueue(copies: &[Piece], gather: bool, stream: &Arc<Stream>) -> Result<()> {
    // SAFETY: `copy_many` checked the ranges, and keeps them from reuse.
    let alone =
        |copy: &Piece| unsafe { cuda::memory::copy_async(copy.to, copy.from, copy.size, stream) };
    let mut pieces = Vec::with_capacity(if gather { copies.len() } else { 0 });
    for copy in copies {
        if gather && copy.size < LARGE {
            cut(*copy, &mut pieces)
        } else {
            alone(copy)?
        }
    }
    for batch in pieces.chunks(PIECES_PER_LAUNCH) {
        let Some(list) = internal::try_allocate(size_of_val(batch)) else {
            batch.iter().try_for_each(alone)?;
            continue;
        };
        let list = buffer::into_hold(list)?;
        // SAFETY: the list is pinned, aligned, of the batch's size, and held until the kernel has
        // run. The ranges are as for `alone`, and visible to kernels.
        unsafe {
            std::ptr::copy_nonoverlapping(
                batch.as_ptr(),
                list.address() as *mut Piece,
                batch.len(),
            );
            cuda::launch_gather(list.address(), batch.len() as u32, stream)?;
        }
        holds::keep(stream, list)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_tile_a_copy(to in 1..999usize, from in 1..999usize, size in 1..LARGE) {
            let mut pieces = Vec::new();
            cut(Piece { to, from, size }, &mut pieces);
            let mut done = 0;
            for piece in pieces {
                prop_assert_eq!((piece.to, piece.from), (to + done, from + done));
                prop_assert!(piece.size > 0 && piece.size <= PIECE);
                let aligned = (piece.to | piece.from | piece.size) % 16 == 0;
                prop_assert!(aligned || piece.size < 16 || to % 16 != from % 16);
                done += piece.size;
            }
            prop_assert_eq!(done, size);
        }

        #[test]
        fn overlap_with_a_written_range_is_found(
            copies in prop::collection::vec((1..400usize, 1..400usize, 1..20usize), 1..6)
        ) {
            let copies: Vec<_> = copies.into_iter().map(|(to, from, size)| Piece { to, from, size }).collect();
            let ranges = sorted_ranges(&copies).unwrap();
            let (merged, independent) = merge(&ranges);
            let mut clash = false;
            for byte in 0..420 {
                let users: Vec<_> = ranges.iter().filter(|(range, _)| range.contains(&byte)).collect();
                clash |= users.len() > 1 && users.iter().any(|(_, written)| *written);
                prop_assert_eq!(merged.iter().any(|range| range.contains(&byte)), !users.is_empty());
            }
            prop_assert_eq!(independent, !clash);
        }
    }
}
