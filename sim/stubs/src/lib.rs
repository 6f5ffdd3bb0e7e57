//! One library that stands in for cuBLAS, cuDNN and all the others that a framework must find.
#![allow(non_snake_case)]

mod behaviours;

/// Every stub takes the same number of words. On x86-64 those that the caller did not pass are harmless if unused.
macro_rules! stub {
    ($name:ident: $behaviour:ident($($parameter:expr),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize,
        ) -> usize {
            behaviours::Call([a, b, c, d, e, f, g, h, i, j, k]).$behaviour($($parameter),*)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
