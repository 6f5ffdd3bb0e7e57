//! Autograd: which line made each node, what it saves, and the gradients that come of it.

use core::ffi::CStr;
use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use gpualloc_account::map::hash_bytes;
use gpualloc_account::{ModuleUpdate, Names, Saver, Tracker, heap};
use gpualloc_model::Category;
use gpualloc_stats::layout::Id;
use once_cell::race::OnceRef;

use super::keepers::graphs;
use super::state::{Context, Node, Origin, thread, wants_categories};
use super::tensors::{self, Tensor};
use crate::call::{Call, Returned};
use crate::errno;
use crate::loader::{self, Symbol};
use crate::process::{self, PerProcess};
use crate::stack::native;
use crate::stack::python::{self, Frames};

/// The origins of the latest nodes. A larger graph loses those of its oldest.
const ORIGINS: usize = 1 << 16;
/// In a word, from the top: what is left of the node's number and thread, whether it was made in `eval()`, a stack and a module.
const ID_BITS: u32 = 20;
const TAG_SHIFT: u32 = 2 * ID_BITS + 1;

/// A forward pass has made nodes since the last backward pass began.
static NEW_GRAPH: AtomicBool = AtomicBool::new(false);
static RING: PerProcess<OnceRef<'static, &'static [AtomicU64]>> = PerProcess::new();

/// A node's slot, and the tag that tells it from other nodes with that slot. Each thread numbers its own nodes.
fn slot(tracker: &Tracker, number: u64, thread_id: u64) -> Option<(&'static AtomicU64, u64)> {
    let make = || heap::leak(&*heap::collect((0..ORIGINS).map(|_| AtomicU64::new(0)))?.leak());
    let ring = RING.of(tracker)?.get_or_try_init(|| make().ok_or(())).ok()?;
    let index = number.wrapping_add(thread_id.wrapping_mul(ORIGINS as u64 * 5 / 13)) as usize % ORIGINS;
    Some((ring.get(index)?, ((number / ORIGINS as u64) << 12 ^ thread_id) << TAG_SHIFT))
}

/// `at::sequence_number::get_and_increment()`, which each new node calls.
pub fn number_node(call: &Call) -> Returned {
    let returned = call.forward();
    process::observe(|tracker| {
        static THREAD_ID: Symbol = Symbol::new("_ZN2at14RecordFunction15currentThreadIdEv");
        if !tracker.process.stacks {
            return None;
        }
        let Context { facts, node, module_id } = Context::read(tracker, &mut Frames::new(), call.address())?;
        thread().made_node.set(true);
        if node.is_none() && !NEW_GRAPH.load(Relaxed) {
            NEW_GRAPH.store(true, Relaxed);
        }
        thread().in_checkpoint.set(facts.is_some_and(|facts| facts.in_checkpoint));
        let inherited = node.map(|node| node.origin).unwrap_or_default();
        let stack = facts.map_or(inherited.stack, |facts| facts.stack);

        let address = THREAD_ID.resolve(|name| loader::all().iter().find_map(|library| library.address_of(name)))?;
        // SAFETY: the name spells out the signature. The node is about to make the same call.
        let thread_id = unsafe { transmute::<usize, extern "C" fn() -> u64>(address)() };
        let (in_eval, (slot, tag)) = (thread().pass.get().in_eval, slot(tracker, returned.0, thread_id)?);
        thread().last_node.set(Saver::new(returned.0, thread_id, in_eval));
        let ids = stack.0 << ID_BITS | module_id.unwrap_or(inherited.module_id).0;
        slot.store(tag | u64::from(in_eval) << (2 * ID_BITS) | ids, Relaxed);
        Some(())
    });
    returned
}

/// `Engine::evaluate_function(this, task, node, …)`.
pub fn evaluate(call: &Call) -> Returned {
    let before = thread().node.get();
    thread().accumulating.set((0, 0));
    super::workspaces::settle(false);
    process::observe(|tracker| {
        // Without Python there are no origins, and the native stack says more.
        if !tracker.process.stacks || !python::is_present() {
            return None;
        }
        let address = call.argument::<u64>(2) as usize;
        // SAFETY: a node is longer than this, and like any C++ object with virtual functions starts with its table,
        // which has its class's description just before it.
        let (words, class_name) = unsafe {
            let words = *(address as *const [u64; 8]);
            (words, *((*(words[0] as *const usize).sub(1)) as *const [usize; 2]).as_ref()?.last()?)
        };
        // Older nodes hold a weak pointer to themselves. What is read here only chooses a slot, whose tag checks it.
        let [number, _, _, thread_id] =
            *words.get(if words[1] == address as u64 { 3.. } else { 2.. })?.first_chunk()?;
        if NEW_GRAPH.load(Relaxed) && NEW_GRAPH.swap(false, Relaxed) {
            tracker.process.begin_backward_pass();
            graphs::AT_BACKWARD.store(Saver::new(number, thread_id, false).0, Relaxed);
        }
        let (slot, tag) = slot(tracker, number, thread_id)?;
        let id = |bits: u64| Id(bits & ((1 << ID_BITS) - 1));
        let origin = match slot.load(Relaxed) ^ tag {
            // The node that adds to a parameter's gradient has no number, and follows the one that computed it.
            _ if number == u64::MAX => before.origin,
            bits if bits >> TAG_SHIFT == 0 => {
                Origin { stack: id(bits >> ID_BITS), module_id: id(bits), in_eval: bits >> (2 * ID_BITS) != 0 }
            }
            _ => Origin::default(),
        };
        tracker.run_backward(origin.stack, origin.in_eval);
        let mut under_python = false;
        python::walk(1, |_| under_python = true);
        // A backward pass within a backward pass is still on an autograd thread.
        under_python &= before.call <= call.address() || before.under_python;
        thread().node.set(Node { call: call.address(), class_name, origin, under_python });
        Some(())
    });
    let returned = call.forward();
    super::workspaces::settle(true);
    let finished = Node { call: 0, ..thread().node.get() };
    thread().node.set(if before.call > call.address() { before } else { finished });
    thread().made_node.set(false);
    returned
}

/// The stack of a block that a node makes: the node's name, and then the line that made the node.
pub fn stack_of(node: &Node, names: &Names) -> Option<Id> {
    // SAFETY: the node is running, so its class is loaded.
    let name = plain_name(unsafe { CStr::from_ptr(node.class_name as *const _) }.to_bytes());
    let code = names.code(hash_bytes(name), || Some([name, b"<backward pass>"]))?;
    names.stack(&[(code, 0)], node.origin.stack)
}

/// `AddmmBackward0` for `N5torch8autograd9generated14AddmmBackward0E`. Template arguments are left out.
fn plain_name(mangled: &[u8]) -> &[u8] {
    let (mut rest, mut name) = (mangled.strip_prefix(b"*").unwrap_or(mangled), mangled);
    rest = rest.strip_prefix(b"N").unwrap_or(rest);
    while let Some((digits, after)) =
        rest.iter().position(|byte| !byte.is_ascii_digit()).and_then(|at| rest.split_at_checked(at))
    {
        let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        let Some(parts) = length.and_then(|length| after.split_at_checked(length)) else { break };
        (name, rest) = parts;
    }
    name
}

/// `SavedVariable(this, tensor, …)`.
pub fn save(call: &Call) {
    process::observe(|tracker| {
        let layout = tensors::layout(tracker)?;
        // A checkpoint saves its own inputs with no node, so then the frames are read again.
        let read_again = || Context::read(tracker, &mut Frames::new(), call.address());
        if thread().in_checkpoint.get() && read_again()?.facts.is_some_and(|facts| facts.in_checkpoint) {
            return None;
        }
        // SAFETY: the function is about to read the tensor.
        let tensor = unsafe { call.pointee::<Tensor>(1) }?;
        tracker.saved(layout.block(tensor)?, thread().last_node.get())
    });
}

/// `AccumulateGrad::apply`, whose arguments are only passed on.
pub fn accumulate(call: &Call) -> Returned {
    thread().accumulating.set((if wants_categories() { call.address() } else { 0 }, 0));
    let returned = call.forward();
    // SAFETY: the node is still running, and holds its parameter.
    unsafe { label_gradient() };
    returned
}

/// `TensorImpl::mutable_grad(this)`.
pub fn mutable_grad(call: &Call) {
    if let (accumulate @ 1.., 0) = thread().accumulating.get() {
        thread().accumulating.set((accumulate, call.argument::<u64>(0) as usize));
    }
}

/// A hook of the program's that runs once a gradient is set may drop it again, so it is labelled before that.
pub fn before_python(call: &Call) {
    if let (accumulate @ 1.., _) = thread().accumulating.get() {
        // After an exception the call is no longer on the stack, and the parameter may be gone.
        let frame = errno::keeping(|| native::first_frame_from(call, accumulate));
        let is_ours =
            |address| errno::keeping(|| loader::containing(address)).is_some_and(|image| image.library.is_ours());
        if frame.is_some_and(|frame| frame.stack_pointer == accumulate && is_ours(frame.return_address)) {
            // SAFETY: the node is still running.
            unsafe { label_gradient() };
        }
        thread().accumulating.set((0, 0));
    }
}

/// # Safety
/// The node whose parameter the thread remembers must be running.
unsafe fn label_gradient() -> Option<bool> {
    let address = Some(thread().accumulating.replace((0, 0)).1).filter(|&address| address != 0)?;
    process::observe(|tracker| {
        // SAFETY: the caller's promise.
        let (layout, parameter) = (tensors::layout(tracker)?, unsafe { Tensor::at(address) });
        let owner =
            tracker.find(layout.block(parameter)?).filter(|block| block.category() == Some(Category::Parameters))?;
        let module_id = ModuleUpdate::Offered(tracker.module_id_of(owner)?);
        Some(tracker.relabel(layout.block(layout.grad(parameter))?, Category::Gradients, module_id))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_named_without_namespaces_or_template_arguments() {
        let names = ["N5torch8autograd9generated14AddmmBackward0E", "N5torch8autograd7CppNodeI3FooEE", "6MyNode"];
        assert_eq!(names.map(|name| plain_name(name.as_bytes())), [&b"AddmmBackward0"[..], b"CppNode", b"MyNode"]);
    }
}
