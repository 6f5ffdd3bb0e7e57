//! The names that all parts of gpualloc share, each declared once.

#![no_std]
#![forbid(unsafe_code)]

/// For code that serves every enum of `named!` alike.
pub trait Named: Copy + Eq {
    fn name(self) -> &'static str;
    fn named(name: &str) -> Option<Self>;
}

/// Declares an enum whose variants each have a name, by which reports and shared memory know them.
macro_rules! named {
    ($(#[$about:meta])* $type:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type { $($(#[$note])* $variant,)* }

        impl $type {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn c_name(self) -> &'static core::ffi::CStr {
                let name = match self { $(Self::$variant => concat!($name, "\0"),)* };
                core::ffi::CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default()
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|one| one.name() == name)
            }
        }

        impl $crate::Named for $type {
            fn name(self) -> &'static str {
                Self::name(self)
            }

            fn named(name: &str) -> Option<Self> {
                Self::named(name)
            }
        }
    };
}

mod category;
mod cause;
mod growth;
mod keeper;
mod layer;
mod opaque_pool;
mod warning;

pub use category::{Category, Phase, TRANSFORMERS_CACHES, makes_kv_cache};
pub use cause::Cause;
pub use growth::{GrowthVerdict, Uncertainty};
pub use keeper::{KeeperKind, Occasion, WasteKind};
pub use layer::{About, Layer, MOST_NAME_BYTES, Pool};
pub use opaque_pool::OpaquePool;
pub use warning::WarningCode;
