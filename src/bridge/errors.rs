//! The one error policy: every failure and every panic leaves a native method as a throwable.

use super::values::Caller;
use crate::{Error, Kind, Result};
use jni::objects::{JClass, JObject, JThrowable, JValue};
use jni::refs::Global;
use jni::{Env, jni_sig, jni_str};
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

/// `Bridge`, from the class loader that loaded this copy of the library.
static FACTORY: OnceLock<Global<JClass<'static>>> = OnceLock::new();

/// What a user callback threw, as the payload of an [`Error`].
pub type Thrown = Global<JThrowable<'static>>;

impl From<jni::errors::Error> for Error {
    fn from(cause: jni::errors::Error) -> Self {
        Error::new(Kind::Internal, format!("a JNI call failed: {cause}"))
    }
}

pub fn remember_factory(env: &mut Env, bridge: &JClass) -> Result<()> {
    let bridge = env.new_global_ref(bridge)?;
    FACTORY.get_or_init(|| bridge);
    Ok(())
}

/// Runs `body`, turning a panic into an error.
#[inline]
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(panic)))
}

/// Runs the body of a native method. On failure an exception is pending and the result is unused.
#[inline]
pub fn guard<T: Default>(caller: Caller, body: impl FnOnce() -> Result<T>) -> T {
    catch(body).unwrap_or_else(|error| {
        raise(caller, error);
        T::default()
    })
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    Error::new(
        Kind::Internal,
        format!("Pinion's native code panicked: {text}"),
    )
}

#[cold]
#[inline(never)]
fn raise(caller: Caller, error: Error) {
    // Throwing reports success as an error, and a failure to throw leaves the JVM's own exception.
    let _ = catch(|| caller.with(|env| throw(env, &error)));
}

fn throw(env: &mut Env, error: &Error) -> Result<()> {
    if env.exception_check() {
        return Ok(());
    }
    if let Some(thrown) = error.payload::<Thrown>() {
        return Ok(env.throw(thrown)?);
    }
    let Some(factory) = FACTORY.get() else {
        return Ok(env.throw(error.to_string())?);
    };
    let message = JObject::from(env.new_string(error.to_string())?);
    let arguments = [
        JValue::Int(error.kind() as i32),
        JValue::Int(error.code()),
        (&message).into(),
    ];
    let signature = jni_sig!("(IILjava/lang/String;)V");
    env.call_static_method(factory, jni_str!("raise"), signature, &arguments)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let error = catch::<()>(|| panic!("slot {}", std::hint::black_box(7))).unwrap_err();
        assert_eq!(error.kind(), Kind::Internal);
        assert_eq!(error.to_string(), "Pinion's native code panicked: slot 7");
    }
}
