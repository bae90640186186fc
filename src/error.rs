//! The one error type. Its kind decides which Java throwable it becomes.

use std::any::Any;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The numbers are shared with `dev.pinion.internal.Errors`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A fault in Pinion itself, such as a panic.
    Internal = 0,
    InvalidArgument = 1,
    /// The object is closed, or not in a state for this call.
    InvalidState = 2,
    OutOfBounds = 3,
    OutOfMemory = 4,
    /// The system refused a file operation; the code is `errno`.
    Io = 5,
    /// A CUDA call failed, or there is no GPU; the code is the driver's.
    Cuda = 6,
    /// A CUDA error that leaves the context unusable.
    CudaFatal = 7,
    /// A memory resource cannot be set up as asked.
    Resource = 8,
    /// A user callback failed; [`Error::payload`] is what it threw.
    Callback = 9,
    /// A UCX call or transfer failed; the code is UCX's status.
    Ucx = 10,
    /// A libfabric call or transfer failed; the code is libfabric's error number.
    Fabric = 11,
}

/// A failure with a message for the user. One word wide, cheap to clone, and free to cross threads.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    code: i32,
    message: String,
    payload: Option<Box<dyn Any + Send + Sync>>,
}

impl Error {
    #[cold]
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self::with_code(kind, 0, message)
    }

    #[cold]
    pub fn with_code(kind: Kind, code: i32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details {
            kind,
            code,
            message,
            payload: None,
        }))
    }

    #[cold]
    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(Kind::InvalidArgument, message)
    }

    #[cold]
    pub fn state(message: impl Into<String>) -> Self {
        Self::new(Kind::InvalidState, message)
    }

    /// Programs written for cuDF match on the start of this text.
    #[cold]
    pub fn out_of_memory(cause: impl std::fmt::Display) -> Self {
        Self::new(
            Kind::OutOfMemory,
            format!("Could not allocate native memory: {cause}"),
        )
    }

    #[cold]
    pub fn io(action: impl std::fmt::Display, cause: std::io::Error) -> Self {
        Self::with_code(
            Kind::Io,
            cause.raw_os_error().unwrap_or(0),
            format!("{action}: {cause}"),
        )
    }

    /// Carries what a user callback threw back to the call that ran it.
    #[cold]
    pub fn callback(message: String, thrown: impl Any + Send + Sync) -> Self {
        let payload = Some(Box::new(thrown) as _);
        Self(Arc::new(Details {
            kind: Kind::Callback,
            code: 0,
            message,
            payload,
        }))
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn code(&self) -> i32 {
        self.0.code
    }

    pub fn payload<T: Any>(&self) -> Option<&T> {
        self.0.payload.as_ref()?.downcast_ref()
    }
}
