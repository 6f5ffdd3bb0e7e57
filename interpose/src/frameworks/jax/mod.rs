//! JAX. Its allocator is hidden inside its plugin, so the layer's totals are its own counters, read through the
//! plugin's C API. The calls of that API which make and end buffers say whose the bytes are.

mod arrays;
mod clients;
mod executables;
pub mod keepers;
mod origin;
mod pjrt;
mod poller;
mod refusals;

use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

pub use clients::poll;
use gpualloc_account::heap;
use gpualloc_model::Layer;
use gpualloc_stats::layout::Note;
use once_cell::race::OnceRef;
use pjrt::Api;

use crate::{errno, loader, process};

pub const ENTRY_POINT: &[u8] = b"GetPjrtApi";

static REAL_ENTRY_POINT: AtomicUsize = AtomicUsize::new(0);
static WRAPPED_TABLE: OnceRef<&[usize]> = OnceRef::new();

/// What `dlsym` gives in place of a plugin's entry point. Plugins for other hardware are left alone.
pub fn wrap_entry_point(address: usize) -> Option<usize> {
    loader::containing(address).filter(|image| image.library.file_name().contains(b"cuda"))?;
    let first = REAL_ENTRY_POINT.compare_exchange(0, address, SeqCst, SeqCst).map_or_else(|first| first, |_| address);
    (first == address).then_some(entry_point as *const () as usize)
}

extern "C" fn entry_point() -> *const usize {
    // SAFETY: this is handed out only once the real one is known.
    let table = unsafe { transmute::<usize, extern "C" fn() -> *const usize>(REAL_ENTRY_POINT.load(SeqCst))() };
    let wrap = || {
        // SAFETY: it is the plugin's table.
        let Some(real) = (unsafe { Api::adopt(table) }) else {
            process::note(Note::UnknownFramework, Some(Layer::Jax.name().as_bytes()));
            return None;
        };
        let words = real
            .0
            .iter()
            .enumerate()
            .map(|(index, &word)| wrapper(index).filter(|_| word != 0).map_or(word, |wrapper| wrapper as usize));
        heap::leak(&*heap::collect(words)?.leak())
    };
    errno::keeping(|| WRAPPED_TABLE.get_or_try_init(|| wrap().ok_or(()))).map_or(table, |wrapped| wrapped.as_ptr())
}

fn wrapper(function: usize) -> Option<unsafe extern "C" fn(*mut u64) -> usize> {
    Some(match function {
        pjrt::ERROR_MESSAGE => refusals::error_message,
        pjrt::CLIENT_CREATE => create_client,
        pjrt::CLIENT_DESTROY => destroy_client,
        pjrt::CLEAR_MEMORY_STATS => clear_stats,
        pjrt::BUFFER_FROM_HOST => arrays::from_host,
        pjrt::BUFFER_UNINITIALIZED => arrays::empty,
        pjrt::BUFFER_COPY_TO_DEVICE => arrays::copy::<{ pjrt::BUFFER_COPY_TO_DEVICE }>,
        pjrt::BUFFER_COPY_TO_MEMORY => arrays::copy::<{ pjrt::BUFFER_COPY_TO_MEMORY }>,
        pjrt::BUFFER_DELETE => arrays::end::<{ pjrt::BUFFER_DELETE }>,
        pjrt::BUFFER_DESTROY => arrays::end::<{ pjrt::BUFFER_DESTROY }>,
        pjrt::EXECUTE => arrays::execute,
        pjrt::LOADED_EXECUTABLE_DESTROY => arrays::destroy_executable,
        _ => return None,
    })
}

unsafe extern "C" fn create_client(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    let error = unsafe { Api::forward(pjrt::CLIENT_CREATE, arguments) };
    if let Some(api) = Api::real().filter(|_| error == 0) {
        // SAFETY: the call has succeeded, and so has written it.
        poller::watch(api, unsafe { *arguments.add(pjrt::CREATED_CLIENT) });
    }
    error
}

unsafe extern "C" fn destroy_client(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe {
        poller::stop_watching(Some(*arguments.add(pjrt::OBJECT)));
        Api::forward(pjrt::CLIENT_DESTROY, arguments)
    }
}

unsafe extern "C" fn clear_stats(arguments: *mut u64) -> usize {
    poll();
    // SAFETY: JAX's own arguments.
    unsafe { Api::forward(pjrt::CLEAR_MEMORY_STATS, arguments) }
}
