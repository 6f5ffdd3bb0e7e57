//! Reads Python's objects while the GIL is held. Nothing here runs Python code or starts a garbage collection.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::marker::PhantomData;

use super::api::Visit;
use super::interpreter::{self, Interpreter};
use super::memory::*;
use super::strings;

/// An object that is alive for `'a`.
#[derive(Clone, Copy, PartialEq)]
pub struct Object<'a>(usize, PhantomData<&'a ()>);

impl<'a> Object<'a> {
    /// # Safety
    /// The address must be 0, or that of an object which stays alive for `'a`.
    pub unsafe fn at(address: usize) -> Option<Self> {
        (address != 0).then_some(Self(address, PhantomData))
    }

    pub fn address(self) -> usize {
        self.0
    }

    /// The address of its class.
    pub fn class(self) -> usize {
        // SAFETY: every object has one.
        unsafe { field(self.0, TYPE) }
    }

    pub fn class_name(self) -> &'a [u8] {
        // SAFETY: the object keeps its class alive.
        unsafe { name_of(self.class()) }
    }

    /// Whether any of its classes has that name.
    pub fn inherits_from(self, name: &[u8]) -> bool {
        let minor = interpreter::current().map_or(0, |python| python.version.minor);
        // SAFETY: a class holds a tuple of itself and all its bases.
        unsafe {
            let classes: usize = field(self.class(), ALL_BASES);
            classes != 0 && tuple_items(minor, classes).iter().any(|&class| name_of(class) == name)
        }
    }

    /// Along the chain of bases that decides its layout, which has every base that is written in C.
    pub fn is_instance(self, class: usize) -> bool {
        // SAFETY: a class keeps its base alive.
        let base = |&class: &usize| Some(unsafe { field(class, BASE) }).filter(|&base| base != 0);
        core::iter::successors(Some(self.class()), base).any(|one| one == class)
    }

    pub fn is_dict(self) -> bool {
        self.flags() & DICT != 0
    }

    /// In bytes, without any items.
    pub fn size(self) -> usize {
        // SAFETY: the object keeps its class alive.
        unsafe { field(self.class(), BASIC_SIZE) }
    }

    pub fn is_class(self) -> bool {
        self.flags() & CLASS != 0
    }

    pub fn is_exception(self) -> bool {
        self.flags() & EXCEPTION != 0
    }

    pub fn is_false(self) -> bool {
        interpreter::current().is_some_and(|python| self.0 == python.api.false_object)
    }

    /// Whether the collector can see into it. Of classes, only those that were made at run time are such.
    pub fn holds_references(self) -> bool {
        let flags = self.flags();
        // SAFETY: it is a class, by its own class's flag.
        flags & HOLDS_REFERENCES != 0
            && (flags & CLASS == 0 || unsafe { field::<u64>(self.0, FLAGS) } & DEFINED_IN_PYTHON != 0)
    }

    /// An object that is never freed has a very large one.
    pub fn reference_count(self) -> u32 {
        // SAFETY: every object starts with it.
        unsafe { field(self.0, 0) }
    }

    pub fn is_none(self) -> bool {
        interpreter::current().is_some_and(|python| self.0 == python.api.none)
    }

    pub(super) fn flags(self) -> u64 {
        // SAFETY: the object keeps its class alive.
        unsafe { field(self.class(), FLAGS) }
    }
}

/// # Safety
/// The class must be alive for `'a`.
unsafe fn name_of<'a>(class: usize) -> &'a [u8] {
    // SAFETY: the caller's promise, and every class has a name.
    unsafe { CStr::from_ptr(field::<*const c_char>(class, NAME)) }.to_bytes()
}

/// A weak reference. It is visible only to `weakref.getweakrefs`.
#[derive(Clone, Copy, PartialEq)]
pub struct Weak(usize);

impl Weak {
    const TARGET: usize = 16;

    pub fn address(self) -> usize {
        self.0
    }

    /// It needs no GIL, though the answer can then be out of date.
    pub fn points_to_something(self) -> bool {
        // SAFETY: the reference is owned until it is released.
        interpreter::current().is_some_and(|python| unsafe { field::<usize>(self.0, Self::TARGET) } != python.api.none)
    }
}

/// Proof that this thread holds the GIL, so that objects stand still.
pub struct Gil {
    pub(super) python: &'static Interpreter,
    was_collecting: bool,
}

impl Gil {
    pub fn if_held() -> Option<Self> {
        let python = interpreter::current().filter(|python| (python.is_finalizing)() == 0)?;
        let own = (python.thread_state)();
        (own != 0 && (python.api.running_thread)() == own).then(|| {
            // Up to 3.11, making any object can start a collection, which runs finalizers.
            Self { python, was_collecting: python.api.collector.is_some_and(|[disable, _]| disable() != 0) }
        })
    }

    /// Nothing for an object that is not a dict.
    pub fn items<'a>(&'a self, dict: Object<'a>) -> impl Iterator<Item = (Object<'a>, Object<'a>)> {
        let (mut position, mut key, mut value) = (0, 0, 0);
        core::iter::from_fn(move || {
            let more = dict.is_dict() && (self.python.api.dict_next)(dict.0, &mut position, &mut key, &mut value) != 0;
            // SAFETY: the dict holds both.
            more.then(|| unsafe { Object::at(key).zip(Object::at(value)) })?
        })
    }

    /// The entries of those names in an instance's own dict.
    pub fn attributes<'a, const N: usize>(&'a self, object: Object<'a>, names: [&str; N]) -> [Option<Object<'a>>; N] {
        let has_dict = object.flags() & DEFINED_IN_PYTHON != 0;
        // SAFETY: it gives null, or where the object keeps its dict.
        let dict =
            has_dict.then(|| unsafe { Object::at(*(self.python.api.dict_pointer)(object.0).as_ref()?) }).flatten();
        self.entries(dict, names)
    }

    pub fn entries<'a, const N: usize>(
        &'a self,
        dict: Option<Object<'a>>,
        names: [&str; N],
    ) -> [Option<Object<'a>>; N] {
        let mut found = [None; N];
        for (key, value) in dict.into_iter().flat_map(|dict| self.items(dict)) {
            // SAFETY: the key is alive.
            let key = unsafe { strings::ascii(self.python, key.0) };
            if let Some((_, slot)) = names.iter().zip(&mut found).find(|(name, _)| name.as_bytes() == key) {
                *slot = Some(value);
                if found.iter().all(Option::is_some) {
                    break;
                }
            }
        }
        found
    }

    /// Empty if it is not a plain `str`.
    pub fn text(&self, object: Object) -> Vec<u8> {
        // SAFETY: the object is alive.
        unsafe { strings::read_alive(self.python, object.0) }
    }

    /// Gives `each` what a list, tuple or dict holds, or the attributes of an instance. It stops when that gives false.
    pub fn contents<'a>(&'a self, object: Object<'a>, each: &mut dyn FnMut(Object<'a>) -> bool) {
        if object.flags() & CLASS == 0 && object.flags() & (LIST_OR_TUPLE | DICT | DEFINED_IN_PYTHON) != 0 {
            self.traverse(object, each);
        }
    }

    /// Gives `each` every reference that the collector sees in any object. It stops when that gives false.
    pub fn traverse<'a>(&'a self, object: Object<'a>, mut each: &mut dyn FnMut(Object<'a>) -> bool) {
        extern "C" fn visit(object: usize, each: *mut ()) -> c_int {
            // SAFETY: these are an object that the container holds, and the closure given below.
            unsafe {
                Object::at(object).is_some_and(|object| !(*each.cast::<&mut dyn FnMut(Object) -> bool>())(object))
            }
            .into()
        }
        // SAFETY: this is how the garbage collector lists them, which has no side effect.
        let traverse: Option<extern "C" fn(usize, Visit, *mut ()) -> c_int> =
            unsafe { field(object.class(), TRAVERSE) };
        if let Some(traverse) = traverse.filter(|_| object.holds_references()) {
            traverse(object.0, visit, (&raw mut each).cast());
        }
    }

    /// The characters in place. Empty unless it is a plain `str` in ASCII.
    pub fn ascii<'a>(&'a self, object: Object<'a>) -> &'a [u8] {
        // SAFETY: the object is alive.
        unsafe { strings::ascii(self.python, object.0) }
    }

    /// A variable that an inner function uses is kept in a cell.
    pub fn out_of_cell<'a>(&'a self, object: Object<'a>) -> Option<Object<'a>> {
        if object.class() == self.python.api.cell_type {
            // SAFETY: a cell holds null or an object.
            unsafe { Object::at(field(object.0, 16)) }
        } else {
            Some(object)
        }
    }

    pub fn weak(&self, object: Object) -> Option<Weak> {
        // SAFETY: the object keeps its class alive.
        let allowed = unsafe { field::<isize>(object.class(), WEAK_LIST_OFFSET) } != 0;
        let make = || self.without_collection(|| (self.python.api.new_weak_reference)(object.0, 0));
        allowed.then(make).filter(|&made| made != 0).map(Weak)
    }

    /// Python 3.9 has no function that disables the collector, but it starts no collection while an error is set.
    fn without_collection<T>(&self, work: impl FnOnce() -> T) -> T {
        let api = &self.python.api;
        if api.collector.is_some() {
            return work();
        }
        let (mut kind, mut value, mut traceback) = (0, 0, 0);
        (api.take_error)(&mut kind, &mut value, &mut traceback);
        (api.add_reference)(api.none);
        (api.put_error)(api.none, 0, 0);
        let result = work();
        (api.put_error)(kind, value, traceback);
        result
    }

    pub fn target(&self, weak: Weak) -> Option<Object<'_>> {
        // SAFETY: the target is valid until the reference is cleared. One that is being destroyed has a count of 0.
        unsafe {
            Object::at(field(weak.0, Weak::TARGET)).filter(|target| !target.is_none() && field::<u32>(target.0, 0) != 0)
        }
    }

    /// Releases the reference if its target has gone.
    ///
    /// # Safety
    /// If this gives false, no copy of it may be used afterwards.
    pub unsafe fn keep_if_alive(&self, weak: Weak) -> bool {
        let is_alive = weak.points_to_something();
        if !is_alive {
            (self.python.api.drop_reference)(weak.0);
        }
        is_alive
    }

    /// Of a tuple or a list.
    pub fn first_item<'a>(&'a self, sequence: Object<'a>) -> Option<Object<'a>> {
        // Both list their items from the last to the first.
        let mut first = None;
        self.contents(sequence, &mut |item| {
            first = Some(item);
            true
        });
        first
    }
}

impl Drop for Gil {
    fn drop(&mut self) {
        if let Some([_, enable]) = self.python.api.collector.filter(|_| self.was_collecting) {
            enable();
        }
    }
}
