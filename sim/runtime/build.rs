fn main() -> std::io::Result<()> {
    let major = if env!("CARGO_PKG_NAME").ends_with("-12") { 12 } else { 13 };
    println!("cargo::rustc-env=CUDA_MAJOR={major}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudart.so.{major}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    gpualloc_sim_symbols::generate(if major == 12 { "../symbols" } else { "symbols" })
}
