fn main() {
    // The library must mean its own hook when it takes a hook's address, and must never enter the loader to bind a
    // symbol late, since it runs under other libraries' locks.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic,-z,now");
}
