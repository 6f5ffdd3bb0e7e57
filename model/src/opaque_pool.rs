//! Allocators that keep memory after the program has freed it, and do not show how much. They have no layer.

pub struct OpaquePool {
    /// Such as "CuPy's pool".
    pub title: &'static str,
    /// Follows the title, to say why its bytes are not all in use.
    pub remark: &'static str,
    /// How the names start of the libraries through which it takes memory. A Python extension's name is seldom telling,
    /// so one that lies in a folder listed here is named from that folder on.
    pub libraries: &'static [&'static str],
    /// The most blocks that it keeps, if it has such a limit.
    pub most_blocks: Option<u64>,
}

impl OpaquePool {
    /// Numba calls the driver from this file, through whichever binding is installed.
    pub const NUMBA_FILE: &str = "numba/cuda/cudadrv/driver.py";
    pub const NUMBA_LIBRARY: &str = "numba";

    pub const ALL: &[Self] = &[
        Self {
            title: "CuPy's pool",
            remark: "used or cached",
            libraries: &["cupy_backends/cuda/api/", "cupy/cuda/"],
            most_blocks: None,
        },
        Self {
            title: "RMM's pool",
            remark: "used or cached",
            libraries: &["librmm.", "rmm/pylibrmm/", "rmm/librmm/", "rmm/_lib/"],
            most_blocks: None,
        },
        Self {
            title: "Numba's arrays",
            remark: "used or in its queue of frees",
            libraries: &[Self::NUMBA_LIBRARY],
            most_blocks: Some(10),
        },
    ];

    pub fn filled_by(library: &str) -> Option<&'static Self> {
        let fills = |name: &&str| *name == library || (name.ends_with(['/', '.']) && library.starts_with(name));
        Self::ALL.iter().find(|pool| pool.libraries.iter().any(fills))
    }

    /// The name of a library at this path, if it lies in one of the folders.
    pub fn library_at(path: &str) -> Option<&str> {
        let mut folders = Self::ALL.iter().flat_map(|pool| pool.libraries).filter(|name| name.ends_with('/'));
        let start = folders.find_map(|folder| path.rfind(folder).filter(|&start| path[..start].ends_with('/')))?;
        // A checkout of such a name can hold a whole environment.
        Some(&path[start..]).filter(|name| !name.contains("-packages/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool_at(path: &str) -> Option<&'static str> {
        let library = OpaquePool::library_at(path).or(path.rsplit('/').next())?;
        OpaquePool::filled_by(library).map(|pool| pool.title)
    }

    #[test]
    fn a_pool_is_known_by_its_own_libraries_only() {
        assert_eq!(pool_at("/e/site-packages/cupy_backends/cuda/api/runtime.cpython-311.so"), Some("CuPy's pool"));
        assert_eq!(pool_at("/e/site-packages/librmm/lib64/librmm.so"), Some("RMM's pool"));
        assert_eq!(pool_at("/cupy/cuda/env/site-packages/torch/lib/libc10_cuda.so"), None);
        assert_eq!(["/src/mycupy/cuda/a.so", "/bin/numbat", "/lib/librmmx.so"].map(pool_at), [None; 3]);
    }
}
