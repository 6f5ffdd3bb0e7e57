//! Text for people, whatever it is about: sizes, tables, and escapes for what a terminal would obey.

mod escape;
pub mod layout;
mod size;

pub use escape::{json_indented, json_line, printable, write_json_line};
pub use layout::Style;
pub use size::Size;
