//! An object's references, each with the way in which a program would follow it.
//!
//! The references themselves come from `tp_traverse` and from dicts. Private layouts are read only to put a name to an
//! address that those have given, so a slot that is stale leads nowhere.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::iter::successors;

use gpualloc_account::heap;

use super::attributes::{self, Storage};
use super::memory::*;
use super::objects::{Gil, Object};

#[derive(Clone, Copy)]
pub enum Reference<'a> {
    Attribute(Object<'a>),
    /// A slot, or an attribute of a class that is written in C.
    Member(&'a CStr),
    Key(Object<'a>),
    Item,
    /// A variable that a function has captured.
    Captured(Object<'a>),
    /// A variable of a generator, or of a frame that an exception keeps.
    Local(Object<'a>),
    Unnamed,
}

/// How the objects of one class hold others.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Dict,
    /// It has no attributes, as one of a subclass can.
    BuiltInCollection,
    Collection,
    Cache,
    Slotted,
    Function,
    Frame,
    Generator,
    Class,
    /// It leads only to code, or like a module it is reached in another way.
    Inert,
    Instance,
}

/// `PyMemberDef`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Member {
    name: *const c_char,
    kind: c_int,
    offset: isize,
    _flags_and_doc: [usize; 2],
}

/// `T_OBJECT` and `T_OBJECT_EX`.
const MEMBER_KINDS: [c_int; 2] = [6, 16];
const COLLECTIONS: [&[u8]; 5] = [b"list", b"tuple", b"set", b"frozenset", b"collections.deque"];
const INERT: [&[u8]; 6] = [
    b"getset_descriptor",
    b"member_descriptor",
    b"method_descriptor",
    b"wrapper_descriptor",
    b"property",
    b"_abc._abc_data",
];

const MOST_VALUES: usize = 64;

type Each<'a, 'b> = &'b mut dyn FnMut(Reference<'a>, Object<'a>) -> bool;

impl Gil {
    pub fn form(&self, object: Object) -> Form {
        let (api, class, flags, name) = (&self.python.api, object.class(), object.flags(), object.class_name());
        let is_collection = flags & LIST_OR_TUPLE != 0 || COLLECTIONS.iter().any(|name| object.inherits_from(name));
        match () {
            _ if flags & DICT != 0 => Form::Dict,
            _ if flags & CLASS != 0 => Form::Class,
            _ if COLLECTIONS.contains(&name) => Form::BuiltInCollection,
            _ if is_collection => Form::Collection,
            _ if class == api.function_type => Form::Function,
            _ if class == api.frame_type => Form::Frame,
            _ if api.generator_types.contains(&class) => Form::Generator,
            _ if object.is_instance(api.module_type) || INERT.contains(&name) => Form::Inert,
            _ if name == b"functools._lru_cache_wrapper" => Form::Cache,
            // Its `tb_frame` and `tb_next` would only lengthen the path to an exception's variables.
            _ if name != b"traceback" && members(object).next().is_some() => Form::Slotted,
            _ => Form::Instance,
        }
    }

    /// Whether it is sure to lead to no tensor. Most objects of a heap are such: functions that have captured nothing,
    /// and records of numbers and texts.
    pub fn is_inert(&self, object: Object, form: Form) -> bool {
        match form {
            Form::Inert => true,
            Form::Instance | Form::Slotted => self.holds_only_values(object),
            Form::Function => {
                let [_, closure, defaults, by_keyword] = self.python.api.function_parts;
                let holds_nothing = |part: extern "C" fn(usize) -> usize| {
                    // SAFETY: the function holds it, or it is null.
                    unsafe { Object::at(part(object.address())) }.is_none_or(|part| self.holds_only_values(part))
                };
                closure(object.address()) == 0
                    && self.own_dict(object, &mut Vec::new()).is_none()
                    && holds_nothing(defaults)
                    && holds_nothing(by_keyword)
            }
            _ => false,
        }
    }

    /// Beside its class. It gives up on a large one, since nothing here keeps to the search's time.
    fn holds_only_values(&self, object: Object) -> bool {
        let mut left = MOST_VALUES;
        self.traverse(object, &mut |inner| {
            left =
                if inner.address() == object.class() || !inner.holds_references() { left.saturating_sub(1) } else { 0 };
            left > 0
        });
        left > 0
    }

    /// About how many items a dict or a collection has. 0 for anything else.
    pub fn length(&self, object: Object, form: Form) -> usize {
        if !matches!(form, Form::Dict | Form::BuiltInCollection) {
            return 0;
        }
        // SAFETY: all of those have a count after their header.
        unsafe { field(object.address(), 16) }
    }

    /// An instance's own attribute. Unlike [`attributes`](Self::attributes), it never makes the instance a dict.
    pub fn stored_attribute<'a>(&'a self, object: Object<'a>, wanted: &[u8]) -> Option<Object<'a>> {
        let mut found = None;
        self.references(object, self.form(object), &mut Vec::new(), &mut |reference, value| {
            found = found
                .or(matches!(reference, Reference::Attribute(name) if self.ascii(name) == wanted).then_some(value));
            found.is_none()
        });
        found
    }

    /// Unlike a cell, a method or an iterator.
    pub fn has_attributes(&self, object: Object) -> bool {
        // SAFETY: the object keeps its class alive.
        object.flags() & DEFINED_IN_PYTHON != 0 || unsafe { field::<isize>(object.class(), DICT_OFFSET) } != 0
    }

    /// Stops when `each` gives false. `names` is spare room. Gives the instance's dict, whose values it has given too.
    pub fn references<'a>(
        &'a self,
        object: Object<'a>,
        form: Form,
        names: &mut Vec<(usize, Reference<'a>)>,
        each: Each<'a, '_>,
    ) -> Option<Object<'a>> {
        names.clear();
        let dict = match form {
            Form::Inert => return None,
            Form::BuiltInCollection => {
                self.traverse(object, &mut |inner| each(Reference::Item, inner));
                return None;
            }
            // SAFETY: a class that was made at run time holds its dict.
            Form::Class => unsafe { Object::at(field(object.address(), CLASS_DICT)) },
            _ => self.own_dict(object, names),
        };
        if !dict
            .into_iter()
            .flat_map(|dict| self.items(dict))
            .all(|(name, value)| each(Reference::Attribute(name), value))
        {
            return dict;
        }
        match form {
            Form::Class => return dict,
            Form::Function => self.of_function(object, each),
            Form::Dict => {
                self.items(object).all(|(key, value)| each(Reference::Key(key), value) && each(Reference::Item, key));
                name_members(object, names);
                // The items have been given already.
                if !names.is_empty() {
                    self.traverse(object, &mut |inner| named(names, inner).is_none_or(|name| each(name, inner)));
                }
            }
            _ => {
                match form {
                    Form::Frame | Form::Generator => self.name_locals(object, form, names),
                    Form::Instance => {}
                    _ => name_members(object, names),
                }
                let is_exception = object.is_exception();
                let unnamed = |inner: Object| match form {
                    Form::Collection => Reference::Item,
                    _ if is_exception && inner.class_name() == b"traceback" => Reference::Member(c"__traceback__"),
                    _ => Reference::Unnamed,
                };
                self.traverse(object, &mut |inner| {
                    Some(inner) == dict || each(named(names, inner).unwrap_or_else(|| unnamed(inner)), inner)
                });
            }
        }
        dict
    }

    /// Where the instance has values and no dict, it adds their names.
    fn own_dict<'a>(&'a self, object: Object<'a>, names: &mut Vec<(usize, Reference<'a>)>) -> Option<Object<'a>> {
        // SAFETY: the object is alive and stands still, and its class's flags say which of these words it has.
        unsafe {
            let word = |base: usize, offset: isize| Some(field::<usize>(base.wrapping_add_signed(offset), 0));
            match attributes::storage(self.python, object.address(), word)? {
                Storage::Dict(dict) => return Object::at(dict).filter(|dict| dict.is_dict()),
                values => {
                    for (name, value) in attributes::entries(self.python, values, word)? {
                        heap::push(names, (value, Reference::Attribute(Object::at(name)?)))?;
                    }
                }
            }
        }
        None
    }

    fn name_locals<'a>(&'a self, object: Object<'a>, form: Form, names: &mut Vec<(usize, Reference<'a>)>) {
        const FRAME_OF_OBJECT: usize = 24;
        let (version, address) = (self.python.version, object.address());
        // SAFETY: a frame's object always has a frame. A generator has room for one, whose code may be stale once it has
        // ended, and so is used only if the collector is shown it too.
        unsafe {
            let frame = match (form, version.minor) {
                (Form::Frame, ..=10) => address,
                (Form::Frame, _) => field(address, FRAME_OF_OBJECT),
                (_, ..=10) => return,
                _ => address + version.generator_frame,
            };
            let (code, mut is_held) = (field::<usize>(frame, version.frame.code) & !3, false);
            self.traverse(object, &mut |inner| {
                is_held |= inner.address() == code && inner.class() == self.python.code_type;
                !is_held
            });
            if is_held {
                self.slots(frame, code)
                    .try_for_each(|(name, value)| heap::push(names, (value, Reference::Local(name))));
            }
        }
    }

    /// Its globals are a module's, and are left out.
    fn of_function<'a>(&'a self, function: Object<'a>, each: Each<'a, '_>) {
        let [code, closure, defaults, by_keyword] = self.python.api.function_parts.map(|part| part(function.address()));
        // SAFETY: the function holds each of those, or it is null. A closure is a tuple of cells.
        unsafe {
            // A function that the collector is clearing can have lost its code, and still have its closure.
            if code == 0 {
                return;
            }
            let cells = if closure == 0 { &[] } else { tuple_items(self.python.version.minor, closure) };
            for (name, cell) in self.variable_names(code).rev().zip(cells.iter().rev()) {
                Object::at(*cell).map(|cell| each(Reference::Captured(name), cell));
            }
            Object::at(defaults).map(|defaults| each(Reference::Member(c"__defaults__"), defaults));
            Object::at(by_keyword).map(|defaults| each(Reference::Member(c"__kwdefaults__"), defaults));
        }
    }
}

/// The name and the offset of each of its class's members that holds an object.
fn members<'a>(object: Object<'a>) -> impl Iterator<Item = (&'a CStr, usize)> {
    // SAFETY: a class keeps its base alive, and its list of members, which ends with one that has no name.
    unsafe {
        let classes = successors(Some(object.class()), |&class| Some(field(class, BASE)).filter(|&base| base != 0));
        let of_class = |class| {
            let list = successors(field::<*const Member>(class, MEMBERS).as_ref(), |&member| {
                (!member.name.is_null()).then(|| &*core::ptr::from_ref(member).add(1))
            });
            list.filter(|member| !member.name.is_null() && MEMBER_KINDS.contains(&member.kind) && member.offset > 0)
        };
        let all = classes.flat_map(of_class).map(|member| (CStr::from_ptr(member.name), member.offset as usize));
        all.filter(|(name, _)| !name.to_bytes().starts_with(b"__"))
    }
}

fn name_members<'a>(object: Object<'a>, names: &mut Vec<(usize, Reference<'a>)>) {
    for (name, offset) in members(object) {
        // SAFETY: a member lies within its class's instances.
        heap::push(names, (unsafe { field(object.address(), offset) }, Reference::Member(name)));
    }
}

fn named<'a>(names: &[(usize, Reference<'a>)], object: Object) -> Option<Reference<'a>> {
    names.iter().find(|(address, _)| *address == object.address()).map(|&(_, name)| name)
}
