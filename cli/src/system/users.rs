//! The names of Unix users.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

/// The login name, or the number where there is none. Remembered, since a look-up may go over the network.
pub fn name(uid: u32) -> String {
    static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.entry(uid).or_insert_with(|| look_up(uid).unwrap_or_else(|| uid.to_string())).clone()
}

fn look_up(uid: u32) -> Option<String> {
    let mut strings = vec![0; 1 << 16];
    let mut found = ptr::null_mut();
    // SAFETY: all zeroes is a valid `passwd`, the buffer has the length given, and on success the name points into it.
    unsafe {
        let mut entry: libc::passwd = mem::zeroed();
        libc::getpwuid_r(uid, &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
        (!found.is_null()).then(|| CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned())
    }
}
