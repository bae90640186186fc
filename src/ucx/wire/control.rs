//! The header of an active message between two of Pinion's workers.

use super::Reader;

/// A peer without a handler for this UCP message id logs a warning, and answers all the same.
pub const ID: u32 = 251;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Asks only for an answer, which shows that everything sent before has been taken in.
    Barrier,
    /// A barrier before a close, with the id from the address of the worker that closes.
    Closing(u64),
    /// The endpoint is about to go.
    Farewell,
    /// Asks the receiver to keep the memory handle with this id until it is returned.
    Borrow(u64),
    /// The memory handle is closed.
    Recall(u64),
    /// No more puts or gets will reach the memory handle.
    Return(u64),
}

impl Control {
    /// Whether it goes by rendezvous, and so ends only with the peer's answer.
    pub fn is_answered(self) -> bool {
        matches!(self, Self::Barrier | Self::Closing(_) | Self::Borrow(_))
    }

    pub fn encode(self) -> Vec<u8> {
        let (kind, value) = match self {
            Self::Barrier => (0, 0),
            Self::Closing(worker) => (1, worker),
            Self::Farewell => (2, 0),
            Self::Borrow(handle) => (3, handle),
            Self::Recall(handle) => (4, handle),
            Self::Return(handle) => (5, handle),
        };
        [&[kind], &value.to_le_bytes()[..]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(match (reader.u8()?, reader.u64()?) {
            (0, _) => Self::Barrier,
            (1, worker) => Self::Closing(worker),
            (2, _) => Self::Farewell,
            (3, handle) => Self::Borrow(handle),
            (4, handle) => Self::Recall(handle),
            (5, handle) => Self::Return(handle),
            _ => return None,
        })
    }
}
