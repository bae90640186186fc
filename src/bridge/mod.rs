//! The JNI boundary. Each file holds the native methods of one Java class, as plain functions.
//!
//! A class with native methods calls `Bridge.bind` from its static initialiser, which registers
//! the list that [`methods_of`] gives for it. A Java declaration that differs from its Rust
//! function fails there.

mod buffers;
mod c_api;
mod cuda;
mod errors;
mod fabric;
mod log;
mod native;
mod pinned;
mod pools;
mod progress;
mod resources;
mod ucx;
mod ucx_worker;
mod values;

use crate::{Error, Kind, Result};
use jni::EnvUnowned;
use jni::objects::{JClass, JString};
use native::Method;

fn methods_of(class: &str) -> Result<Vec<Method>> {
    Ok(match class {
        "NativeBuffers" => buffers::methods(),
        "NativeCuda" => cuda::methods(),
        "NativeFabric" => fabric::methods(),
        "NativeLog" => log::methods(),
        "NativePinned" => pinned::methods(),
        "NativePools" => pools::methods(),
        "NativeProgress" => progress::methods(),
        "NativeResources" => resources::methods(),
        "NativeUcx" => ucx::methods(),
        "NativeWorker" => ucx_worker::methods(),
        _ => {
            return Err(Error::new(
                Kind::Internal,
                format!("{class} has no native methods"),
            ));
        }
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_dev_pinion_internal_Bridge_register<'local>(
    env: EnvUnowned<'local>,
    bridge: JClass<'local>,
    class: JClass<'local>,
    name: JString<'local>,
) {
    let env = values::Caller::new(env.into_raw());
    errors::guard(env, || {
        env.with(|env| {
            errors::remember_factory(env, &bridge)?;
            native::register(env, &class, &methods_of(&name.try_to_string(env)?)?)
        })
    })
}
