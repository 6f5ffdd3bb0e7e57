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
}

pub struct Frame {
    pub code: usize,
    pub previous: usize,
    pub instruction: Instruction,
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
}

const fn pointer(owner: usize, bytecode: usize, first_traceable: usize) -> Instruction {
    Instruction::Pointer { at: 56, owner, bytecode, first_traceable }
}

/// In order, with no gaps.
pub const VERSIONS: &[Version; 6] = &[
    Version {
        minor: 9,
        current_frame: 24,
        through_c_frame: None,
        frame: Frame { code: 32, previous: 24, instruction: Instruction::Index { at: 104, unit: 1 }, locals: 360 },
        code: Code { parameters: 16, flags: 36, first_line: 40, file: 104, name: 112, line_table: 120 },
        characters: [48, 72],
        shared_keys: 864,
    },
    Version {
        minor: 10,
        current_frame: 24,
        through_c_frame: None,
        frame: Frame { code: 32, previous: 24, instruction: Instruction::Index { at: 96, unit: 2 }, locals: 352 },
        code: Code { parameters: 16, flags: 36, first_line: 40, file: 104, name: 112, line_table: 120 },
        characters: [48, 72],
        shared_keys: 872,
    },
    Version {
        minor: 11,
        current_frame: 56,
        through_c_frame: Some(8),
        frame: Frame { code: 32, previous: 48, instruction: pointer(69, 184, 168), locals: 72 },
        code: Code { parameters: 56, flags: 48, first_line: 72, file: 112, name: 120, line_table: 136 },
        characters: [48, 72],
        shared_keys: 872,
    },
    Version {
        minor: 12,
        current_frame: 56,
        through_c_frame: Some(0),
        frame: Frame { code: 0, previous: 8, instruction: pointer(70, 192, 176), locals: 72 },
        code: Code { parameters: 52, flags: 48, first_line: 68, file: 112, name: 120, line_table: 136 },
        characters: [40, 56],
        shared_keys: 880,
    },
    Version {
        minor: 13,
        current_frame: 72,
        through_c_frame: None,
        frame: Frame { code: 0, previous: 8, instruction: pointer(70, 200, 184), locals: 72 },
        code: Code { parameters: 52, flags: 48, first_line: 68, file: 112, name: 120, line_table: 136 },
        characters: [40, 56],
        shared_keys: 880,
    },
    Version {
        minor: 14,
        current_frame: 72,
        through_c_frame: None,
        frame: Frame { code: 0, previous: 8, instruction: pointer(74, 208, 192), locals: 80 },
        code: Code { parameters: 52, flags: 48, first_line: 68, file: 112, name: 120, line_table: 136 },
        characters: [40, 56],
        shared_keys: 880,
    },
];
