//! What a process has not freed, leaving out the caches that frameworks keep on purpose.

use super::{Layer, Process, Site, Usage, total};

impl Usage {
    pub fn unfreed_bytes(&self, layer: &Layer) -> u64 {
        let live_bytes = self.layers.get(layer).map_or(0, |counter| counter.live_bytes);
        if *layer == Layer::DRIVER {
            live_bytes.saturating_sub(self.pool_bytes().unwrap_or(0))
        } else if layer.is_framework() {
            // A polled counter is last read before the framework shuts down and returns its pool.
            live_bytes.min(self.pool_bytes().unwrap_or(u64::MAX))
        } else {
            live_bytes
        }
    }

    /// What frameworks' pools hold now, used or not. None if no library is known to be one.
    fn pool_bytes(&self) -> Option<u64> {
        let pools = self.libraries.iter().filter(|library| Layer::pooled_by(&library.name).is_some());
        pools.map(|library| library.live_bytes).reduce(u64::saturating_add)
    }
}

impl Process {
    /// The same for the layers that belong to no device.
    pub fn unfreed_bytes(&self, layer: &Layer) -> u64 {
        let cached = self.sites.iter().filter(|site| site.layer == *layer && site.is_cache());
        let live_bytes = self.layers.get(layer).map_or(0, |counter| counter.live_bytes);
        live_bytes.saturating_sub(total(cached.map(|site| site.live_bytes)))
    }
}

impl Site {
    /// It fills a framework's pool.
    pub fn is_cache(&self) -> bool {
        let Some(library) = &self.library else { return false };
        // PyTorch's pool of pinned memory is in another library than its pool of device memory.
        Layer::pooled_by(library).is_some() || (self.layer == Layer::PINNED && library.starts_with("libtorch_cuda"))
    }
}
