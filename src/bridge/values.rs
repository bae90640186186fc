//! The types that cross JNI as arguments and results. Primitives cost no JVM call.

use crate::handle::Handle;
use crate::{Error, Result};
use jni::objects::{JByteArray, JLongArray, JObject, JObjectArray, JString};
use jni::refs::Global;
use jni::{AttachGuard, Env, sys};

/// The Java thread inside a native method. It must not be kept past that call.
#[derive(Clone, Copy)]
pub struct Caller(*mut sys::JNIEnv);

impl Caller {
    #[inline]
    pub fn new(env: *mut sys::JNIEnv) -> Self {
        Self(env)
    }

    /// Local references made in `body` live until the native method returns.
    pub fn with<T>(self, body: impl FnOnce(&mut Env) -> Result<T>) -> Result<T> {
        // SAFETY: the JVM passed this pointer to the native method that is running on this thread.
        let mut guard = unsafe { AttachGuard::from_unowned(self.0) };
        body(guard.borrow_env_mut())
    }
}

/// A parameter of a native method.
pub trait Argument: Sized {
    type Raw: Copy;
    const SIGNATURE: &str;
    fn from_java(caller: Caller, raw: Self::Raw) -> Result<Self>;
}

/// The result of a native method. The default `Raw` goes with an exception.
pub trait Outcome {
    type Raw: Default;
    const SIGNATURE: &str;
    fn to_java(self, caller: Caller) -> Result<Self::Raw>;
}

macro_rules! argument {
    ($type:ty, $signature:expr, |$caller:pat_param, $raw:ident: $raw_type:ty| $body:expr) => {
        impl Argument for $type {
            type Raw = $raw_type;
            const SIGNATURE: &str = $signature;
            #[inline]
            fn from_java($caller: Caller, $raw: $raw_type) -> Result<Self> {
                $body
            }
        }
    };
}

macro_rules! outcome {
    ($type:ty, $signature:expr, $raw_type:ty, |$caller:pat_param, $value:ident| $body:expr) => {
        impl Outcome for $type {
            type Raw = $raw_type;
            const SIGNATURE: &str = $signature;
            #[inline]
            fn to_java(self, $caller: Caller) -> Result<$raw_type> {
                let $value = self;
                $body
            }
        }
    };
}

/// Converts a Java object of a known class; null is refused.
macro_rules! object_argument {
    ($type:ty, $signature:expr, |$env:ident, $object:ident: $class:ty| $body:expr) => {
        argument!($type, $signature, |caller, raw: sys::jobject| {
            if raw.is_null() {
                return Err(Error::argument("an argument is null"));
            }
            caller.with(|$env| {
                // SAFETY: the JVM passed this reference, and the registered signature gives its class.
                let $object = unsafe { <$class>::from_raw($env, raw) };
                $body
            })
        });
    };
}

macro_rules! object_outcome {
    ($type:ty, $signature:expr, |$env:ident, $value:ident| $body:expr) => {
        outcome!($type, $signature, sys::jobject, |caller, $value| {
            caller.with(|$env| Ok($body.into_raw()))
        });
    };
}

argument!(bool, "Z", |_, raw: u8| Ok(raw != 0));
argument!(i32, "I", |_, raw: i32| Ok(raw));
argument!(i64, "J", |_, raw: i64| Ok(raw));
argument!(Handle, "J", |_, raw: i64| Ok(Handle(raw)));
// A bit pattern, such as a tag or an address.
argument!(u64, "J", |_, raw: i64| Ok(raw as u64));
// A size or an offset.
argument!(usize, "J", |_, raw: i64| usize::try_from(raw)
    .map_err(|_| negative(raw)));

#[cold]
fn negative(value: i64) -> Error {
    Error::argument(format!("a size or offset is negative: {value}"))
}

const STRING: &str = "Ljava/lang/String;";
const STRINGS: &str = "[Ljava/lang/String;";

object_argument!(String, STRING, |env, text: JString| Ok(
    text.try_to_string(env)?
));
object_argument!(Vec<u8>, "[B", |env, bytes: JByteArray| Ok(
    env.convert_byte_array(bytes)?
));
object_argument!(Vec<i64>, "[J", |env, array: JLongArray| {
    let mut longs = vec![0; array.len(env)?];
    array.get_region(env, 0, &mut longs)?;
    Ok(longs)
});
object_argument!(Vec<String>, STRINGS, |env, array: JObjectArray<JString>| {
    let element = |index| {
        env.with_local_frame(2, |env| {
            Ok(array.get_element(env, index)?.try_to_string(env)?)
        })
    };
    (0..array.len(env)?).map(element).collect()
});
object_argument!(
    Global<JObject<'static>>,
    "Ljava/lang/Object;",
    |env, object: JObject| Ok(env.new_global_ref(object)?)
);

/// An object parameter that may be null.
impl<T: Argument<Raw = sys::jobject>> Argument for Option<T> {
    type Raw = sys::jobject;
    const SIGNATURE: &str = T::SIGNATURE;
    fn from_java(caller: Caller, raw: sys::jobject) -> Result<Self> {
        (!raw.is_null())
            .then(|| T::from_java(caller, raw))
            .transpose()
    }
}

outcome!((), "V", (), |_, value| Ok(value));
outcome!(bool, "Z", bool, |_, value| Ok(value));
outcome!(i32, "I", i32, |_, value| Ok(value));
outcome!(i64, "J", i64, |_, value| Ok(value));
outcome!(u64, "J", i64, |_, value| Ok(value as i64));
outcome!(usize, "J", i64, |_, value| Ok(
    i64::try_from(value).unwrap_or(i64::MAX)
));
outcome!(Handle, "J", i64, |_, value| Ok(value.0));

object_outcome!(String, STRING, |env, text| env.new_string(text)?);
object_outcome!(Vec<u8>, "[B", |env, bytes| env
    .byte_array_from_slice(&bytes)?);
object_outcome!(Vec<i64>, "[J", |env, longs| {
    let array = env.new_long_array(longs.len())?;
    array.set_region(env, 0, &longs)?;
    array
});
object_outcome!(Vec<String>, STRINGS, |env, texts| {
    let array = JObjectArray::<JString>::new(env, texts.len(), JString::null())?;
    for (index, text) in texts.iter().enumerate() {
        env.with_local_frame(2, |env| {
            let text = env.new_string(text)?;
            array.set_element(env, index, text)
        })?;
    }
    array
});

/// Native memory as a direct `ByteBuffer`. Java must touch only the parts that are mapped.
pub struct DirectBuffer {
    pub address: usize,
    pub length: usize,
}

object_outcome!(DirectBuffer, "Ljava/nio/ByteBuffer;", |env, view| {
    // SAFETY: making the view touches no memory; the internal Java class that asked guards its use.
    unsafe { env.new_direct_byte_buffer(view.address as *mut u8, view.length)? }
});

/// An object result that may be null.
impl<T: Outcome<Raw = sys::jobject>> Outcome for Option<T> {
    type Raw = sys::jobject;
    const SIGNATURE: &str = T::SIGNATURE;
    fn to_java(self, caller: Caller) -> Result<sys::jobject> {
        self.map_or(Ok(std::ptr::null_mut()), |value| value.to_java(caller))
    }
}
