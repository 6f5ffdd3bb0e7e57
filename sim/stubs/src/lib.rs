//! One library that stands in for cuBLAS, cuDNN and all the others that a framework must find.
#![allow(non_snake_case)]

mod behaviours;
mod cudnn;

/// Every stub takes the same number of words. Those that the caller did not pass are harmless if they are not used.
macro_rules! stubs {
    ($($behaviour:ident $parameters:tt: $($name:ident)*;)*) => { $(stubs!(@group $behaviour $parameters $($name)*);)* };
    (@group gap ($code:expr) $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> usize {
            gap(stringify!($name), $code)
        }
    )*};
    (@group $behaviour:ident $parameters:tt $($name:ident)*) => {
        stubs!(@words [a b c d e f g h i j k l m n o p q r s t u v w x] $behaviour $parameters $($name)*);
    };
    (@words [$($word:ident)*] $behaviour:ident $parameters:tt $($name:ident)*) => {
        const _: () = {
            extern "C" fn behave($($word: usize),*) -> usize {
                behaviours::Call::of(&[$($word),*]).$behaviour $parameters
            }
            $(gpualloc_sim_machine::alias!($name => "{}", sym behave);)*
        };
    };
}

#[inline(never)]
fn gap(function: &str, code: usize) -> usize {
    gpualloc_sim_machine::note_gap(function);
    code
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
