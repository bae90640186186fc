//! What two members tell each other, as the private data of a connection request and its answer.

/// Marks Pinion's protocol and its version.
const MAGIC: [u8; 4] = *b"PNF2";

/// Registered memory, as a peer names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// What stands for the first byte: its address, or 0 where the provider counts offsets.
    pub base: u64,
    pub size: u64,
    pub key: u64,
}

/// Sent with a request and with its acceptance. Integers are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub from: u32,
    pub to: u32,
    pub channel: u32,
    /// What names the sender's end of the link in notes.
    pub token: u32,
    pub window: Window,
}

impl Hello {
    /// Under the 55 bytes that verbs has room for.
    const BYTES: usize = 44;

    pub fn encode(&self) -> Vec<u8> {
        let Window { base, size, key } = self.window;
        let words = [self.from, self.to, self.channel, self.token].map(u32::to_le_bytes);
        let longs = [base, size, key].map(u64::to_le_bytes);
        [&MAGIC, words.as_flattened(), longs.as_flattened()].concat()
    }

    /// Ignores what follows, since a provider may pad the data.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (words, longs) = bytes.get(..Self::BYTES)?.strip_prefix(&MAGIC)?.split_at(16);
        let word = |index: usize| u32::from_le_bytes(words.as_chunks().0[index]);
        let long = |index: usize| u64::from_le_bytes(longs.as_chunks().0[index]);
        Some(Self {
            from: word(0),
            to: word(1),
            channel: word(2),
            token: word(3),
            window: Window {
                base: long(0),
                size: long(1),
                key: long(2),
            },
        })
    }
}

/// Sent with a rejection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Nobody waits for this caller on this channel.
    NotWaiting,
    /// The caller is no member here.
    Stranger,
    /// The caller wanted another member than this one.
    IAm(u32),
}

impl Refusal {
    pub fn encode(self) -> Vec<u8> {
        let (reason, id) = match self {
            Self::NotWaiting => (0, 0),
            Self::Stranger => (1, 0),
            Self::IAm(id) => (2, id),
        };
        [&MAGIC[..], &[reason], &id.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.strip_prefix(&MAGIC)?.split_first()? {
            (0, _) => Some(Self::NotWaiting),
            (1, _) => Some(Self::Stranger),
            (2, id) => Some(Self::IAm(u32::from_le_bytes(*id.first_chunk()?))),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_hello_survives_padding_but_not_a_cut(ids: [u32; 4], longs: [u64; 3], length in 0..64usize) {
            let ([from, to, channel, token], [base, size, key]) = (ids, longs);
            let hello = Hello { from, to, channel, token, window: Window { base, size, key } };
            let mut bytes = hello.encode();
            bytes.resize(length, 0);
            prop_assert_eq!(Hello::decode(&bytes), (length >= Hello::BYTES).then_some(hello));
        }

        #[test]
        fn a_refusal_comes_back(id: u32) {
            for refusal in [Refusal::NotWaiting, Refusal::Stranger, Refusal::IAm(id)] {
                prop_assert_eq!(Refusal::decode(&refusal.encode()), Some(refusal));
            }
        }

        #[test]
        fn other_protocols_are_not_understood(bytes: Vec<u8>) {
            prop_assume!(!bytes.starts_with(&MAGIC));
            prop_assert_eq!((Hello::decode(&bytes), Refusal::decode(&bytes)), (None, None));
        }
    }
}
