fn main() -> std::io::Result<()> {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnccl.so.2");
    gpualloc_sim_symbols::generate("symbols")
}
