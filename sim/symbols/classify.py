"""Writes each simulated library's symbols/generated.txt: the public functions that nothing else in it defines.

What each one does follows from its declaration. One that has nothing to tell the caller succeeds, one that gives the
size of a workspace asks for none and leaves a doubt, and any other is refused as a gap.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import nvidia

SIM = Path(__file__).resolve().parents[1]
HEADING = (
    "# Written by scripts/list-functions. To give a function another behaviour, define it elsewhere and run that.\n"
)
# By the start of its functions' names: each maths library's name, and its code for a call that it does not support.
MATHS = {
    "cublas": ("cuBLAS", 15),
    "cudnn": ("cuDNN", 3000),
    "cufft": ("cuFFT", 16),
    "curand": ("cuRAND", 999),
    "cusolver": ("cuSOLVER", 9),
    "cusparse": ("cuSPARSE", 10),
    "nvrtc": ("NVRTC", 11),
}


@dataclass
class Parameter:
    # Among those that are no floats, from 1.
    place: int
    type: str
    name: str
    stars: int
    is_written: bool


@dataclass
class Declaration:
    result: str
    parameters: list[Parameter]

    def outputs(self) -> list[Parameter]:
        return [one for one in self.parameters if one.is_written]


def declare(result: str, arguments: str) -> Declaration:
    parameters: list[Parameter] = []
    for text in re.sub(r"\([^()]*\)|=[^,]*", "", arguments).split(","):
        stars = text.count("*") + text.count("[")
        words = re.findall(
            r"[A-Za-z_]\w*", re.sub(r"\[.*?\]|\b(const|struct|enum|unsigned(?= +(int|long|char)))\b", "", text)
        )
        if words and (stars or words[0] not in ("void", "float", "double", "cuComplex", "cuDoubleComplex")):
            is_written = stars > len(re.findall(r"\bconst\b(?=.*[*\[])", text))
            parameters.append(Parameter(len(parameters) + 1, words[0], words[-1], stars, is_written))
    return Declaration(result, parameters)


CODE = re.sub(r"^\s*#(.*\\\n)*.*", "", nvidia.headers(), flags=re.M)
HANDLES = set(re.findall(r"typedef\s[^;{(]*\*\s*(\w+)[\w\s]*;", CODE))
DECLARATIONS = {
    match[1]: declare(statement[: match.start()], statement[match.end() :].rpartition(")")[0])
    for statement in re.split(r"[;{}]", CODE)
    if (match := re.search(r"\b((?:cu|nccl|nvml|nvrtc)\w+)\s*\(", statement))
    and re.search(r"(API|DECLDIR|_t|esult|void|\*)\s*$", statement[: match.start()][-80:])
}


def of_maths(name: str, _defined: set[str]) -> str:
    library, code = next((found for start, found in MATHS.items() if name.startswith(start)), ("", 1))
    if not (declaration := DECLARATIONS.get(name)):
        return f"gap {code}"
    if re.search(r"char\s*\*", declaration.result):
        return f'text c"refused by the simulated {library}"'
    outputs = declaration.outputs()
    handles = [one for one in outputs if one.type in HANDLES]
    wide = [one.place for one in outputs if one.type == "size_t"]
    narrow = [one.place for one in outputs if one.type == "int" and re.search("work|buffersize", one.name, re.I)]
    narrow = narrow if "buffersize" in name.lower() else []
    if re.fullmatch(r"cufft(Create|Plan\w+)", name):
        return "create_plan"
    if len(handles) == 1 and "create" in name.lower():
        return f"create {handles[0].place}"
    if (wide or narrow) and library != "NVRTC" and not re.search("Attribute|SizeInBytes$", name):
        return f'workspace c"workspace {library}", &{wide}, &{narrow}'
    if re.search("[dD]estroy|Set|Init|Restore|VersionCheck|IdentityPermutation", name):
        return "returns 0"
    if re.search("Get(?!Vector|Matrix)|Query|Find|Version|Alloc|Malloc|Create", name):
        return f"gap {code if re.search('Status|Result', declaration.result) else 0}"
    return "compute"


def of_cuda(name: str, defined: set[str]) -> str:
    """For the driver and the runtime."""
    plain = re.sub("_pt(sz|ds)$", "", name)
    if plain in defined and not re.match("cu[A-Z]", name):
        return f"same_as {plain}"
    if name.startswith("__cudaRegister"):
        return "succeed"
    base, declaration = name.partition("_")[0], DECLARATIONS.get(plain) or DECLARATIONS.get(name.partition("_")[0])
    # Another variant of a simulated function would have to change the simulator's state too.
    if declaration is None or any(other.partition("_")[0] == base for other in defined):
        return "gap"
    if re.match("cu(da)?(Memcpy|Memset|Launch(?!Host)|StreamWriteValue|StreamBatchMemOp)", name):
        return "compute"
    # An input is not always declared constant.
    is_told = re.search("Prefetch|Advise|Discard|Attach|Set", name) and "Create" not in name
    changes_memory = re.search("Free|Trim|Bind|Map|Capture|Exit|Pool", name)
    return "gap" if changes_memory or (declaration.outputs() and not is_told) else "succeed"


def of_nvml(name: str, _defined: set[str]) -> str:
    first = DECLARATIONS[name].parameters[:1] if name in DECLARATIONS else []
    return "gap_of_device" if [(one.type, one.stars) for one in first] == [("nvmlDevice_t", 0)] else "gap"


def expand(pattern: str) -> list[str]:
    match = re.fullmatch(r"(.*?)\{(.*?)\}(.*)", pattern)
    return [name for one in match[2].split(",") for name in expand(match[1] + one + match[3])] if match else [pattern]


def defined_in(crate: Path) -> set[str]:
    source = "\n".join(file.read_text() for file in crate.glob("src/**/*.rs"))
    heads = re.findall(r"\bfn ([\w\s|@]+)\(|^    ([\w\s|]+)\([^)]*\) => cu|^    (nvml\w+):", source, re.M)
    lists = [file.read_text() for file in crate.glob("symbols/*.txt") if file.name != "generated.txt"]
    patterns = re.sub(r"^[#\[].*", "", "\n".join(lists), flags=re.M).split()
    return {*re.findall(r"\w+", " ".join(map("".join, heads))), *(name for one in patterns for name in expand(one))}


def write_list(crate: str, library: str, classify: Callable[[str, set[str]], str]) -> None:
    defined, groups = defined_in(SIM / crate), defaultdict(list)
    for name in sorted(nvidia.public_functions(library) - defined):
        groups[classify(name, defined)].append(name)
    parts = (f"[{behaviour}]\n{textwrap.fill(' '.join(names), 120)}\n" for behaviour, names in sorted(groups.items()))
    (SIM / crate / "symbols" / "generated.txt").write_text(HEADING + "".join(parts))


write_list("driver", "libcuda.so.1", of_cuda)
write_list("runtime", "libcudart.so.13", of_cuda)
write_list("nvml", nvidia.NVML, of_nvml)
write_list("nccl", "libnccl.so.2", lambda _name, _defined: "gap")
write_list("stubs", "stubs.so", of_maths)
