//! The start of a program and its exit.

use super::{nesting, reroute};
use crate::errno;
use crate::process::{self, settings};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = exit;

/// The settings are copied now, because the program may change its environment.
extern "C" fn start() {
    errno::keeping(settings::get);
    reroute::start_watching();
}

extern "C" fn exit() {
    nesting::note_unfinished();
    process::record_exit();
}
