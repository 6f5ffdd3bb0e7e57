fn main() -> std::io::Result<()> {
    gpualloc_sim_symbols::generate("symbols")
}
