//! Call sites as people think of them: named after a line of their own code.

mod holdings;
mod label;
mod namesakes;
mod origin;

pub use holdings::Holding;
pub use label::Label;
pub use namesakes::Namesakes;
pub use origin::{is_on_programs_thread, is_users, package_function, package_of, passes_through, split_at_model};
