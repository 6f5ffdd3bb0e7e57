//! Where a walk of Python's objects starts: the frames of all threads, the modules, and all that the collector tracks.

use core::ffi::c_int;

use super::frames::{self, Frame};
use super::memory::{field, tuple_items};
use super::objects::{Gil, Object};
use crate::foreign;

/// An object that the collector tracks has two words of links before it.
const LINKS_BYTES: usize = 16;

impl Gil {
    /// The newest thread comes first, and of each thread the innermost frame. False if they cannot be read safely.
    pub fn all_frames(&self, mut each: impl FnMut(&Frame)) -> bool {
        if self.python.shows_dying_frames {
            return false;
        }
        let api = &self.python.api;
        let mut state = (api.first_thread)((api.interpreter)());
        while state != 0 {
            frames::walk_thread(self.python, state, &mut each);
            state = (api.next_thread)(state);
        }
        true
    }

    pub fn globals(&self, frame: &Frame) -> Option<Object<'_>> {
        // SAFETY: the frame's function holds them.
        unsafe { Object::at(field(frame.address, self.python.version.frame.globals)) }
    }

    /// The name and the value of each local variable that is set.
    pub fn variables<'a>(&'a self, frame: &Frame) -> impl Iterator<Item = (Object<'a>, Object<'a>)> + use<'a> {
        // SAFETY: a frame that runs holds its code and its variables.
        unsafe { self.slots(frame.address, frame.code).filter_map(|(name, value)| Some((name, Object::at(value)?))) }
    }

    /// What lies on the frame's stack of operands. Nothing says how high that is, so some are left from earlier, and
    /// these are only to be compared with the addresses of live objects.
    pub fn operands(&self, frame: &Frame) -> impl Iterator<Item = usize> + use<> {
        let version = self.python.version;
        // SAFETY: the stack follows the variables, and the code says how large both are.
        unsafe {
            let start = frame.address + version.frame.locals + 8 * self.variable_names(frame.code).count();
            let size = field::<u32>(frame.code, version.code.stack_size) as usize;
            (0..size).map(move |index| field::<usize>(start, 8 * index) & !3)
        }
    }

    pub fn code_of_frame(&self, frame: &Frame) -> Option<Object<'_>> {
        // SAFETY: the frame holds it.
        unsafe { Object::at(frame.code) }
    }

    /// None for anything but a function.
    pub fn code_of_function<'a>(&'a self, object: Object<'a>) -> Option<Object<'a>> {
        let api = &self.python.api;
        let code = (object.class() == api.function_type).then(|| (api.function_parts[0])(object.address()))?;
        // SAFETY: the function holds it, or it is null.
        unsafe { Object::at(code) }
    }

    /// A code object's constants and names, or a tuple's items. Nothing for anything else.
    pub fn literals<'a>(&'a self, object: Object<'a>) -> impl Iterator<Item = Object<'a>> + use<'a> {
        let (version, address) = (self.python.version, object.address());
        // SAFETY: code holds its tuple of constants, and right after it that of its names.
        unsafe {
            let tuples = match () {
                _ if object.class() == self.python.code_type => field::<[usize; 2]>(address, version.code.constants),
                _ if object.class_name() == b"tuple" => [address, 0],
                _ => [0; 2],
            };
            let items =
                tuples.into_iter().filter(|&tuple| tuple != 0).flat_map(move |tuple| tuple_items(version.minor, tuple));
            items.filter_map(|&item| Object::at(item))
        }
    }

    /// Each variable's name, and the address in its slot, which is 0 if there is none.
    ///
    /// # Safety
    /// The frame must have that code, and both must be alive for `'a`.
    pub(super) unsafe fn slots<'a>(
        &'a self,
        frame: usize,
        code: usize,
    ) -> impl Iterator<Item = (Object<'a>, usize)> + use<'a> {
        let locals = frame + self.python.version.frame.locals;
        // From 3.14 on the low bits are tags, and both are set in what is a number and no reference.
        let untagged = |bits: usize| if bits & 3 == 3 { 0 } else { bits & !3 };
        // SAFETY: the caller's promise.
        unsafe {
            self.variable_names(code).enumerate().map(move |(index, name)| (name, untagged(field(locals, 8 * index))))
        }
    }

    /// # Safety
    /// The code must be alive for `'a`.
    pub(super) unsafe fn variable_names<'a>(
        &'a self,
        code: usize,
    ) -> impl DoubleEndedIterator<Item = Object<'a>> + use<'a> {
        let version = self.python.version;
        // SAFETY: the code holds these tuples of strings.
        unsafe {
            let names = version.code.variables.iter().flat_map(move |&at| tuple_items(version.minor, field(code, at)));
            names.filter_map(|&name| Object::at(name))
        }
    }

    /// The name and the globals of each of `sys.modules`.
    pub fn modules(&self) -> impl Iterator<Item = (Object<'_>, Object<'_>)> {
        let api = &self.python.api;
        // SAFETY: the interpreter holds that dict, and a module holds its own.
        unsafe {
            let all = Object::at((api.modules)()).into_iter().flat_map(|dict| self.items(dict));
            let modules = all.filter(|(_, module)| module.is_instance(api.module_type));
            modules.filter_map(|(name, module)| Some((name, Object::at((api.module_dict)(module.address()))?)))
        }
    }

    /// Gives `each` every object that the collector tracks, until that gives false. False if they cannot be found.
    pub fn tracked_objects<'a>(&'a self, mut each: &mut dyn FnMut(Object<'a>) -> bool) -> bool {
        extern "C" fn visit(object: usize, each: *mut ()) -> c_int {
            // SAFETY: these are a live object, and the closure given below.
            unsafe { Object::at(object).is_none_or(|object| (*each.cast::<&mut dyn FnMut(Object) -> bool>())(object)) }
                .into()
        }
        if let Some(visit_objects) = self.python.api.visit_objects {
            visit_objects(visit, (&raw mut each).cast());
            return true;
        }
        let Some(heads) = self.generations() else { return false };
        for head in heads {
            // SAFETY: each list is a ring of the links of live objects, and nothing changes it while the GIL is held.
            unsafe {
                let next = |links: &usize| Some(field::<usize>(*links, 0) & !3).filter(|&next| next != head);
                let mut objects = core::iter::successors(next(&head), next);
                if !objects.all(|links| links != 0 && Object::at(links + LINKS_BYTES).is_some_and(&mut *each)) {
                    break;
                }
            }
        }
        true
    }

    /// Up to 3.11 the interpreter has the heads of three lists, 24 bytes each, and then a pointer to the first.
    fn generations(&self) -> Option<[usize; 3]> {
        let start = (self.python.api.interpreter)();
        let words: [usize; 128] = foreign::read(start)?;
        let points_back = |index: &usize| words.get(index + 9) == Some(&(start + 8 * index));
        let heads = |index: usize| [0, 24, 48].map(|offset| start + 8 * index + offset);
        let is_ring = |&head: &usize| {
            foreign::read::<usize>(head)
                .and_then(|next| foreign::read::<usize>(next.wrapping_add(8)))
                .is_some_and(|back| back & !3 == head)
        };
        (0..words.len()).filter(points_back).map(heads).find(|heads| heads.iter().all(is_ring))
    }
}
