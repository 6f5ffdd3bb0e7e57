//! The ways of measuring a process's memory. A new pool needs one row here.

use crate::Category;

/// Of a pool that the program names.
pub const MOST_NAME_BYTES: usize = 32;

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
    /// All that is known of a pool that the program names.
    pub const NAMED: Self = Self::of("", Layer::Driver, &[]);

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
    Ggml = "ggml", "ggml buffers (as llama.cpp logs them)", Pool::of("ggml", Layer::Driver, &["libggml-cuda"]);
    FirstNamed = "(first named)", "", Pool::NAMED;
    SecondNamed = "(second named)", "", Pool::NAMED;
    ThirdNamed = "(third named)", "", Pool::NAMED;
    FourthNamed = "(fourth named)", "", Pool::NAMED;
    Driver = "driver", "taken from the driver";
    Nvml = "nvml", "whole process (nvidia-smi, sampled)";
    Graph = "graph", "captured in CUDA graphs";
    Managed = "managed", "managed (may not be resident)";
    Pinned = "pinned", "pinned host memory";
}

impl Layer {
    /// A process gives these to the pools that its program names, and they go by those names outside it.
    pub const NAMED: [Self; 4] = [Self::FirstNamed, Self::SecondNamed, Self::ThirdNamed, Self::FourthNamed];

    pub fn built_in() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|layer| !Self::NAMED.contains(layer))
    }

    /// Whether a program may give a pool this name, which must serve in a flag, a metric and a logger's key.
    pub fn is_free_name(name: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte);
        (1..=MOST_NAME_BYTES).contains(&name.len())
            && name.bytes().all(is_plain)
            && Self::named(name).is_none()
            && Category::named(name).is_none()
    }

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
