//! Tells the names in a program's source from text that may be its data.

use alloc::vec::Vec;

use gpualloc_account::heap;
use gpualloc_account::map::{Map, hash_bytes};

use crate::stack::python::{Form, Frame, Gil, Object};

const LIBRARY_PATHS: [&[u8]; 4] = [b"-packages/", b"/lib/python3", b"/lib64/python3", b"<frozen "];
/// Of code, constants and globals. Names beyond these are taken for data.
const MOST_OBJECTS: usize = 1 << 17;

pub fn is_users_file(file: &[u8]) -> bool {
    let contains =
        |part: &[u8]| file.windows(part.len()).any(|window| window.first() == part.first() && window == part);
    !file.is_empty() && !LIBRARY_PATHS.into_iter().any(contains)
}

pub fn is_users_module(gil: &Gil, name: Object, globals: Object) -> bool {
    let [file] = gil.entries(Some(globals), ["__file__"]);
    gil.ascii(name) == b"__main__" || file.is_some_and(|file| is_users_file(&gil.text(file)))
}

/// The hashes of the names and texts in the code that is running, and in the functions and classes of the user's modules.
pub fn names(gil: &Gil, frames: &[Frame]) -> Option<Map<()>> {
    let mut todo = heap::collect(frames.iter().filter_map(|frame| gil.code_of_frame(frame)))?;
    let modules = gil.modules().filter(|&(name, globals)| is_users_module(gil, name, globals));
    for (_, value) in modules.flat_map(|(_, globals)| gil.items(globals)).take(MOST_OBJECTS) {
        let mut add = |object| gil.code_of_function(object).is_none_or(|code| heap::push(&mut todo, code).is_some());
        if add(value) && value.is_class() && value.holds_references() {
            gil.references(value, Form::Class, &mut Vec::new(), &mut |_, method| add(method));
        }
    }
    let (mut names, mut left) = (Map::default(), MOST_OBJECTS);
    while let Some(object) = todo.pop() {
        for literal in gil.literals(object).take(left) {
            left -= 1;
            match &gil.text(literal)[..] {
                [] => heap::push(&mut todo, literal)?,
                text => _ = names.replace(hash_bytes(text), ())?,
            }
        }
    }
    Some(names)
}

/// Whether a dict's key reads like the name of a field, and unlike a prompt, a token or an identifier.
pub fn is_field_name(key: &[u8]) -> bool {
    (2..=24).contains(&key.len()) && is_plain_name(key) && !key.iter().any(u8::is_ascii_uppercase)
}

/// Whether it reads like an attribute that a programmer has named.
pub fn is_plain_name(text: &[u8]) -> bool {
    let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
    text.len() <= 48 && digits <= 3 && text.is_ascii() && !text.contains(&b'.') && is_dotted_name(text)
}

/// Whether it could be written as a variable, or as a module's full name.
pub fn is_dotted_name(text: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_.".contains(byte);
    text.first().is_some_and(|first| !first.is_ascii_digit() && *first != b'.')
        && text.len() <= 80
        && text.iter().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_plain_word_is_a_field() {
        assert!(["loss", "state_dict", "layer4"].iter().all(|key| is_field_name(key.as_bytes())));
        let data =
            ["a", "tell me", "hf_kQzXw", "user_1234", "a@b.org", "h.0.weight", "7z", "abcdefghijklmnopqrstuvwxyz"];
        assert!(!data.iter().any(|key| is_field_name(key.as_bytes())));
    }
}
