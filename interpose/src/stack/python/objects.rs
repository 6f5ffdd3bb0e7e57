//! Reads Python's objects while the GIL is held. Nothing here runs Python code or starts a garbage collection.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::marker::PhantomData;
use core::mem::transmute;

use super::frames::{TYPE, field};
use super::interpreter::{self, Interpreter};
use super::strings;

// In a type object. These are the same in every version.
const NAME: usize = 24;
const FLAGS: usize = 168;
const TRAVERSE: usize = 184;
const WEAK_LIST_OFFSET: usize = 208;
const BASE: usize = 256;
const ALL_BASES: usize = 344;

const DEFINED_IN_PYTHON: u64 = 1 << 9;
const HOLDS_REFERENCES: u64 = 1 << 14;
const LIST_TUPLE_OR_DICT: u64 = 1 << 25 | 1 << 26 | DICT;
const DICT: u64 = 1 << 29;
const CLASS: u64 = 1 << 31;

/// The functions of Python's C API that are used here.
pub struct Api {
    /// The state of the thread that holds the GIL, or from 3.12 on this thread's if it does.
    running_thread: extern "C" fn() -> usize,
    dict_next: extern "C" fn(usize, &mut isize, &mut usize, &mut usize) -> c_int,
    dict_pointer: extern "C" fn(usize) -> *const usize,
    new_weak_reference: extern "C" fn(usize, usize) -> usize,
    add_reference: extern "C" fn(usize),
    drop_reference: extern "C" fn(usize),
    take_error: extern "C" fn(&mut usize, &mut usize, &mut usize),
    put_error: extern "C" fn(usize, usize, usize),
    /// They disable and enable it. Python 3.9 has neither.
    collector: Option<[extern "C" fn() -> c_int; 2]>,
    cell_type: usize,
    none: usize,
}

impl Api {
    pub(super) fn load(symbol: impl Fn(&'static str) -> Option<usize>) -> Option<Self> {
        // SAFETY: these are their signatures in every version that is known.
        unsafe {
            let plain = |name| Some(transmute::<usize, extern "C" fn() -> c_int>(symbol(name)?));
            Some(Self {
                running_thread: transmute::<usize, extern "C" fn() -> usize>(
                    symbol("PyThreadState_GetUnchecked").or_else(|| symbol("_PyThreadState_UncheckedGet"))?,
                ),
                add_reference: transmute::<usize, extern "C" fn(usize)>(symbol("Py_IncRef")?),
                take_error: transmute::<usize, extern "C" fn(&mut usize, &mut usize, &mut usize)>(symbol(
                    "PyErr_Fetch",
                )?),
                put_error: transmute::<usize, extern "C" fn(usize, usize, usize)>(symbol("PyErr_Restore")?),
                dict_next: transmute::<usize, extern "C" fn(usize, &mut isize, &mut usize, &mut usize) -> c_int>(
                    symbol("PyDict_Next")?,
                ),
                dict_pointer: transmute::<usize, extern "C" fn(usize) -> *const usize>(symbol("_PyObject_GetDictPtr")?),
                new_weak_reference: transmute::<usize, extern "C" fn(usize, usize) -> usize>(symbol(
                    "PyWeakref_NewRef",
                )?),
                drop_reference: transmute::<usize, extern "C" fn(usize)>(symbol("Py_DecRef")?),
                collector: plain("PyGC_Disable").zip(plain("PyGC_Enable")).map(Into::into),
                cell_type: symbol("PyCell_Type")?,
                none: symbol("_Py_NoneStruct")?,
            })
        }
    }
}

/// An object that is alive for `'a`.
#[derive(Clone, Copy, PartialEq)]
pub struct Object<'a>(usize, PhantomData<&'a ()>);

impl<'a> Object<'a> {
    /// # Safety
    /// The address must be 0, or that of an object which stays alive for `'a`.
    #[inline]
    pub unsafe fn at(address: usize) -> Option<Self> {
        (address != 0).then_some(Self(address, PhantomData))
    }

    #[inline]
    pub fn address(self) -> usize {
        self.0
    }

    /// The address of its class.
    #[inline]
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
        // SAFETY: a class holds a tuple of itself and all its bases. From 3.14 on a tuple keeps its hash before its
        // items.
        unsafe {
            let classes: usize = field(self.class(), ALL_BASES);
            let items = if interpreter::current().is_some_and(|python| python.version.minor >= 14) { 32 } else { 24 };
            classes != 0
                && (0..field(classes, 16)).any(|index: usize| name_of(field(classes, items + 8 * index)) == name)
        }
    }

    /// Along the chain of bases that decides its layout, which has every base that is written in C.
    #[inline]
    pub fn is_instance(self, class: usize) -> bool {
        // SAFETY: a class keeps its base alive.
        let base = |&class: &usize| Some(unsafe { field(class, BASE) }).filter(|&base| base != 0);
        core::iter::successors(Some(self.class()), base).any(|one| one == class)
    }

    #[inline]
    pub fn is_dict(self) -> bool {
        self.flags() & DICT != 0
    }

    pub fn is_none(self) -> bool {
        interpreter::current().is_some_and(|python| self.0 == python.api.none)
    }

    #[inline]
    fn flags(self) -> u64 {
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

    /// It needs no GIL, though the answer can then be out of date.
    #[inline]
    pub fn points_to_something(self) -> bool {
        // SAFETY: the reference is owned until it is released.
        interpreter::current().is_some_and(|python| unsafe { field::<usize>(self.0, Self::TARGET) } != python.api.none)
    }
}

/// Proof that this thread holds the GIL, so that objects stand still.
pub struct Gil {
    python: &'static Interpreter,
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
    #[inline]
    pub fn items<'a>(&'a self, dict: Object<'a>) -> impl Iterator<Item = (Object<'a>, Object<'a>)> {
        let (mut position, mut key, mut value) = (0, 0, 0);
        core::iter::from_fn(move || {
            let more = dict.is_dict() && (self.python.api.dict_next)(dict.0, &mut position, &mut key, &mut value) != 0;
            // SAFETY: the dict holds both.
            more.then(|| unsafe { Object::at(key).zip(Object::at(value)) })?
        })
    }

    /// The entries of those names in an instance's own dict.
    #[inline]
    pub fn attributes<'a, const N: usize>(&'a self, object: Object<'a>, names: [&str; N]) -> [Option<Object<'a>>; N] {
        let has_dict = object.flags() & DEFINED_IN_PYTHON != 0;
        // SAFETY: it gives null, or where the object keeps its dict.
        let dict =
            has_dict.then(|| unsafe { Object::at(*(self.python.api.dict_pointer)(object.0).as_ref()?) }).flatten();
        self.entries(dict, names)
    }

    #[inline]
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
    pub fn contents<'a>(&'a self, object: Object<'a>, mut each: &mut dyn FnMut(Object<'a>) -> bool) {
        type Visit = extern "C" fn(usize, *mut ()) -> c_int;
        extern "C" fn visit(object: usize, each: *mut ()) -> c_int {
            // SAFETY: these are an object that the container holds, and the closure given below.
            unsafe {
                Object::at(object).is_some_and(|object| !(*each.cast::<&mut dyn FnMut(Object) -> bool>())(object))
            }
            .into()
        }
        let flags = object.flags();
        if flags & (HOLDS_REFERENCES | CLASS) == HOLDS_REFERENCES
            && flags & (LIST_TUPLE_OR_DICT | DEFINED_IN_PYTHON) != 0
        {
            // SAFETY: this is how the garbage collector lists them, which has no side effect.
            let traverse: Option<extern "C" fn(usize, Visit, *mut ()) -> c_int> =
                unsafe { field(object.class(), TRAVERSE) };
            traverse.map(|traverse| traverse(object.0, visit, (&raw mut each).cast()));
        }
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
