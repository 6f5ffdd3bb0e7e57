//! What the driver's stream-ordered pools hold on one device, beside the blocks that they have handed out.

use gpualloc_stats::layout::Kept;

/// Of all pools together, each as it was last read.
#[derive(Clone, Copy, Default)]
pub struct PoolSizes {
    pub reserved_bytes: u64,
    /// The part that is within their release thresholds, and so outlasts a synchronisation.
    pub lasting_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct StreamPools {
    pub sizes: PoolSizes,
    pub used_bytes: u64,
}

impl StreamPools {
    /// `sure_bytes` is the least that they hold, if more is known just now than their thresholds tell.
    pub fn kept(&self, sure_bytes: Option<u64>) -> Kept {
        let beyond_blocks = |bytes: u64| bytes.saturating_sub(self.used_bytes);
        Kept {
            least_bytes: beyond_blocks(sure_bytes.unwrap_or(self.sizes.lasting_bytes)),
            most_bytes: beyond_blocks(self.sizes.reserved_bytes),
        }
    }
}
