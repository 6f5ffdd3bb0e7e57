//! What a process has not freed, leaving out the caches that frameworks keep on purpose.

use gpualloc_model::OpaquePool;

use super::{Counter, Layer, Process, Site, Usage, total};

impl Counter {
    fn unfreed_bytes(&self) -> u64 {
        self.live_bytes.saturating_add(self.reclaimed_bytes)
    }
}

impl Usage {
    pub fn unfreed_bytes(&self, layer: &Layer) -> u64 {
        let kept = self.sites_of(layer).filter(|site| site.opaque_pool().is_some());
        let bytes = self.layers.get(layer).map_or(0, Counter::unfreed_bytes);
        let bytes = bytes.saturating_sub(total(kept.map(Site::unfreed_bytes)));
        // A polled counter is last read before the framework shuts down and returns its pool.
        let pool_bytes =
            layer.parent().filter(|_| !layer.is_programs()).and_then(|parent| self.bytes_in_pools(&parent));
        bytes.min(pool_bytes.unwrap_or(u64::MAX)).saturating_sub(self.bytes_in_pools(layer).unwrap_or(0))
    }

    /// What the pools that sit on `layer` have not given back to it, used or not. None if none is known to sit on it.
    fn bytes_in_pools(&self, layer: &Layer) -> Option<u64> {
        if *layer == Layer::DRIVER {
            let pools = self.libraries.iter().filter(|library| fills_a_pool_on(layer, &library.name));
            pools.map(|library| library.live_bytes.saturating_add(library.reclaimed_bytes)).reduce(u64::saturating_add)
        } else {
            let pools = self.sites_of(layer).filter(|site| layer.is_pool() && site.is_cache());
            // Where no site is known to fill them, they still hold what they have handed out.
            let children = self.layers.iter().filter(|(child, _)| child.parent().as_ref() == Some(layer));
            let handed_out = children.map(|(_, counter)| counter.live_bytes).reduce(u64::saturating_add);
            pools.map(Site::unfreed_bytes).reduce(u64::saturating_add).max(handed_out.filter(|_| layer.is_pool()))
        }
    }
}

fn fills_a_pool_on(layer: &Layer, library: &str) -> bool {
    Layer::pooled_by(library).and_then(|pool| pool.parent()).as_ref() == Some(layer)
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

    /// The pool that may be keeping what this site has not freed.
    pub fn opaque_pool(&self) -> Option<&'static OpaquePool> {
        let pool = OpaquePool::filled_by(self.library.as_deref()?)?;
        pool.most_blocks.zip(self.live_blocks).is_none_or(|(most, live)| live <= most).then_some(pool)
    }

    /// It fills a pool.
    pub fn is_cache(&self) -> bool {
        if self.layer.is_pool() {
            // A pool that reports its own events is their caller, and the library that asked it is further out.
            let mut libraries = self.stack.iter().filter_map(|frame| frame.library.as_ref()).chain(&self.library);
            return libraries.any(|library| fills_a_pool_on(&self.layer, library));
        }
        let Some(library) = &self.library else { return false };
        if self.opaque_pool().is_some() {
            return true;
        }
        if self.layer == Layer::DRIVER {
            return fills_a_pool_on(&self.layer, library);
        }
        // Frameworks pool their pinned and managed memory too. PyTorch does the first in a library of its own.
        Layer::pooled_by(library).is_some() || (self.layer == Layer::PINNED && library.starts_with("libtorch_cuda"))
    }
}
