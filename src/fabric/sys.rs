//! libfabric's declarations. Its API is mostly inline C that calls through each object's tables.

use std::ptr::NonNull;

#[allow(
    warnings,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/libfabric.rs"));
}
pub use generated::*;

/// `call!(object, table.function(arguments))` calls a function from one of an object's tables, with
/// the object first. Providers fill every slot, if only with a function that refuses.
macro_rules! call {
    ($object:expr, $table:ident . $function:ident ( $($argument:expr),* $(,)? )) => {{
        let object = $object;
        let function = (*(*object).$table).$function.expect("a provider fills its tables");
        function(object.cast(), $($argument),*)
    }};
}
pub(super) use call;

/// Owns a libfabric object, all of which start with a `fid`. Children must be dropped first.
pub struct Fid<T>(NonNull<T>);

impl<T> Fid<T> {
    /// # Safety
    /// If `open` returns 0, it must have stored a new object through its argument.
    pub unsafe fn open(action: &str, open: impl FnOnce(*mut *mut T) -> i32) -> crate::Result<Self> {
        let mut object = std::ptr::null_mut();
        super::library::check(open(&mut object), action)?;
        Ok(Self(
            NonNull::new(object).expect("libfabric made an object"),
        ))
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    #[inline]
    pub fn fid(&self) -> *mut fid {
        self.raw().cast()
    }
}

impl<T> Drop for Fid<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and this is its only owner.
        let result = unsafe { call!(self.fid(), ops.close()) };
        if let Err(error) = super::library::check(result, "cannot close a libfabric object") {
            tracing::warn!("{error}");
        }
    }
}
