//! Turns a plain Rust function into a static native method.

use super::errors;
use super::values::{Argument, Caller, Outcome};
use crate::Result;
use jni::objects::JClass;
use jni::strings::JNIString;
use jni::{Env, NativeMethod, sys};
use std::ffi::c_void;

/// Lists functions as native methods: `fn pool_size(Handle) -> Result<i64>` serves
/// `static native long poolSize(long)`. See `values` for the types that can cross.
macro_rules! natives {
    ($($function:ident),* $(,)?) => {
        vec![$($crate::bridge::native::Method::new(stringify!($function), $function)),*]
    };
}
pub(super) use natives;

/// A function that is ready to be registered.
pub struct Method {
    name: JNIString,
    signature: JNIString,
    entry: *mut c_void,
}

impl Method {
    pub fn new<F: Function<Arguments>, Arguments>(snake_case: &str, _function: F) -> Self {
        let mut words = snake_case.split('_');
        let mut name = words.next().unwrap_or_default().to_owned();
        for word in words {
            name += &word[..1].to_uppercase();
            name += &word[1..];
        }
        Self {
            name: name.into(),
            signature: F::signature().into(),
            entry: F::entry(),
        }
    }
}

/// A function whose arguments and result can cross JNI.
pub trait Function<Arguments> {
    fn signature() -> String;
    fn entry() -> *mut c_void;
}

macro_rules! function {
    () => { function!(@arity); };
    ($first:ident $($rest:ident)*) => {
        function!(@arity $first $($rest)*);
        function!($($rest)*);
    };
    (@arity $($A:ident)*) => {
        impl<Body, R, $($A),*> Function<($($A,)*)> for Body
        where
            Body: Fn($($A),*) -> Result<R> + Copy,
            R: Outcome,
            $($A: Argument,)*
        {
            fn signature() -> String {
                ["(", $(<$A as Argument>::SIGNATURE,)* ")", <R as Outcome>::SIGNATURE].concat()
            }

            fn entry() -> *mut c_void {
                #[allow(non_snake_case)]
                extern "system" fn call<Body, R, $($A),*>(
                    env: *mut sys::JNIEnv,
                    _class: sys::jclass,
                    $($A: $A::Raw),*
                ) -> R::Raw
                where
                    Body: Fn($($A),*) -> Result<R> + Copy,
                    R: Outcome,
                    $($A: Argument,)*
                {
                    const { assert!(size_of::<Body>() == 0) };
                    // SAFETY: `Body` is `Copy` and has no bytes, and `Method::new` was given one.
                    let body: Body = unsafe { std::mem::zeroed() };
                    let caller = Caller::new(env);
                    errors::guard(caller, || body($($A::from_java(caller, $A)?),*)?.to_java(caller))
                }
                call::<Body, R, $($A),*> as *mut c_void
            }
        }
    };
}
function!(A B C D E F G H I J K L);

pub fn register(env: &mut Env, class: &JClass, methods: &[Method]) -> Result<()> {
    // SAFETY: each signature was derived from the types of its entry point, which takes a class
    // as a static method does.
    unsafe {
        let methods: Vec<_> = methods
            .iter()
            .map(|m| NativeMethod::from_raw_parts(&m.name, &m.signature, m.entry))
            .collect();
        Ok(env.register_native_methods(class, &methods)?)
    }
}
