//! Where each version of CPython keeps what is read here, in bytes from the start of each struct.

pub struct Version {
    pub minor: u32,
    /// In the thread state.
    pub current_frame: usize,
    /// In the C frame, for the versions where the above leads to one.
    pub through_c_frame: Option<usize>,
    pub frame: Frame,
    pub code: Code,
    /// Where the characters start in an ASCII string, and in any other.
    pub characters: [usize; 2],
    /// `ht_cached_keys` in a class.
    pub shared_keys: usize,
    /// In a generator: its frame. Up to 3.10 that is an object of its own.
    pub generator_frame: usize,
}

pub struct Frame {
    pub code: usize,
    pub previous: usize,
    pub instruction: Instruction,
    pub globals: usize,
    pub locals: usize,
}

pub enum Instruction {
    /// An `int`, in units of this many bytes.
    Index { at: usize, unit: isize },
    /// A pointer into the code object. These versions also have frames that Python hides.
    Pointer { at: usize, owner: usize, bytecode: usize, first_traceable: usize },
}

pub struct Code {
    /// The count of positional ones.
    pub parameters: usize,
    pub flags: usize,
    pub first_line: usize,
    pub file: usize,
    pub name: usize,
    pub line_table: usize,
    pub constants: usize,
    pub stack_size: usize,
    /// Tuples that together name a frame's variables, in their order. Those of a closure come last.
    pub variables: &'static [usize],
}

const fn pointer(owner: usize, bytecode: usize, first_traceable: usize) -> Instruction {
    Instruction::Pointer { at: 56, owner, bytecode, first_traceable }
}

const V9: Version = Version {
    minor: 9,
    current_frame: 24,
    through_c_frame: None,
    frame: Frame {
        code: 32,
        previous: 24,
        instruction: Instruction::Index { at: 104, unit: 1 },
        globals: 48,
        locals: 360,
    },
    code: Code {
        parameters: 16,
        flags: 36,
        first_line: 40,
        file: 104,
        name: 112,
        line_table: 120,
        constants: 56,
        stack_size: 32,
        variables: &[72, 88, 80],
    },
    characters: [48, 72],
    shared_keys: 864,
    generator_frame: 0,
};
const V10: Version = Version {
    minor: 10,
    frame: Frame { instruction: Instruction::Index { at: 96, unit: 2 }, locals: 352, ..V9.frame },
    shared_keys: 872,
    ..V9
};
const V11: Version = Version {
    minor: 11,
    current_frame: 56,
    through_c_frame: Some(8),
    frame: Frame { code: 32, previous: 48, instruction: pointer(69, 184, 168), globals: 8, locals: 72 },
    code: Code {
        parameters: 56,
        flags: 48,
        first_line: 72,
        file: 112,
        name: 120,
        line_table: 136,
        constants: 24,
        stack_size: 68,
        variables: &[96],
    },
    generator_frame: 80,
    ..V10
};
const V12: Version = Version {
    minor: 12,
    through_c_frame: Some(0),
    frame: Frame { code: 0, previous: 8, instruction: pointer(70, 192, 176), globals: 24, locals: 72 },
    code: Code { parameters: 52, first_line: 68, stack_size: 64, ..V11.code },
    generator_frame: 72,
    characters: [40, 56],
    shared_keys: 880,
    ..V11
};
const V13: Version = Version {
    minor: 13,
    current_frame: 72,
    through_c_frame: None,
    frame: Frame { instruction: pointer(70, 200, 184), ..V12.frame },
    ..V12
};
const V14: Version =
    Version { minor: 14, frame: Frame { instruction: pointer(74, 208, 192), locals: 80, ..V13.frame }, ..V13 };
const V15: Version = Version { minor: 15, shared_keys: 888, ..V14 };

/// In order, with no gaps.
pub const VERSIONS: &[Version; 7] = &[V9, V10, V11, V12, V13, V14, V15];
