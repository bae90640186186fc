//! Entry points of libraries that are opened at run time.

/// Declares a struct of C function pointers, with `resolve` to fill it from a library.
///
/// `resolve` fails with the name of the first missing function. Functions under `optional` become
/// `Option`s instead. Statuses and enums should be declared as integers, since a newer library
/// may return values that its older bindings lack.
macro_rules! entry_points {
    (
        $(#[$meta:meta])* $vis:vis struct $name:ident {
            $(fn $function:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)*
        }
        $(optional {
            $(fn $extra:ident($($extra_argument:ty),* $(,)?) $(-> $extra_result:ty)?;)*
        })?
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case)]
        $vis struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($(pub $extra:
                Option<unsafe extern "C" fn($($extra_argument),*) $(-> $extra_result)?>,)*)?
        }

        impl $name {
            /// # Safety
            /// The library's functions must have the declared types, and it must stay loaded.
            $vis unsafe fn resolve(
                library: &::libloading::Library,
            ) -> ::std::result::Result<Self, &'static str> {
                // SAFETY: the caller vouches for the types and for the library's life.
                unsafe {
                    Ok(Self {
                        $($function: *library
                            .get(stringify!($function))
                            .map_err(|_| stringify!($function))?,)*
                        $($($extra: library.get(stringify!($extra)).ok().map(|found| *found),)*)?
                    })
                }
            }
        }
    };
}

pub(crate) use entry_points;
