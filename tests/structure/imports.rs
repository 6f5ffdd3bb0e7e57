//! Finds which of a crate's top-level modules use which others, from its syntax.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMacro, ItemMod, ItemUse, UseTree};

/// For each top-level module, the others that it uses.
pub type Imports = BTreeMap<String, BTreeSet<String>>;

/// `root` is the crate's `lib.rs` or `main.rs`.
pub fn of_crate(root: &Path) -> Imports {
    let file = parse(root);
    let mut scans = BTreeMap::new();
    // The module behind each name that the root offers.
    let mut owners = BTreeMap::new();
    let mut root_uses = Vec::new();
    for item in &file.items {
        match item {
            Item::Mod(module) => {
                let mut scan = Scan { folder: root.parent().unwrap().into(), ..Scan::default() };
                scan.visit_item_mod(module);
                let name = module.ident.to_string();
                owners.extend(scan.exported_macros.iter().chain([&name]).map(|own| (own.clone(), name.clone())));
                scans.insert(name, scan);
            }
            Item::Use(item) => root_uses.extend(flatten(&item.tree)),
            _ => {}
        }
    }
    for (path, name) in root_uses {
        let module = path.iter().find(|part| !["crate", "self"].contains(&part.as_str()));
        let Some((module, scan)) = module.and_then(|module| scans.get_key_value(module)) else { continue };
        for name in if name == "*" { Vec::from_iter(scan.declared.clone()) } else { vec![name] } {
            owners.entry(name).or_insert(module.clone());
        }
    }
    let imports = |(module, scan): (&String, &Scan)| {
        let by_glob = scan.bare.difference(&scan.declared).filter(|_| scan.from_root.contains("*"));
        let used = scan.from_root.iter().chain(by_glob).filter_map(|name| owners.get(name));
        (module.clone(), used.filter(|used| *used != module).cloned().collect())
    };
    scans.iter().map(imports).collect()
}

fn parse(path: &Path) -> syn::File {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("cannot parse {}: {error}", path.display()))
}

/// Each path of a `use`, and the name that it brings in.
fn flatten(tree: &UseTree) -> Vec<(Vec<String>, String)> {
    match tree {
        UseTree::Path(start) => {
            let prefixed = |(rest, name)| ([vec![start.ident.to_string()], rest].concat(), name);
            flatten(&start.tree).into_iter().map(prefixed).collect()
        }
        UseTree::Name(last) => vec![(vec![last.ident.to_string()], last.ident.to_string())],
        UseTree::Rename(last) => vec![(vec![last.ident.to_string()], last.rename.to_string())],
        UseTree::Glob(_) => vec![(vec!["*".into()], "*".into())],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
    }
}

/// What one top-level module and those within it name.
#[derive(Default)]
struct Scan {
    /// Where the files of the current module's children are.
    folder: PathBuf,
    /// How many `super`s lead from the current module to the root.
    depth: usize,
    /// The names that it takes from the root.
    from_root: BTreeSet<String>,
    /// The first parts of all other paths, which can come from the root through a glob.
    bare: BTreeSet<String>,
    declared: BTreeSet<String>,
    exported_macros: BTreeSet<String>,
}

impl Scan {
    fn note(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|part| *part == "super").count();
        match path {
            [first, name, ..] if first == "crate" => self.from_root.extend([name.clone()]),
            _ if supers == self.depth => self.from_root.extend(path.get(supers).cloned()),
            _ => self.bare.extend(path.first().cloned()),
        }
    }

    /// A macro's arguments and body have no syntax tree, so paths are picked out of their tokens.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                other => {
                    if std::mem::take(&mut colons) != 2 {
                        self.note(&std::mem::take(&mut path));
                    }
                    match other {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.note_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.note(&path);
    }
}

impl Visit<'_> for Scan {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.folder.push(module.ident.to_string());
        self.depth += 1;
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            let flat = self.folder.with_extension("rs");
            self.visit_file(&parse(&if flat.exists() { flat } else { self.folder.join("mod.rs") }));
        }
        self.depth -= 1;
        self.folder.pop();
    }

    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.declared.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        flatten(&item.tree).iter().for_each(|(path, _)| self.note(path));
    }

    fn visit_item_macro(&mut self, item: &ItemMacro) {
        if item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
            self.exported_macros.extend(item.ident.as_ref().map(ToString::to_string));
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.note_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }
}
