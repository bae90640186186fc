//! The least that the included files need of their neighbours.

pub mod cuda {
    pub struct Stream;

    pub mod holds {
        pub fn any() -> bool {
            false
        }

        pub fn release_finished() {}
    }
}

pub mod region {
    use std::model::Guarded;

    pub struct Placement;

    /// Addresses with no memory behind them. Dropping it is a write, and asking its length a read.
    pub struct Region(Guarded);

    impl Region {
        pub fn new(size: usize, _: Placement) -> crate::Result<Self> {
            let region = Self(Guarded::default());
            region.0.set(size);
            Ok(region)
        }

        pub fn address(&self) -> usize {
            1 << 20
        }

        #[allow(clippy::len_without_is_empty)]
        pub fn len(&self) -> usize {
            self.0.get()
        }
    }

    impl Drop for Region {
        fn drop(&mut self) {
            self.0.set(0);
        }
    }
}

pub mod buffer {
    use crate::handle::Table;
    use crate::memory::host::pinned::Lease;
    use std::ops::Range;
    use std::sync::Arc;

    pub static BUFFERS: Table<Buffer> = Table::new("buffer");

    pub struct Buffer(Range<usize>, Owner);

    pub enum Owner {
        Pinned(Lease),
        Counted(Arc<()>),
    }

    impl Buffer {
        pub fn new(address: usize, length: usize, owner: Owner) -> Self {
            Self(address..address + length, owner)
        }

        pub fn empty_host() -> Self {
            Self(0..0, Owner::Counted(Arc::default()))
        }

        pub fn address(&self) -> usize {
            self.0.start
        }

        #[allow(clippy::len_without_is_empty)]
        pub fn len(&self) -> usize {
            self.0.len()
        }

        pub fn owner(&self) -> &Owner {
            &self.1
        }

        pub fn needs_hold_on(&self, _: &crate::cuda::Stream) -> bool {
            true
        }
    }

    impl Drop for Buffer {
        fn drop(&mut self) {
            if let Owner::Pinned(lease) = &mut self.1 {
                // SAFETY: the lease goes with this buffer.
                unsafe { lease.release(self.0.start, self.0.len()) };
            }
        }
    }
}
