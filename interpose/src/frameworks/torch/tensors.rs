//! Finds a tensor's block. PyTorch's layout is private, so it is first checked against the ledger, by reads that cannot
//! fault. Until that has succeeded nothing here finds anything, and categories are only what frames suggest.

use core::mem::transmute_copy;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use gpualloc_account::{Key, Shape, Tracker, heap};
use gpualloc_model::Layer;
use gpualloc_stats::layout::MAX_DIMENSIONS;
use once_cell::race::OnceRef;

use super::dtypes;
use crate::process::PerProcess;
use crate::stack::python::{self, Gil, Object};
use crate::{foreign, loader};

/// In a `TensorImpl` and in a `StorageImpl`.
const STORAGE: usize = 16;
const DATA: usize = 16;
const AUTOGRAD: usize = 24;
/// The result of an operator is not always the last block that it made, but one of the first few is.
const MOST_CHECKS: u32 = 256;

/// If PyTorch lacks one of these, its hook never runs and some category is wrong.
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
    requires_grad: extern "C" fn(Tensor) -> bool,
    tensor_class: usize,
    parameter_class: usize,
    /// Where a Python tensor has its `TensorImpl`, and where that has the Python tensor.
    python: OnceRef<'static, [usize; 2]>,
    python_is_unknown: AtomicBool,
}

/// What autograd keeps for a tensor. An address is 0 where there is none.
#[derive(Clone, Copy, Default)]
pub struct Autograd {
    pub requires_grad: bool,
    /// Its `grad_fn`.
    pub node: usize,
    /// One of these is the node that adds to its gradient, by the version of PyTorch. The other is no node.
    pub accumulators: [usize; 2],
    pub gradient_block: Option<Key>,
    pub gradient_node: usize,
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

    pub fn address(self) -> usize {
        self.0
    }
}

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

pub fn key(address: usize) -> Key {
    Key::in_pool(Layer::Torch, address as u64)
}

impl Layout {
    fn load(tracker: &Tracker) -> Option<&'static Self> {
        let mut libraries = loader::all();
        libraries.retain(|library| !library.is_ours());
        let symbol = |name| libraries.iter().find_map(|library| library.address_of(name));
        let layout = heap::leak(Self {
            // SAFETY: it is `TensorImpl::grad() const`, which only reads.
            grad: unsafe { transmute_copy(&symbol("_ZNK3c1010TensorImpl4gradEv")?) },
            // SAFETY: so does `TensorImpl::requires_grad() const`.
            requires_grad: unsafe { transmute_copy(&symbol("_ZNK3c1010TensorImpl13requires_gradEv")?) },
            tensor_class: foreign::read(symbol("THPVariableClass")?)?,
            parameter_class: foreign::read(symbol("ParameterClass")?)?,
            python: OnceRef::new(),
            python_is_unknown: AtomicBool::new(false),
        })?;
        tracker.set_categories_exact(NEEDED_FUNCTIONS.into_iter().all(|name| symbol(name).is_some()));
        Some(layout)
    }

    /// None for a tensor that has no memory of its own, such as one that wraps another.
    pub fn block(&self, tensor: Tensor) -> Option<Key> {
        // SAFETY: the tensor is alive and holds its storage, and the layout is checked.
        let word =
            |base: usize, offset: usize| Some(unsafe { *((base + offset) as *const usize) }).filter(|&word| word != 0);
        word(word(tensor.0, STORAGE)?, DATA).map(key)
    }

    /// An undefined tensor, which has no block, if it has none.
    pub fn grad(&self, tensor: Tensor) -> Tensor {
        *(self.grad)(tensor)
    }

    /// None for a tensor that autograd has never met.
    pub fn autograd(&self, tensor: Tensor) -> Option<Autograd> {
        // SAFETY: the tensor is alive, and the layout is checked.
        let record = Some(unsafe { *((tensor.0 + AUTOGRAD) as *const usize) }).filter(|&record| record != 0)?;
        // The record has a name, and then the gradient. The words that are wanted follow that.
        let offset = (core::ptr::from_ref((self.grad)(tensor)) as usize).checked_sub(record).filter(|&at| at < 64)?;
        // SAFETY: the record lives as long as the tensor, and has many more fields after these.
        let [gradient, node, first, second] = unsafe { *((record + offset) as *const [usize; 4]) };
        // Another thread's backward pass can replace the gradient at any instant, so the kernel reads that.
        let word =
            |base: usize, offset| (base != 0).then(|| foreign::read_by_kernel::<usize>(base.wrapping_add(offset)))?;
        let [storage, of_gradient] = foreign::read_by_kernel(gradient.wrapping_add(STORAGE)).unwrap_or([0; 2]);
        Some(Autograd {
            requires_grad: (self.requires_grad)(tensor),
            node,
            accumulators: [first, second],
            gradient_block: word(storage, DATA).map(key),
            gradient_node: word(of_gradient, offset + size_of::<usize>()).unwrap_or(0),
        })
    }

    /// With its bytes. None if it has more than five dimensions, or if its sizes are not where they are expected.
    pub fn shape(&self, tensor: Tensor) -> Option<(Shape, u64)> {
        // SAFETY: the tensor is alive, and is far longer than this. Its sizes follow its pointer to Python.
        let words = unsafe { *((tensor.0 + self.python.get()?[1] + size_of::<usize>()) as *const [u64; 14]) };
        let [dimensions, sizes @ .., _, _, _, _, _, _, elements, dtype] = words;
        let (sizes, mut extents) = (sizes.get(..dimensions as usize)?, [0; MAX_DIMENSIONS]);
        extents.get_mut(..sizes.len())?.copy_from_slice(sizes);
        let (dtype, element_bytes) = dtypes::describe(dtype as u8)?;
        let is_right = sizes.iter().try_fold(1u64, |product, &size| product.checked_mul(size)) == Some(elements);
        is_right.then_some((Shape { dtype, dimensions: sizes.len(), extents }, elements.saturating_mul(element_bytes)))
    }

    pub fn is_tensor(&self, object: Object) -> bool {
        object.is_instance(self.tensor_class)
    }

    pub fn tensor_of(&self, tracker: &Tracker, object: Object) -> Option<Tensor> {
        if !self.is_tensor(object) {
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

    /// What a weight that bitsandbytes has quantised needs beside its own block. The scales of its four-bit weights can
    /// be quantised in their turn.
    pub fn scales<'a>(&self, gil: &'a Gil, weight: Object<'a>) -> impl Iterator<Item = Object<'a>> + use<'a> {
        let is_plain = [self.tensor_class, self.parameter_class].contains(&weight.class()) || !self.is_tensor(weight);
        let [state, of_rows] = if is_plain { [None; 2] } else { gil.attributes(weight, ["quant_state", "SCB"]) };
        let states = core::iter::successors(state, |&state| gil.stored_attribute(state, b"state2")).take(2);
        let parts = |state| ["absmax", "code", "offset"].map(|name| gil.stored_attribute(state, name.as_bytes()));
        states.flat_map(parts).chain([of_rows]).flatten()
    }

    /// Gives its block, or for a subclass that wraps other tensors, as a `DTensor` does, theirs.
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
    pub fn blocks_within(&self, tracker: &Tracker, gil: &Gil, object: Object, most: usize, each: &mut impl FnMut(Key)) {
        self.tensors_within(tracker, gil, object, most, &mut |tensor| self.blocks(tracker, gil, tensor, each));
    }

    pub fn tensors_within(
        &self,
        tracker: &Tracker,
        gil: &Gil,
        object: Object,
        mut most: usize,
        each: &mut impl FnMut(Tensor),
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
        each: &mut impl FnMut(Tensor),
    ) {
        const DEEPEST: usize = 5;
        match self.tensor_of(tracker, object) {
            Some(tensor) => each(tensor),
            None if depth < DEEPEST => gil.contents(object, &mut |inner| {
                *left = left.saturating_sub(1);
                self.search(tracker, gil, inner, depth + 1, left, each);
                *left > 0
            }),
            None => {}
        }
    }
}
