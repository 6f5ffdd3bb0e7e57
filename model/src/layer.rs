//! The ways of measuring a process's memory. A new pool needs one row here.

pub struct About {
    /// What it measures, as the summary says it.
    pub title: &'static str,
    pub pool: Option<Pool>,
}

/// A layer that hands out pieces of what it has taken from another.
pub struct Pool {
    /// Such as "PyTorch".
    pub owner: &'static str,
    /// Where it takes its memory from.
    pub parent: Layer,
    /// How the names start of the libraries through which it does that. What they hold is a cache, not a leak.
    pub libraries: &'static [&'static str],
    /// What to raise when its own limit is reached.
    pub limit_setting: Option<&'static str>,
    /// What to set when it has room, but in pieces that are too small. For PyTorch it is one option of a variable.
    pub fragmentation_setting: Option<&'static str>,
    /// What makes it take memory only as it is needed, if it takes most of a card by default.
    pub on_demand_setting: Option<&'static str>,
}

impl Pool {
    const fn of(owner: &'static str, parent: Layer, libraries: &'static [&'static str]) -> Self {
        Self { owner, parent, libraries, limit_setting: None, fragmentation_setting: None, on_demand_setting: None }
    }
}

macro_rules! layers {
    ($($variant:ident = $name:literal, $title:literal $(, $pool:expr)?;)*) => {
        named! {
            /// From the innermost, which a program asks for, to the outermost, which the machine sees.
            Layer { $($variant = $name,)* }
        }

        impl Layer {
            pub const fn about(self) -> &'static About {
                match self {
                    $(Self::$variant => const { &About { title: $title, pool: layers!(@pool $($pool)?) } },)*
                }
            }
        }
    };
    (@pool) => { None };
    (@pool $pool:expr) => { Some($pool) };
}

layers! {
    Torch = "torch", "torch tensors (max_memory_allocated)", Pool {
        limit_setting: Some("torch.cuda.set_per_process_memory_fraction()"),
        fragmentation_setting: Some("expandable_segments:True"),
        ..Pool::of("PyTorch", Layer::Driver, &["libc10_cuda"])
    };
    Jax = "jax", "JAX arrays (peak_bytes_in_use)", Pool {
        limit_setting: Some("XLA_PYTHON_CLIENT_MEM_FRACTION"),
        fragmentation_setting: Some("XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async"),
        on_demand_setting: Some("XLA_PYTHON_CLIENT_PREALLOCATE=false"),
        ..Pool::of("JAX", Layer::Driver, &["xla_cuda_plugin"])
    };
    TensorFlow = "tensorflow", "TensorFlow tensors (get_memory_info)", Pool {
        limit_setting: Some("memory_limit in its LogicalDeviceConfiguration"),
        fragmentation_setting: Some("TF_GPU_ALLOCATOR=cuda_malloc_async"),
        on_demand_setting: Some("TF_FORCE_GPU_ALLOW_GROWTH=true"),
        ..Pool::of("TensorFlow", Layer::Driver, &["libtensorflow_"])
    };
    Driver = "driver", "taken from the driver";
    Nvml = "nvml", "whole process (nvidia-smi, sampled)";
    Graph = "graph", "captured in CUDA graphs";
    Managed = "managed", "managed (may not be resident)";
    Pinned = "pinned", "pinned host memory";
}

impl Layer {
    pub fn pool(self) -> Option<&'static Pool> {
        self.about().pool.as_ref()
    }

    pub fn is_pool(self) -> bool {
        self.pool().is_some()
    }

    /// The layer that it takes its memory from.
    pub fn parent(self) -> Option<Self> {
        self.pool().map(|pool| pool.parent)
    }

    /// Whether another pool takes its memory from it. Such a layer must know which library asked.
    pub fn is_parent(self) -> bool {
        const PARENTS: u64 = {
            let (mut bits, mut index) = (0, 0);
            while index < Layer::ALL.len() {
                if let Some(pool) = &Layer::ALL[index].about().pool {
                    bits |= 1 << pool.parent as u32;
                }
                index += 1;
            }
            bits
        };
        PARENTS >> self as u32 & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tracker takes a pool's lock before its parent's, so a circle would deadlock.
    #[test]
    fn a_pool_comes_before_its_parent() {
        assert!(Layer::ALL.into_iter().all(|layer| layer.parent().is_none_or(|parent| layer < parent)));
    }
}
