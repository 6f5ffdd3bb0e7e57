//! Two threads on every GPU allocate through cudarc, and each prints the most that it held.
//!
//!     cargo build --release --example threads
//!     gpualloc run --simulate 2x16GiB -- target/release/examples/threads

use std::error::Error;
use std::thread;

use cudarc::driver::{CudaContext, DriverError};

const MIB: usize = 1 << 20;

/// Keeps its weights, and takes a larger scratch buffer at each step. Gives the most bytes that it held.
fn work(ordinal: usize, weights_bytes: usize) -> Result<usize, DriverError> {
    let stream = CudaContext::new(ordinal)?.new_stream()?;
    let weights = stream.alloc_zeros::<u8>(weights_bytes)?;
    let mut most_bytes = 0;
    for step in 1..=4 {
        let scratch = stream.alloc_zeros::<u8>(step * 16 * MIB)?;
        most_bytes = most_bytes.max(weights.num_bytes() + scratch.num_bytes());
    }
    stream.synchronize()?;
    Ok(most_bytes)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut workers = Vec::new();
    for ordinal in 0..CudaContext::device_count()? as usize {
        for (role, weights_mib) in [("trainer", 256), ("loader", 32)] {
            let name = format!("{role}-{ordinal}");
            let weights_bytes = weights_mib * (ordinal + 1) * MIB;
            workers
                .push((name.clone(), thread::Builder::new().name(name).spawn(move || work(ordinal, weights_bytes))?));
        }
    }
    for (name, worker) in workers {
        println!("{name} held {} MiB", worker.join().expect("a worker panicked")? / MIB);
    }
    Ok(())
}
