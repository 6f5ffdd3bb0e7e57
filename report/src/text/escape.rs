//! Makes other people's text safe to show on a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Spells out the characters that a terminal would obey: controls, line breaks and changes of direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_obeyed) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_obeyed(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    Cow::Owned(safe)
}

pub fn json_line(value: &impl Serialize) -> io::Result<String> {
    let mut line = Vec::new();
    write_json_line(value, &mut line)?;
    String::from_utf8(line).map_err(io::Error::other)
}

/// Writes what [`json_line`] gives, without holding all of it in memory.
pub fn write_json_line(value: &impl Serialize, mut to: &mut dyn Write) -> io::Result<()> {
    struct Printable;
    impl Formatter for Printable {
        fn write_string_fragment<W: ?Sized + Write>(&mut self, to: &mut W, fragment: &str) -> io::Result<()> {
            to.write_all(printable_json(fragment).as_bytes())
        }
    }
    value.serialize(&mut Serializer::with_formatter(&mut to, Printable))?;
    to.write_all(b"\n")
}

pub fn json_indented(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(printable_json(&serde_json::to_string_pretty(value)?).into_owned() + "\n")
}

/// JSON's own escapes stop at the controls of ASCII. Its meaning does not change.
fn printable_json(json: &str) -> Cow<'_, str> {
    let is_unsafe = |character| character != '\n' && is_obeyed(character);
    // Nearly all text is ASCII, which can be checked without decoding it.
    let is_plain = json.is_ascii() && !json.as_bytes().contains(&0x7f);
    if is_plain || !json.contains(is_unsafe) {
        return Cow::Borrowed(json);
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) { safe += &format!("\\u{:04x}", u32::from(character)) } else { safe.push(character) }
    }
    Cow::Owned(safe)
}

fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_json_has_no_character_that_a_terminal_obeys() {
        let mut written = Vec::new();
        write_json_line(&["a\n\u{9b}\u{202e}训练", "\x1b\x7f"], &mut written).unwrap();
        assert_eq!(String::from_utf8(written).unwrap(), "[\"a\\n\\u009b\\u202e训练\",\"\\u001b\\u007f\"]\n");
    }

    #[test]
    fn escapes_are_spelled_out_and_other_scripts_are_kept() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}训练"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}训练");
    }
}
