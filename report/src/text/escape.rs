//! Makes other people's text safe to show on a terminal.

use std::borrow::Cow;

use serde::Serialize;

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

pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(printable_json(serde_json::to_string(value)?) + "\n")
}

pub fn json_indented(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(printable_json(serde_json::to_string_pretty(value)?) + "\n")
}

/// JSON's own escapes stop at the controls of ASCII. Its meaning does not change.
fn printable_json(json: String) -> String {
    let is_unsafe = |character| character != '\n' && is_obeyed(character);
    if !json.contains(is_unsafe) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) { safe += &format!("\\u{:04x}", u32::from(character)) } else { safe.push(character) }
    }
    safe
}

fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelled_out_and_other_scripts_are_kept() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}训练"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}训练");
    }
}
