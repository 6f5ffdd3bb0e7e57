//! The functions of Python's C API that are used here.

use core::ffi::c_int;
use core::mem::transmute_copy;

pub type Visit = extern "C" fn(usize, *mut ()) -> c_int;

pub struct Api {
    /// The state of the thread that holds the GIL, or from 3.12 on this thread's if it does.
    pub running_thread: extern "C" fn() -> usize,
    pub dict_next: extern "C" fn(usize, &mut isize, &mut usize, &mut usize) -> c_int,
    pub dict_pointer: extern "C" fn(usize) -> *const usize,
    pub new_weak_reference: extern "C" fn(usize, usize) -> usize,
    pub add_reference: extern "C" fn(usize),
    pub drop_reference: extern "C" fn(usize),
    pub take_error: extern "C" fn(&mut usize, &mut usize, &mut usize),
    pub put_error: extern "C" fn(usize, usize, usize),
    /// They disable and enable it. Python 3.9 has neither.
    pub collector: Option<[extern "C" fn() -> c_int; 2]>,
    pub cell_type: usize,
    pub none: usize,
    pub false_object: usize,
    pub interpreter: extern "C" fn() -> usize,
    pub first_thread: extern "C" fn(usize) -> usize,
    pub next_thread: extern "C" fn(usize) -> usize,
    pub modules: extern "C" fn() -> usize,
    pub module_dict: extern "C" fn(usize) -> usize,
    /// They give a function's code, closure, defaults and defaults by keyword.
    pub function_parts: [extern "C" fn(usize) -> usize; 4],
    /// It lists all that the collector tracks. Python has it from 3.12 on.
    pub visit_objects: Option<extern "C" fn(Visit, *mut ())>,
    /// It needs no GIL, and has the main thread call a function between two instructions.
    pub call_later: extern "C" fn(extern "C" fn(usize) -> c_int, usize) -> c_int,
    pub function_type: usize,
    pub frame_type: usize,
    pub module_type: usize,
    pub generator_types: [usize; 3],
}

impl Api {
    pub fn load(symbol: impl Fn(&'static str) -> Option<usize>) -> Option<Self> {
        // SAFETY: the fields have these functions' signatures in every version that is known.
        unsafe {
            let plain = |name| Some(transmute_copy(&symbol(name)?));
            let unary = |name| Some(transmute_copy(&symbol(name)?));
            let running_thread = symbol("PyThreadState_GetUnchecked").or_else(|| symbol("_PyThreadState_UncheckedGet"));
            Some(Self {
                running_thread: transmute_copy(&running_thread?),
                add_reference: transmute_copy(&symbol("Py_IncRef")?),
                take_error: transmute_copy(&symbol("PyErr_Fetch")?),
                put_error: transmute_copy(&symbol("PyErr_Restore")?),
                dict_next: transmute_copy(&symbol("PyDict_Next")?),
                dict_pointer: transmute_copy(&symbol("_PyObject_GetDictPtr")?),
                new_weak_reference: transmute_copy(&symbol("PyWeakref_NewRef")?),
                drop_reference: transmute_copy(&symbol("Py_DecRef")?),
                collector: plain("PyGC_Disable").zip(plain("PyGC_Enable")).map(Into::into),
                cell_type: symbol("PyCell_Type")?,
                none: symbol("_Py_NoneStruct")?,
                false_object: symbol("_Py_FalseStruct")?,
                interpreter: transmute_copy(&symbol("PyInterpreterState_Get")?),
                first_thread: unary("PyInterpreterState_ThreadHead")?,
                next_thread: unary("PyThreadState_Next")?,
                modules: transmute_copy(&symbol("PyImport_GetModuleDict")?),
                module_dict: unary("PyModule_GetDict")?,
                function_parts: [
                    unary("PyFunction_GetCode")?,
                    unary("PyFunction_GetClosure")?,
                    unary("PyFunction_GetDefaults")?,
                    unary("PyFunction_GetKwDefaults")?,
                ],
                visit_objects: symbol("PyUnstable_GC_VisitObjects").map(|address| transmute_copy(&address)),
                call_later: transmute_copy(&symbol("Py_AddPendingCall")?),
                function_type: symbol("PyFunction_Type")?,
                frame_type: symbol("PyFrame_Type")?,
                module_type: symbol("PyModule_Type")?,
                generator_types: [symbol("PyGen_Type")?, symbol("PyCoro_Type")?, symbol("PyAsyncGen_Type")?],
            })
        }
    }
}
