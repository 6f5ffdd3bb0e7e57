//! Names a call site for people: by its nearest frame in the user's own code.

use std::fmt;

use crate::format::Frame;

/// Parts of the paths of Python code that is installed or generated, and of native code from a toolchain or registry.
const FOREIGN_PATHS: &[&str] = &[
    "site-packages/",
    "dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    "<frozen ",
    "<JAX>",
    "<eval_with_key>",
    "/torchinductor_",
    "/rustc/",
    "/rustlib/",
    "/registry/src/",
    "/git/checkouts/",
    "/usr/include/",
    "/usr/lib/gcc/",
    "/include/c++/",
    "/usr/local/cuda",
    "/targets/x86_64-linux/include/",
    "/sysdeps/",
    "/nptl/",
    "/csu/",
];

/// The packages whose frames only say that a tensor was made, not what for.
const FRAMEWORK_PACKAGES: &[&str] = &["-packages/torch/", "-packages/tensorflow/"];

const BACKWARD_PASS: &str = "backward pass";

/// What a site is called. It holds a program's text as it is, so make it printable before showing it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// A file's name without its folders, a library's name, or words such as "backward pass".
    pub source: String,
    pub line: Option<u32>,
    /// Empty if unknown.
    pub function: String,
}

impl Label {
    /// For a stack, innermost frame first, and the library that made the call, if known.
    pub fn of(stack: &[Frame], library: Option<&str>) -> Self {
        if let Some(frame) = nearest_user_frame(stack) {
            return Self::of_frame(frame);
        }
        if let Some(label) = backward_pass(stack) {
            return label;
        }
        let named = || stack.iter().find(|frame| frame.function.is_some() && frame.library.as_deref() == library);
        match stack.iter().find(|frame| is_telling(frame)).or_else(named).or(stack.first()) {
            Some(frame) => Self::of_frame(frame),
            None => Self::words(library.unwrap_or("(no stack)"), ""),
        }
    }

    /// Where a stack is within the Python packages that the user's code called, if it went into any.
    pub fn inside_packages(stack: &[Frame]) -> Option<Self> {
        let mut inside = stack.iter().take_while(|frame| !is_users(frame)).filter(|frame| frame.library.is_none());
        inside.clone().find(|frame| is_telling(frame)).or_else(|| inside.next()).map(Self::of_frame)
    }

    /// The way to a site, innermost first: the package that was called, if any, and then the user's own frames.
    pub fn trail(stack: &[Frame]) -> Vec<Self> {
        let own: Vec<Self> = stack.iter().filter(|frame| is_users(frame)).map(Self::of_frame).collect();
        match own[..] {
            [] if stack.is_empty() => own,
            [] => vec![Self::of(stack, None)],
            _ => Self::inside_packages(stack).into_iter().chain(own).collect(),
        }
    }

    pub fn of_frame(frame: &Frame) -> Self {
        let source = frame.file.as_deref().or(frame.library.as_deref()).map_or("(unknown)", file_name);
        let function = frame.function.as_deref().unwrap_or_default();
        let function = if frame.library.is_some() { without_signature(function) } else { function.to_owned() };
        Self { source: source.to_owned(), line: frame.file.as_ref().and(frame.line), function }
    }

    fn words(source: &str, function: &str) -> Self {
        Self { source: source.to_owned(), line: None, function: function.to_owned() }
    }

    pub fn is_backward_pass(&self) -> bool {
        self.source == BACKWARD_PASS
    }

    /// Such as `model.py:88`.
    pub fn place(&self) -> String {
        self.line.map_or_else(|| self.source.clone(), |line| format!("{}:{line}", self.source))
    }
}

/// Such as `model.py:88 attention`.
impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(format!("{} {}", self.place(), self.function).trim_end())
    }
}

fn nearest_user_frame(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| is_users(frame))
}

pub fn is_users(frame: &Frame) -> bool {
    let Some(file) = &frame.file else { return false };
    let located = frame.library.is_none() || frame.line.is_some();
    located && !FOREIGN_PATHS.iter().any(|part| file.contains(part))
}

/// A Python frame outside the framework itself.
fn is_telling(frame: &Frame) -> bool {
    let in_framework = |file: &str| FRAMEWORK_PACKAGES.iter().any(|package| file.contains(package));
    frame.library.is_none() && frame.file.as_deref().is_some_and(|file| !in_framework(file))
}

/// PyTorch runs it on threads of its own, which have no Python frames.
fn backward_pass(stack: &[Frame]) -> Option<Label> {
    let names = stack.iter().filter_map(|frame| Some(frame.function.as_deref()?.split_once("torch::autograd::")?.1));
    // The functions that Python calls in the forward pass share the namespace.
    if names.clone().next().is_none() || names.clone().any(|name| name.starts_with("THPVariable")) {
        return None;
    }
    let node = names.filter_map(|name| name.trim_start_matches("generated::").split_once("::apply")).next();
    Some(Label::words(BACKWARD_PASS, node.map_or("", |(node, _)| node)))
}

/// The last part of a path, or two where the last says nothing.
fn file_name(path: &str) -> &str {
    let mut starts = path.rmatch_indices('/').map(|(slash, _)| slash + 1);
    let name = &path[starts.next().unwrap_or(0)..];
    if ["__init__.py", "__main__.py", "mod.rs"].contains(&name) { &path[starts.next().unwrap_or(0)..] } else { name }
}

/// A native function's name without its parameters and template arguments, which can fill a screen.
fn without_signature(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    if function.starts_with('<') || function.contains("operator") {
        return function;
    }
    let mut depth = 0usize;
    let outside = function.chars().filter(|character| {
        depth += usize::from(matches!(character, '<' | '('));
        let kept = depth == 0;
        depth = depth.saturating_sub(usize::from(matches!(character, '>' | ')')));
        kept
    });
    outside.collect::<String>().trim_end_matches(" const").trim_end_matches("::").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(file: &str, line: u32, function: &str) -> Frame {
        Frame { function: Some(function.into()), file: Some(file.into()), line: Some(line), ..Frame::default() }
    }

    fn native(library: &str, function: &str) -> Frame {
        Frame { function: Some(function.into()), library: Some(library.into()), ..Frame::default() }
    }

    fn compiled(file: &str, line: u32, function: &str) -> Frame {
        Frame { library: Some("app".into()), ..python(file, line, function) }
    }

    fn label(stack: &[Frame]) -> String {
        Label::of(stack, None).to_string()
    }

    #[test]
    fn installed_python_code_is_skipped() {
        let stack = [
            python("/env/lib/python3.12/site-packages/torch/nn/linear.py", 125, "forward"),
            python("/usr/lib/python3/dist-packages/einops.py", 3, "rearrange"),
            python("/usr/lib/python3.12/contextlib.py", 81, "inner"),
            python("<frozen runpy>", 88, "_run_code"),
            python("/home/a/net/model.py", 88, "attention"),
            python("/home/a/net/train.py", 5, "<module>"),
        ];
        assert_eq!(label(&stack), "model.py:88 attention");
        assert_eq!(Label::inside_packages(&stack).unwrap().to_string(), "einops.py:3 rearrange");
        assert_eq!(label(&stack[..4]), "einops.py:3 rearrange");
        assert_eq!(Label::inside_packages(&stack[4..]), None);
    }

    #[test]
    fn toolchains_and_libraries_without_lines_are_skipped() {
        let stack = [
            native("libcublas.so.12", "cublasCreate_v2"),
            compiled("/home/a/.cargo/registry/src/x/cudarc-0.17/src/result.rs", 9, "cudarc::malloc"),
            compiled("/rustc/abc/library/core/src/ops/function.rs", 250, "call_once"),
            compiled("/usr/include/c++/12/bits/vector.tcc", 70, "reserve"),
            compiled("/src/app/grid.cpp", 12, "Grid<float>::grow(std::pair<int, int>) const"),
        ];
        assert_eq!(label(&stack), "grid.cpp:12 Grid::grow");
        assert_eq!(label(&stack[..1]), "libcublas.so.12 cublasCreate_v2");
    }

    #[test]
    fn the_backward_pass_is_named_with_its_function_where_there_is_one() {
        let stack = [
            native("libtorch_cpu.so", "torch::autograd::generated::details::mm_mat1_backward(at::Tensor const&)"),
            native("libtorch_cpu.so", "torch::autograd::generated::MmBackward0::apply(std::vector<at::Tensor>&&)"),
        ];
        assert_eq!(label(&stack), "backward pass MmBackward0");
        assert_eq!(label(&stack[..1]), "backward pass");
        assert!(!label(&[native("libtorch_python.so", "torch::autograd::THPVariable_empty")]).contains("backward"));
    }

    #[test]
    fn a_site_without_a_stack_is_named_by_its_library() {
        assert_eq!(Label::of(&[], Some("libnccl.so.2")).to_string(), "libnccl.so.2");
        assert_eq!(label(&[]), "(no stack)");
    }
}
