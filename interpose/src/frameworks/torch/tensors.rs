//! Finds a tensor's block. PyTorch's layout is private, so it is first checked against the ledger, by reads that cannot
//! fault. Until that has succeeded nothing here finds anything, and categories are only what frames suggest.

use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use gpualloc_account::{Key, Tracker, heap};
use gpualloc_model::Layer;
use once_cell::race::OnceRef;

use crate::process::PerProcess;
use crate::stack::python::{self, Gil, Object};
use crate::{foreign, loader};

/// In a `TensorImpl` and in a `StorageImpl`.
const STORAGE: usize = 16;
const DATA: usize = 16;
/// The result of an operator is not always the last block that it made, but one of the first few is.
const MOST_CHECKS: u32 = 256;

/// Each stands for a hook without which some category would be wrong.
const NEEDED_FUNCTIONS: [&str; 5] = [
    "_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb",
    "_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE",
    "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE",
    "_ZN2at15sequence_number17get_and_incrementEv",
    "_ZN2at14RecordFunction3endEv",
];

#[derive(Default)]
struct Check {
    layout: OnceRef<'static, Layout>,
    failures: AtomicU32,
}

static CHECK: PerProcess<Check> = PerProcess::new();

/// A layout that has been checked.
pub struct Layout {
    grad: extern "C" fn(Tensor) -> &'static Tensor,
    tensor_class: usize,
    parameter_class: usize,
    /// Where a Python tensor has its `TensorImpl`, and where that has the Python tensor.
    python: OnceRef<'static, [usize; 2]>,
    python_is_unknown: AtomicBool,
}

/// The address of a `TensorImpl` that is alive.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Tensor(usize);

impl Tensor {
    /// # Safety
    /// It must be the address of a `TensorImpl`, which stays alive while this is used.
    pub unsafe fn at(address: usize) -> Self {
        Self(address)
    }
}

#[inline]
pub fn layout(tracker: &Tracker) -> Option<&'static Layout> {
    CHECK.of(tracker)?.layout.get()
}

/// `tensor` is an `at::Tensor` that an operator gives to Python.
#[cold]
pub fn check(tracker: &Tracker, tensor: usize) -> Option<&'static Layout> {
    let check = CHECK.of(tracker).filter(|check| python::is_present() && check.failures.load(Relaxed) < MOST_CHECKS)?;
    let data = [0, STORAGE, DATA].into_iter().try_fold(tensor, |at, offset| foreign::read(at.wrapping_add(offset)));
    let Some(found) = data.and_then(|data| tracker.find(key(data))).and_then(|_| Layout::load(tracker)) else {
        check.failures.fetch_add(1, Relaxed);
        return None;
    };
    Some(check.layout.get_or_init(|| found))
}

#[inline]
pub fn key(address: usize) -> Key {
    Key::in_pool(Layer::Torch, address as u64)
}

impl Layout {
    fn load(tracker: &Tracker) -> Option<&'static Self> {
        let mut modules = loader::all();
        modules.retain(|module| !module.is_ours());
        let symbol = |name| modules.iter().find_map(|module| module.address_of(name));
        let layout = heap::leak(Self {
            // SAFETY: it is `TensorImpl::grad() const`, which only reads.
            grad: unsafe {
                transmute::<usize, extern "C" fn(Tensor) -> &'static Tensor>(symbol("_ZNK3c1010TensorImpl4gradEv")?)
            },
            tensor_class: foreign::read(symbol("THPVariableClass")?)?,
            parameter_class: foreign::read(symbol("ParameterClass")?)?,
            python: OnceRef::new(),
            python_is_unknown: AtomicBool::new(false),
        })?;
        tracker.set_categories_exact(NEEDED_FUNCTIONS.into_iter().all(|name| symbol(name).is_some()));
        Some(layout)
    }

    /// None for a tensor that has no memory of its own, such as one that wraps another.
    #[inline]
    pub fn block(&self, tensor: Tensor) -> Option<Key> {
        // SAFETY: the tensor is alive and holds its storage, and the layout is checked.
        let word =
            |base: usize, offset: usize| Some(unsafe { *((base + offset) as *const usize) }).filter(|&word| word != 0);
        word(word(tensor.0, STORAGE)?, DATA).map(key)
    }

    /// An undefined tensor, which has no block, if it has none.
    #[inline]
    pub fn grad(&self, tensor: Tensor) -> Tensor {
        *(self.grad)(tensor)
    }

    #[inline]
    pub fn tensor_of(&self, tracker: &Tracker, object: Object) -> Option<Tensor> {
        if !object.is_instance(self.tensor_class) {
            return None;
        }
        let [offset, _] = self.python.get().or_else(|| self.check_python(tracker, object))?;
        // SAFETY: it is a Python tensor, and the layout is checked.
        Some(Tensor(unsafe { *((object.address() + offset) as *const usize) })).filter(|tensor| tensor.0 != 0)
    }

    /// The two point at each other. The lowest bit of the way back is a flag.
    #[cold]
    fn check_python(&self, tracker: &Tracker, object: Object) -> Option<&'static [usize; 2]> {
        let leads_back = |offset: usize| {
            let words: [usize; 12] = foreign::read(foreign::read(object.address() + offset)?)?;
            Some([offset, words.iter().position(|word| word & !1 == object.address())? * size_of::<usize>()])
        };
        let found = (!self.python_is_unknown.load(Relaxed)).then(|| [16, 24].into_iter().find_map(leads_back))?;
        let Some(offsets) = found.and_then(heap::leak) else {
            self.python_is_unknown.store(true, Relaxed);
            tracker.set_categories_exact(false);
            return None;
        };
        Some(self.python.get_or_init(|| offsets))
    }

    /// Gives its block, or for a subclass that wraps other tensors, as a `DTensor` does, theirs.
    #[inline]
    pub fn blocks(&self, tracker: &Tracker, gil: &Gil, tensor: Tensor, each: &mut impl FnMut(Key)) {
        match self.block(tensor) {
            Some(block) => each(block),
            None => drop(self.wrapped_blocks(tracker, gil, tensor, 0, each)),
        }
    }

    fn wrapped_blocks(
        &self,
        tracker: &Tracker,
        gil: &Gil,
        tensor: Tensor,
        depth: usize,
        each: &mut dyn FnMut(Key),
    ) -> Option<()> {
        // SAFETY: the layout is checked, and a tensor's Python object is null or lives as long as the tensor.
        let object = unsafe { Object::at(*((tensor.0 + self.python.get()?[1]) as *const usize) & !1) }?;
        if [self.tensor_class, self.parameter_class].contains(&object.class()) || depth > 2 {
            return None;
        }
        let own_grad = self.grad(tensor);
        let mut visit = |inner| match self.tensor_of(tracker, inner).filter(|inner| ![tensor, own_grad].contains(inner))
        {
            Some(inner) => {
                self.block(inner).map(&mut *each).or_else(|| self.wrapped_blocks(tracker, gil, inner, depth + 1, each))
            }
            None => None,
        };
        // They are in its slots, or in its dict.
        gil.contents(object, &mut |attribute| {
            visit(attribute);
            gil.items(attribute).for_each(|(_, value)| _ = visit(value));
            true
        });
        Some(())
    }

    /// Gives the blocks of the tensors in an object, through a few levels of containers. It looks at `most` objects.
    pub fn blocks_within(
        &self,
        tracker: &Tracker,
        gil: &Gil,
        object: Object,
        mut most: usize,
        each: &mut impl FnMut(Key),
    ) {
        self.search(tracker, gil, object, 0, &mut most, each);
    }

    fn search(
        &self,
        tracker: &Tracker,
        gil: &Gil,
        object: Object,
        depth: usize,
        left: &mut usize,
        each: &mut impl FnMut(Key),
    ) {
        const DEEPEST: usize = 5;
        match self.tensor_of(tracker, object) {
            Some(tensor) => self.blocks(tracker, gil, tensor, each),
            None if depth < DEEPEST => gil.contents(object, &mut |inner| {
                *left = left.saturating_sub(1);
                self.search(tracker, gil, inner, depth + 1, left, each);
                *left > 0
            }),
            None => {}
        }
    }
}
