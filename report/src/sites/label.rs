//! Names a call site for people: by its nearest frame in the user's own code.

use std::fmt;

use super::origin::{Origin, is_users, within_packages};
use crate::format::Frame;

const BACKWARD_PASS: &str = "backward pass";
const GENERATED_CODE: &str = "compiled code";

/// What a site is called. It holds a program's text as it is, so make it printable before showing it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// A file's name, with its package if it is in one. Else a library's name, or words such as "backward pass".
    pub source: String,
    /// In full, for a file of the user's.
    pub path: Option<String>,
    pub line: Option<u32>,
    /// Empty if unknown.
    pub function: String,
    pub text: Option<String>,
}

impl Label {
    /// For a stack, innermost frame first, and the library that made the call, if known.
    pub fn of(stack: &[Frame], library: Option<&str>) -> Self {
        if let Some(frame) = stack.iter().find(|frame| is_users(frame)) {
            return Self::of_frame(frame);
        }
        let named = || stack.iter().find(|frame| frame.function.is_some() && frame.library.as_deref() == library);
        // ggml's frames only say that a buffer was made, not what for.
        let is_ggmls = |frame: &&Frame| frame.library.as_ref().is_some_and(|name| name.starts_with("libggml"));
        let native = || named().or(stack.iter().find(|frame| !is_ggmls(frame))).or(stack.first()).map(Self::of_frame);
        let label = native_backward_pass(stack).or_else(|| Self::inside_packages(stack)).or_else(native);
        label.unwrap_or_else(|| Self::words(library.unwrap_or("(no stack)"), ""))
    }

    /// Where a stack is within the Python packages that the user's code called, if it went into any.
    pub fn inside_packages(stack: &[Frame]) -> Option<Self> {
        let inside =
            stack.iter().map(|frame| (Origin::of(frame), frame)).take_while(|(origin, _)| *origin != Origin::User);
        let rank = |origin| match origin {
            Origin::BackwardPass | Origin::JaxExecutable | Origin::Generated => Some(0),
            Origin::Package => Some(1),
            // Its frames only say that a tensor was made, not what for.
            Origin::Framework => Some(2),
            Origin::PythonLibrary => Some(3),
            Origin::User | Origin::Native => None,
        };
        let ranked = inside.filter_map(|(origin, frame)| Some((rank(origin)?, frame)));
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, frame)| Self::of_frame(frame))
    }

    /// The same, unless that is what the site is called anyway.
    pub fn beneath(stack: &[Frame], library: Option<&str>) -> Option<Self> {
        Self::inside_packages(stack).filter(|inside| *inside != Self::of(stack, library))
    }

    pub fn of_frame(frame: &Frame) -> Self {
        let function = frame.function.as_deref().unwrap_or_default();
        let file = frame.file.as_deref().or(frame.library.as_deref()).unwrap_or("(unknown)");
        let origin = Origin::of(frame);
        let source = match origin {
            Origin::BackwardPass => return Self::words(BACKWARD_PASS, function),
            Origin::JaxExecutable => return Self::words("JAX", function),
            Origin::Generated => return Self::words(GENERATED_CODE, ""),
            Origin::Package | Origin::Framework => with_package(within_packages(file).unwrap_or(file)),
            Origin::User | Origin::PythonLibrary | Origin::Native => file_name(file).to_owned(),
        };
        Self {
            source,
            path: (origin == Origin::User).then(|| file.to_owned()),
            line: frame.file.as_ref().and(frame.line),
            function: if frame.library.is_some() { without_signature(function) } else { as_written(function).into() },
            text: frame.text.clone(),
        }
    }

    fn words(source: &str, function: &str) -> Self {
        Self { source: source.to_owned(), function: function.to_owned(), ..Self::default() }
    }

    /// What follows its place in a table, such as `step: loss = model(batch)`.
    pub fn detail(&self) -> String {
        match &self.text {
            Some(text) if ["", "<module>"].contains(&self.function.as_str()) => text.clone(),
            Some(text) => format!("{}: {text}", self.function),
            None => self.function.clone(),
        }
    }

    pub fn is_backward_pass(&self) -> bool {
        self.source == BACKWARD_PASS
    }

    /// Such as `model.py:88`.
    pub fn place(&self) -> String {
        self.line.map_or_else(|| self.source.clone(), |line| format!("{}:{line}", self.source))
    }

    /// The same without its package.
    pub fn short_place(&self) -> String {
        Self { source: file_name(&self.source).to_owned(), line: self.line, ..Self::default() }.place()
    }
}

/// Such as `model.py:88 attention`.
impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(format!("{} {}", self.place(), self.function).trim_end())
    }
}

/// In a program without Python, the backward pass has only native frames.
fn native_backward_pass(stack: &[Frame]) -> Option<Label> {
    let names = stack.iter().filter_map(|frame| Some(frame.function.as_deref()?.split_once("torch::autograd::")?.1));
    // The functions that Python calls in the forward pass share the namespace.
    if names.clone().next().is_none() || names.clone().any(|name| name.starts_with("THPVariable")) {
        return None;
    }
    let node = names.filter_map(|name| name.trim_start_matches("generated::").split_once("::apply")).next();
    Some(Label::words(BACKWARD_PASS, node.map_or("", |(node, _)| node)))
}

/// Such as `transformers/activations.py`, or `transformers/…/modeling_gpt2.py` for a file that lies deeper.
fn with_package(path: &str) -> String {
    let name = file_name(path);
    match path[..path.len() - name.len()].split_once('/') {
        Some((package, folders)) if !folders.is_empty() => format!("{package}/…/{name}"),
        _ => path.to_owned(),
    }
}

/// After a graph break, `torch.compile` goes on in a copy of the function that has a name of its own.
fn as_written(mut function: &str) -> &str {
    while let Some(rest) = function.strip_prefix("torch_dynamo_resume_in_") {
        function = rest.rsplit_once("_at_").map_or(rest, |(name, _)| name);
    }
    function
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
    fn a_frame_in_a_package_is_named_with_it() {
        let named = |file: &str| label(&[python(&format!("/env/lib/python3.12/site-packages/{file}"), 6, "forward")]);
        assert_eq!(named("llm/activations.py"), "llm/activations.py:6 forward");
        assert_eq!(named("llm/models/gpt/modeling.py"), "llm/…/modeling.py:6 forward");
        assert_eq!(named("llm/__init__.py"), "llm/__init__.py:6 forward");
    }

    #[test]
    fn a_worker_without_a_frame_of_the_users_is_named_by_its_work() {
        let stack = [
            python("/usr/lib/python3.12/copy.py", 2, "copy"),
            python("/env/site-packages/torch/serialization.py", 7, "load"),
            python("/usr/lib/python3.12/concurrent/futures/thread.py", 58, "run"),
            python("/usr/lib/python3.12/threading.py", 1030, "_bootstrap"),
        ];
        assert_eq!(label(&stack), "torch/serialization.py:7 load");
    }

    #[test]
    fn generated_code_is_not_the_users_in_any_folder() {
        let hash = "g3".repeat(25) + "a";
        for file in [format!("/scratch/cache/g3/c{hash}.py"), "/tmp/torchinductor_ada/x.py".to_owned()] {
            let stack = [python(&file, 318, "call"), python("/a/train.py", 5, "torch_dynamo_resume_in_step_at_4")];
            assert_eq!(label(&stack), "train.py:5 step");
            assert_eq!(Label::inside_packages(&stack).unwrap().to_string(), "compiled code");
        }
    }

    #[test]
    fn a_block_of_the_backward_pass_is_named_by_its_forward_line() {
        let node = Frame { line: None, ..python("<backward pass>", 0, "MmBackward0") };
        let stack = [node, python("/env/site-packages/llm/mlp.py", 3, "forward"), python("/a/train.py", 5, "step")];
        assert_eq!(label(&stack), "train.py:5 step");
        assert_eq!(Label::beneath(&stack, None).unwrap().to_string(), "backward pass MmBackward0");
        assert_eq!(
            (label(&stack[..1]).as_str(), Label::beneath(&stack[..1], None)),
            ("backward pass MmBackward0", None)
        );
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
