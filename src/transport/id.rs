//! Names for the parts of a worker or a node, which cross JNI as 64 bits.

slotmap::new_key_type! {
    /// Names an endpoint, a link, a region or another part of one driver. It goes stale when that
    /// part does.
    pub struct Id;
}

impl Id {
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        slotmap::KeyData::from_ffi(bits).into()
    }

    pub fn bits(self) -> u64 {
        self.0.as_ffi()
    }
}
