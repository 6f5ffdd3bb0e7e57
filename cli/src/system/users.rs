//! The names of Unix users.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

/// The login name, or the number where there is none. Remembered, since a look-up may go over the network.
pub fn name(uid: u32) -> String {
    static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let look_up = || uzers::get_user_by_uid(uid).map_or(uid.to_string(), |user| user.name().display().to_string());
    names.entry(uid).or_insert_with(look_up).clone()
}
