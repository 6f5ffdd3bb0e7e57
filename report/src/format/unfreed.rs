//! What a process has not freed, leaving out the caches that frameworks keep on purpose.

use super::{Counter, Layer, Process, Site, Usage, total};

impl Counter {
    fn unfreed_bytes(&self) -> u64 {
        self.live_bytes.saturating_add(self.reclaimed_bytes)
    }
}

impl Usage {
    pub fn unfreed_bytes(&self, layer: &Layer) -> u64 {
        let bytes = self.layers.get(layer).map_or(0, Counter::unfreed_bytes);
        if *layer == Layer::DRIVER {
            bytes.saturating_sub(self.pool_bytes().unwrap_or(0))
        } else if layer.is_framework() {
            // A polled counter is last read before the framework shuts down and returns its pool.
            bytes.min(self.pool_bytes().unwrap_or(u64::MAX))
        } else {
            bytes
        }
    }

    /// What frameworks' pools have not given back, used or not. None if no library is known to be one.
    fn pool_bytes(&self) -> Option<u64> {
        let pools = self.libraries.iter().filter(|library| Layer::pooled_by(&library.name).is_some());
        pools.map(|library| library.live_bytes.saturating_add(library.reclaimed_bytes)).reduce(u64::saturating_add)
    }
}

impl Process {
    /// The same for the layers that belong to no device.
    pub fn unfreed_bytes(&self, layer: &Layer) -> u64 {
        let cached = self.sites.iter().filter(|site| site.layer == *layer && site.is_cache());
        let bytes = self.layers.get(layer).map_or(0, Counter::unfreed_bytes);
        bytes.saturating_sub(total(cached.map(Site::unfreed_bytes)))
    }
}

impl Site {
    pub fn unfreed_bytes(&self) -> u64 {
        self.live_bytes.saturating_add(self.reclaimed_bytes)
    }

    /// It fills a framework's pool.
    pub fn is_cache(&self) -> bool {
        let Some(library) = &self.library else { return false };
        // PyTorch's pool of pinned memory is in another library than its pool of device memory.
        Layer::pooled_by(library).is_some() || (self.layer == Layer::PINNED && library.starts_with("libtorch_cuda"))
    }
}
