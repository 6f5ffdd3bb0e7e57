fn main() {
    // The older kind of search path, which comes before LD_LIBRARY_PATH.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--disable-new-dtags");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-rpath,$ORIGIN");
}
