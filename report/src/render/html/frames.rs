//! What the boxes of flame graphs and the rows beneath them are called.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{colours, holdings};
use crate::format::{Category, Frame, Open};
use crate::sites::{Label, is_users};

/// Parts of the names of functions that only pass a call on.
const WRAPPER_WORDS: &[&str] = &["wrap", "decorate", "_call_impl", "__call__", "<lambda>", "fallback"];
const WRAPPER_NAMES: &[&str] = &["inner", "_fn", "fn", "_apply", "_use_grad", "new_forward", "_engine_run_backward"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Name<'a> {
    Frame(&'a Frame),
    /// Gathers what has no common root, such as native stacks that were cut short.
    Heading(String),
    Module {
        path: String,
        class: String,
    },
    Category(Open<Category>),
    /// Of a row in the table.
    Label(Label),
}

/// The names of all trees, each written once: ranks have theirs in common.
#[derive(Default)]
pub struct Frames<'a>(HashMap<Name<'a>, usize>);

impl<'a> Frames<'a> {
    pub fn number(&mut self, name: &Name<'a>) -> usize {
        let next = self.0.len();
        *self.0.entry(name.clone()).or_insert(next)
    }

    pub fn into_json(self) -> Value {
        let mut names: Vec<_> = self.0.into_iter().collect();
        names.sort_by_key(|(_, number)| *number);
        names.iter().map(|(name, _)| describe(name)).collect()
    }
}

/// A box has a `name` and a `kind`, and a row has a `place`. A search looks at both.
fn describe(name: &Name) -> Value {
    match name {
        Name::Frame(frame) => {
            let label = Label::of_frame(frame);
            let kind = match frame.library {
                _ if is_users(frame) => "own",
                None if is_wrapper(&label.function) => "wrapper",
                None => "package",
                Some(_) => "native",
            };
            json!({
                "name": format!("{} {}", label.function, label.short_place()).trim_start(),
                "kind": kind,
                "location": frame.file.as_ref().or(frame.library.as_ref()),
                "place": label.place(),
                "line": label.line,
                "function": label.function,
                "text": frame.text,
            })
        }
        Name::Heading(words) => json!({ "name": words, "kind": "heading", "place": words }),
        Name::Module { path, class } => {
            let own = last_name(path);
            json!({
                "name": format!("{own} {class}").trim(),
                "kind": "module",
                "location": path,
                "place": if path.is_empty() { "(the outermost)" } else { path },
                "detail": class,
            })
        }
        Name::Category(category) => {
            json!({ "name": category, "kind": "category", "colour": colours::of_category(category), "place": category })
        }
        Name::Label(label) => holdings::label(label),
    }
}

fn is_wrapper(function: &str) -> bool {
    let name = function.rsplit('.').next().unwrap_or(function);
    WRAPPER_NAMES.contains(&name) || WRAPPER_WORDS.iter().any(|word| name.contains(word))
}

/// Such as `mlp`, or `layers.*` where the last name is an index.
fn last_name(path: &str) -> &str {
    let named = path.trim_end_matches(".*");
    &path[named.rfind('.').map_or(0, |dot| dot + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_called_by_the_end_of_its_path() {
        assert_eq!(["", "h.*.mlp", "net.h.*.*", "*"].map(last_name), ["", "mlp", "h.*.*", "*"]);
    }
}
