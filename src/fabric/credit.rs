//! Counts messages against receives, so that a socket never stays blocked by a message.
//!
//! On a socket provider, a message with no receive holds up the stream behind it, and with it
//! fences and the news of the peer's end. So each side tells the other how many receives it has
//! posted. A large message is sent only within that count. A small one may overdraw it, and the
//! receiver then keeps it (see `flow`). The count rides on every message, so a *note* of its own is
//! needed only where traffic goes one way or a sender is out of credit.

/// The longest message that may be sent with no receive for it.
pub const SMALL_BYTES: usize = 64 << 10;

/// How many of them.
pub const OVERDRAFT: usize = 256;

// A note has the count in its upper half, then these bits, then the receiver's token for the link.
/// The sender of the note needs more credit.
const ASKS: u32 = 1 << 31;
/// It is closing, so its count will not grow.
const LAST: u32 = 1 << 30;
/// It has messages that will never find a receive.
const STRANDED: u32 = 1 << 29;
pub const TOKEN_BITS: u32 = STRANDED - 1;

/// One side's view of a link. Counts wrap.
#[derive(Default)]
pub struct Credit {
    sent: u32,
    /// The peer's count, as far as it is known here.
    allowed: u32,
    /// Receives that have been given a message.
    filled: u32,
    /// Receives that the next messages will land in.
    pub offered: u32,
    /// The count that the peer was last told.
    announced: u32,
    /// Whether the last message in was large, so that the next probably waits for credit.
    expects_large: bool,
    /// The bits of notes that still stand.
    told: u32,
    heard: u32,
}

/// What the sending side is doing, for [`Credit::wants`].
#[derive(Clone, Copy)]
pub struct Sender {
    /// Whether a message is held back for lack of credit.
    pub is_held: bool,
    pub is_closing: bool,
}

fn ahead(count: u32, of: u32) -> i32 {
    count.wrapping_sub(of) as i32
}

impl Credit {
    #[inline]
    pub fn covers(&self, length: usize) -> bool {
        let overdraft = if length <= SMALL_BYTES { OVERDRAFT } else { 0 };
        ahead(self.sent, self.allowed) < overdraft as i32
    }

    /// Whether some message that was sent may still lack its receive.
    pub fn is_overdrawn(&self) -> bool {
        ahead(self.sent, self.allowed) > 0
    }

    /// The upper half of a message's or a note's data.
    #[inline]
    pub fn stamp(&self) -> u64 {
        u64::from(self.count()) << 32
    }

    #[inline]
    fn count(&self) -> u32 {
        self.filled.wrapping_add(self.offered)
    }

    #[inline]
    fn announce(&mut self) {
        if self.has_news() {
            self.announced = self.count();
            self.heard &= !ASKS;
        }
    }

    /// Whether the peer has yet to hear of some receive.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.count() != self.announced
    }

    /// A message has left with the [`stamp`](Self::stamp).
    #[inline]
    pub fn sent_message(&mut self) {
        self.sent = self.sent.wrapping_add(1);
        self.announce();
    }

    /// A note has left with the stamp and these bits.
    pub fn sent_note(&mut self, bits: u32) {
        self.told |= bits;
        self.announce();
    }

    /// Takes the stamp of a message or a note.
    #[inline]
    pub fn hear(&mut self, data: u64) {
        let count = (data >> 32) as u32;
        if ahead(count, self.allowed) > 0 {
            self.allowed = count;
            self.told &= !ASKS;
        }
    }

    pub fn hear_note(&mut self, data: u64) {
        self.hear(data);
        self.heard |= data as u32 & !TOKEN_BITS;
    }

    /// A receive has been given a message. It must have been counted as offered.
    #[inline]
    pub fn fill(&mut self, length: usize) {
        self.offered -= 1;
        self.filled = self.filled.wrapping_add(1);
        self.expects_large = length > SMALL_BYTES;
    }

    /// The bits that describe `sender`.
    #[inline]
    fn state(&self, sender: Sender) -> u32 {
        match sender.is_closing {
            false if sender.is_held => ASKS,
            true if sender.is_held || self.is_overdrawn() => {
                ASKS | LAST | if self.heard & LAST != 0 { STRANDED } else { 0 }
            }
            _ => 0,
        }
    }

    /// The bits of the note that is due, if one is.
    #[inline]
    pub fn wants(&self, sender: Sender) -> Option<u32> {
        let bits = self.state(sender) & !self.told;
        let news = ahead(self.count(), self.announced);
        let is_awaited = self.heard & ASKS != 0
            || news >= OVERDRAFT as i32 / 2
            || (self.expects_large && news > ahead(self.announced, self.filled));
        (bits != 0 || (news > 0 && is_awaited)).then_some(bits)
    }

    /// Whether both sides are closing, and each waits for receives that the other will never post.
    pub fn is_deadlocked(&self, sender: Sender) -> bool {
        self.state(sender) & self.heard & STRANDED != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::VecDeque;

    /// A side, with what is on its way to it: data, and the length if it is a message.
    #[derive(Default)]
    struct Side {
        credit: Credit,
        held: VecDeque<usize>,
        kept: VecDeque<usize>,
        inbound: VecDeque<(u64, Option<usize>)>,
        is_closing: bool,
        sends: usize,
        receives: usize,
        delivered: usize,
    }

    impl Side {
        fn sender(&self) -> Sender {
            Sender {
                is_held: !self.held.is_empty(),
                is_closing: self.is_closing,
            }
        }

        /// Takes one arrival, and sends all that it can.
        fn step(&mut self, peer: &mut Side) {
            match self.inbound.pop_front() {
                Some((data, Some(length))) => {
                    self.credit.hear(data);
                    assert!(length <= SMALL_BYTES || self.credit.offered > 0);
                    self.kept.push_back(length);
                }
                Some((data, None)) => self.credit.hear_note(data),
                None => {}
            }
            while self.credit.offered > 0
                && let Some(length) = self.kept.pop_front()
            {
                self.credit.fill(length);
                self.delivered += 1;
            }
            assert!(self.kept.len() <= OVERDRAFT);
            while self
                .held
                .front()
                .is_some_and(|next| self.credit.covers(*next))
            {
                let message = (self.credit.stamp(), self.held.pop_front());
                peer.inbound.push_back(message);
                self.credit.sent_message();
            }
            if let Some(bits) = self.credit.wants(self.sender()) {
                let note = (self.credit.stamp() | u64::from(bits), None);
                peer.inbound.push_back(note);
                self.credit.sent_note(bits);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn every_receive_is_filled_and_every_close_is_decided(
            moves in prop::collection::vec((any::<bool>(), 0..5u8, 1..400usize), 0..40),
            start in prop_oneof![Just(0), Just(u32::MAX - 100), Just(i32::MAX as u32 - 100)],
        ) {
            let [mut one, mut other] = [(); 2].map(|()| Side {
                credit: Credit { sent: start, allowed: start, filled: start, announced: start, ..Credit::default() },
                ..Side::default()
            });
            for (first, what, times) in moves {
                let (side, peer) = if first { (&mut one, &mut other) } else { (&mut other, &mut one) };
                match what {
                    0 | 1 => {
                        side.held.extend(vec![SMALL_BYTES + usize::from(what); times]);
                        side.sends += times;
                    }
                    2 | 3 => {
                        side.credit.offered += times as u32;
                        side.receives += times;
                    }
                    _ => (0..times).for_each(|_| side.step(peer)),
                }
            }
            for is_closing in [false, true] {
                (one.is_closing, other.is_closing) = (is_closing, is_closing);
                while { one.step(&mut other); other.step(&mut one); one.inbound.len() + other.inbound.len() > 0 } {}
                prop_assert_eq!(one.delivered, other.sends.min(one.receives));
                prop_assert_eq!(other.delivered, one.sends.min(other.receives));
            }
            let is_done = |side: &Side| side.held.is_empty() && !side.credit.is_overdrawn();
            prop_assert_eq!(is_done(&one), other.delivered == one.sends);
            prop_assert_eq!(is_done(&other), one.delivered == other.sends);
            prop_assert_eq!(one.credit.is_deadlocked(one.sender()), !is_done(&one) && !is_done(&other));
        }
    }
}
