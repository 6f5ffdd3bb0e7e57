//! Walks a thread's frames and reads their code objects.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

use gpualloc_account::map::mix;
use gpualloc_stats::layout::MAX_FRAMES;

use super::interpreter::Interpreter;
use super::memory::{TYPE, field};
use super::objects::Object;
use super::strings;
use super::versions::{Instruction, VERSIONS, Version};

/// In both `str` and `bytes`.
const CACHED_HASH: usize = 24;
const OWNED_BY_GENERATOR: u8 = 1;
const FIRST_OWNER_WITHOUT_CODE: u8 = 3;

/// It lasts only while its thread stays in the hook, or waits for the GIL.
#[derive(Clone, Copy)]
pub struct Frame {
    python: &'static Interpreter,
    version: &'static Version,
    pub address: usize,
    pub(super) code: usize,
    /// Of the current instruction, in bytes.
    pub offset: isize,
}

/// Where the calling thread's frames are, innermost first. It must not outlive the hook that has read it.
pub struct Frames {
    addresses: [MaybeUninit<usize>; MAX_FRAMES],
    depth: usize,
    /// Where a frame's first local variable is.
    locals: usize,
}

impl Frames {
    #[inline(always)]
    pub fn new() -> Self {
        Self { addresses: [const { MaybeUninit::uninit() }; MAX_FRAMES], depth: 0, locals: 0 }
    }

    /// Gives their fingerprint, or None if the thread has no frames.
    pub fn read(&mut self) -> Option<u64> {
        // With one copy for each version the offsets are constants, which halves the work.
        fn of<const INDEX: usize>(frames: &mut Frames, python: &'static Interpreter) -> Option<u64> {
            let (version, mut hash, mut depth) = (VERSIONS.get(INDEX)?, 0u64, 0);
            walk_as(version, python, (python.thread_state)(), MAX_FRAMES, |frame| {
                // In a sum, no frame's term waits for the one before.
                hash = hash.wrapping_add(mix((depth as u64) << 24, frame.code_key() ^ frame.offset as u64));
                frames.addresses.get_mut(depth).map(|slot| slot.write(frame.address));
                depth += 1;
            });
            (frames.depth, frames.locals) = (depth, version.frame.locals);
            Some(hash).filter(|&hash| hash != 0)
        }
        let python = super::interpreter::current()?;
        let copies: [fn(&mut Frames, &'static Interpreter) -> Option<u64>; VERSIONS.len()] =
            [of::<0>, of::<1>, of::<2>, of::<3>, of::<4>, of::<5>, of::<6>];
        copies.get((python.version.minor - VERSIONS[0].minor) as usize)?(self, python)
    }

    /// A parameter of the function at that depth, counting `*args` and `**kwargs` after the named ones.
    ///
    /// # Safety
    /// The function must have that many.
    pub unsafe fn parameter(&self, depth: usize, index: usize) -> Option<Object<'_>> {
        // SAFETY: the addresses up to the depth are written, and the caller's promise.
        unsafe { local(self.addresses.get(..self.depth)?.get(depth)?.assume_init() + self.locals, index) }
    }
}

/// # Safety
/// The frame must have that variable.
#[inline(always)]
unsafe fn local<'a>(locals: usize, index: usize) -> Option<Object<'a>> {
    // SAFETY: the caller's promise. From 3.14 on a reference can be tagged as borrowed.
    unsafe { Object::at(field::<usize>(locals, index * size_of::<usize>()) & !3) }
}

/// Innermost first.
pub fn walk(python: &'static Interpreter, most: usize, each: impl FnMut(&Frame)) {
    walk_as(python.version, python, (python.thread_state)(), most, each);
}

/// The frames of any thread, which stand still while the caller has the GIL.
pub(super) fn walk_thread(python: &'static Interpreter, state: usize, each: impl FnMut(&Frame)) {
    walk_as(python.version, python, state, usize::MAX, each);
}

#[inline(always)]
fn walk_as(
    version: &'static Version,
    python: &'static Interpreter,
    state: usize,
    most: usize,
    mut each: impl FnMut(&Frame),
) {
    // At exit, the states of daemon threads are freed while those threads run on.
    if state == 0 || (python.is_finalizing)() != 0 {
        return;
    }
    // SAFETY: the offsets are this version's, and this thread's frames hold their code objects while it is here.
    unsafe {
        let mut next: usize = field(state, version.current_frame);
        if let Some(offset) = version.through_c_frame.filter(|_| next != 0) {
            next = field(next, offset);
        }
        let mut left = most;
        while next != 0 && left > 0 {
            let address = next;
            next = field(address, version.frame.previous);
            if let Instruction::Pointer { owner, .. } = version.frame.instruction
                && version.minor >= 12
                && field::<u8>(address, owner) >= FIRST_OWNER_WITHOUT_CODE
            {
                continue;
            }
            // From 3.13 on a frame can run something else, and a reference can be tagged as borrowed.
            let tags = if version.minor >= 13 { 3 } else { 0 };
            let code = field::<usize>(address, version.frame.code) & !tags;
            if version.minor >= 13 && (code == 0 || field::<usize>(code, TYPE) != python.code_type) {
                continue;
            }
            let offset = match version.frame.instruction {
                Instruction::Index { at, unit } => field::<i32>(address, at) as isize * unit,
                Instruction::Pointer { at, owner, bytecode, first_traceable } => {
                    let offset = field::<usize>(address, at).wrapping_sub(code + bytecode) as isize;
                    let started = offset >= field::<i32>(code, first_traceable) as isize * 2;
                    if !started && field::<u8>(address, owner) != OWNED_BY_GENERATOR {
                        continue;
                    }
                    offset
                }
            };
            left -= 1;
            each(&Frame { python, version, address, code, offset });
        }
    }
}

impl Frame {
    /// Stands for the code's name, file and lines. Its address would not do: a freed one's is used again.
    #[inline(always)]
    pub fn code_key(&self) -> u64 {
        let layout = &self.version.code;
        // SAFETY: the code object is alive.
        let first_line = unsafe { field::<u32>(self.code, layout.first_line) };
        let names = self.content(layout.file) ^ self.content(layout.name).rotate_left(21);
        names ^ self.content(layout.line_table).rotate_left(42) ^ u64::from(first_line) << 32
    }

    /// The hash that Python keeps in one of the code's strings.
    #[inline(always)]
    fn content(&self, offset: usize) -> u64 {
        // SAFETY: the code object holds a `str` or a `bytes` there.
        let (object, hash) = unsafe {
            let object: usize = field(self.code, offset);
            (object, field::<u64>(object, CACHED_HASH))
        };
        if hash == u64::MAX { first_hash(self.python, object) } else { hash }
    }

    /// Each is empty if it cannot be read.
    pub fn name_and_file(&self) -> [Vec<u8>; 2] {
        let layout = &self.version.code;
        // SAFETY: the code object is alive, and so are its strings.
        [layout.name, layout.file].map(|offset| unsafe { strings::read_alive(self.python, field(self.code, offset)) })
    }

    /// Empty unless it is ASCII.
    pub fn name(&self) -> &[u8] {
        // SAFETY: the code object is alive, and so are its strings.
        unsafe { strings::ascii(self.python, field(self.code, self.version.code.name)) }
    }

    /// How many parameters it has, counting `*args` and `**kwargs`.
    pub fn parameters(&self) -> usize {
        const ARGS_AND_KWARGS: u32 = 0x4 | 0x8;
        let layout = &self.version.code;
        // SAFETY: the code object is alive. The count of keyword-only ones comes two after that of the others.
        let [positional, _, keyword_only] = unsafe { field::<[u32; 3]>(self.code, layout.parameters) };
        // SAFETY: the same.
        let variable = (unsafe { field::<u32>(self.code, layout.flags) } & ARGS_AND_KWARGS).count_ones();
        (positional + keyword_only + variable) as usize
    }

    /// The object stays alive while the frame does, which is until the hook returns.
    pub fn parameter<'a>(&self, index: usize) -> Option<Object<'a>> {
        // SAFETY: parameters are the first variables.
        (index < self.parameters()).then(|| unsafe { local(self.address + self.version.frame.locals, index) })?
    }

    /// 0 if there is none.
    pub fn line(&self) -> u32 {
        (self.python.line_of)(self.code, self.offset as i32).try_into().unwrap_or(0)
    }
}

/// Python works it out and keeps it, which allocates nothing. A subclass could run code of its own.
#[cold]
fn first_hash(python: &Interpreter, object: usize) -> u64 {
    // SAFETY: the object is alive.
    let class = unsafe { field::<usize>(object, TYPE) };
    if [python.str_type, python.bytes_type].contains(&class) { (python.hash)(object) } else { 0 }
}
